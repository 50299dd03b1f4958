//! The headers that a reader sees, as text.

use std::fmt::Write as _;

use mail_parser::{Addr, Address, DateTime, Group, HeaderName, HeaderValue, Message};

use super::{charsets, parser};
use crate::data::text;

pub fn as_text(message: &Message) -> String {
    // The library drops a last header that no line break ends.
    let head = charsets::head_of(message) + "\n";
    parser().parse_headers(&head).map(|headers| lines(&headers)).unwrap_or_default()
}

fn lines(message: &Message) -> String {
    let listed = |all: &mut dyn Iterator<Item = &Address>| joined(all.map(addresses));
    let reply_to = message.header_values(HeaderName::ReplyTo);
    let fields = [
        ("From", listed(&mut message.from().into_iter())),
        ("Reply-To", listed(&mut reply_to.filter_map(HeaderValue::as_address))),
        ("To", listed(&mut message.all_to())),
        ("Cc", listed(&mut message.all_cc())),
        ("Bcc", listed(&mut message.all_bcc())),
        ("Date", date(message.header_raw("Date").unwrap_or_default())),
        ("Subject", message.subject().unwrap_or_default().into()),
    ];
    let mut lines = String::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.trim().is_empty()) {
        // An encoded line break would let a subject write a header of its own.
        let _ = writeln!(lines, "{name}: {}", text::line(value.trim(), usize::MAX));
    }
    lines
}

/// The library makes some time of any date, so one that is not in the usual form stays as written.
fn date(written: &str) -> String {
    let usual = text::pattern(
        r"^\s*(\w{3},\s*)?\d\d?\s+\w{3}\s+\d{4}\s+\d\d?:\d\d(:\d\d)?\s+([+-]\d{4}|GMT|UTC?|Z)(\s+\(.*\))?\s*$",
    );
    let parsed = DateTime::parse_rfc822(written).filter(|_| usual.is_match(written));
    parsed.map_or_else(|| written.into(), |date| date.to_rfc3339())
}

fn joined(texts: impl Iterator<Item = String>) -> String {
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(", ")
}

fn addresses(addresses: &Address) -> String {
    match addresses {
        Address::List(list) => joined(list.iter().map(address)),
        Address::Group(groups) => joined(groups.iter().map(group)),
    }
}

fn group(group: &Group) -> String {
    let members = joined(group.addresses.iter().map(address));
    match &group.name {
        Some(name) => format!("{name}: {members};"),
        None => members,
    }
}

fn address(address: &Addr) -> String {
    match (address.name(), address.address()) {
        (Some(name), Some(address)) => format!("{name} <{address}>"),
        (name, address) => name.or(address).unwrap_or_default().to_owned(),
    }
}
