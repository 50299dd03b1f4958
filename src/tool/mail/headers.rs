//! The headers that a reader sees, as text.

use std::fmt::Write as _;

use mail_parser::{Addr, Address, DateTime, Message};

use crate::data::text;

pub fn as_text(message: &Message) -> String {
    let listed = |all: &mut dyn Iterator<Item = &Address>| {
        all.flat_map(Address::iter).map(address).collect::<Vec<_>>().join(", ")
    };
    let written_date = message.header_raw("Date").unwrap_or_default();
    let date = DateTime::parse_rfc822(written_date).map(|date| date.to_rfc3339());
    let fields = [
        ("From", listed(&mut message.from().into_iter())),
        ("Reply-To", listed(&mut message.reply_to().into_iter())),
        ("To", listed(&mut message.all_to())),
        ("Cc", listed(&mut message.all_cc())),
        ("Bcc", listed(&mut message.all_bcc())),
        ("Date", date.unwrap_or_else(|| written_date.into())),
        ("Subject", message.subject().unwrap_or_default().into()),
    ];
    let mut lines = String::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        // An encoded line break would let a subject write a header of its own.
        let _ = writeln!(lines, "{name}: {}", text::line(value.trim(), usize::MAX));
    }
    lines
}

fn address(address: &Addr) -> String {
    match (address.name(), address.address()) {
        (Some(name), Some(address)) => format!("{name} <{address}>"),
        (name, address) => name.or(address).unwrap_or_default().to_owned(),
    }
}
