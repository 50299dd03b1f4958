//! Unpacking an e-mail. This binary does it as a converter, so a message cannot harm the daemon.
//!
//! It prints one line of JSON, and after that the bytes of each attachment.

mod charsets;
mod html;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{Read as _, Write as _};
use std::process::ExitCode;

use mail_parser::{Addr, Address, Message, MessageParser, MessagePart, MimeHeaders as _, PartType};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::config::Converter;
use crate::data::file::MOST_FILES;
use crate::data::media::{self, Medium};
use crate::data::{json, text};

pub const VERB: &str = "__unpack-mail";

const NAME_BYTES: usize = 255;

/// A plain body of no more than this may only point to the HTML one.
const STUB_BYTES: usize = 300;

const UNSURE_CHARSET: &str = "\n(The message misstates its charset, so some letters may be wrong.)";

/// Proof of who sent the message, and no part of what it says.
const SIGNATURES: [&str; 3] =
    ["application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature"];

/// Put before the type of an attached message, so that the library leaves it whole. It would parse
/// it in place, and a multipart in there that was cut off would swallow the attachments after it.
const MASK: &str = "x-currier-whole-";

#[derive(Default, Serialize, Deserialize)]
struct Outline {
    text: String,
    parts: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub media_type: Option<String>,
    pub is_inline: bool,
    size: usize,
}

pub struct Unpacked<'a> {
    /// The headers that a reader sees, and the body.
    pub text: String,
    pub attachments: Vec<(Part, &'a [u8])>,
}

/// For a message of this size. Text can grow as it is decoded and escaped.
pub fn unpacker(bytes: usize) -> Converter {
    let usual = Converter::own(VERB);
    let memory_bytes = usual.memory_bytes.max(8 * bytes);
    Converter { memory_bytes, output_bytes: usual.output_bytes + 3 * bytes, ..usual }
}

/// Reads what `main` printed.
pub fn read(printed: &[u8]) -> Option<Unpacked<'_>> {
    let (line, mut rest) = printed.split_at(printed.iter().position(|byte| *byte == b'\n')? + 1);
    let Outline { text, parts } = json::parse_untrusted(line).ok()?;
    let mut attachments = Vec::new();
    for part in parts {
        let bytes = rest.split_off(..part.size)?;
        attachments.push((part, bytes));
    }
    Some(Unpacked { text, attachments })
}

pub fn main() -> ExitCode {
    let run = || {
        let mut raw = Vec::new();
        std::io::stdin().read_to_end(&mut raw)?;
        let mut output = std::io::BufWriter::new(std::io::stdout().lock());
        unpack(&raw, &mut output)?;
        output.flush()
    };
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn unpack(raw: &[u8], output: &mut impl std::io::Write) -> std::io::Result<()> {
    let raw = raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw);
    let inner_type = pattern(r"(?im-u)^(content-type:\s*)(message/)");
    let raw = inner_type.replace_all(raw, format!("${{1}}{MASK}${{2}}").as_bytes());
    let not_mail = || std::io::Error::other("it is not an e-mail");
    let is_mail =
        |message: &Message| !headers(message).is_empty() || message.content_type().is_some();
    let Some(message) = MessageParser::default().parse(&*raw).filter(is_mail) else {
        let text = text::decode(&raw).filter(|text| !text.is_empty()).ok_or_else(not_mail)?;
        return print(&Outline { text: text.replace(MASK, ""), parts: Vec::new() }, &[], output);
    };
    if message.parts.iter().any(is_encrypted) {
        return Err(std::io::Error::other("it is encrypted"));
    }
    let mut outline = Outline { text: headers(&message), ..Outline::default() };
    let (body, text) = body_of(&message, &raw);
    outline.text += &text;
    let mask = pattern(MASK);
    let mut contents = Vec::new();
    for id in message.attachments.iter().filter(|id| !body.contains(id)) {
        let Some(part) = message.part(*id) else { continue };
        let media_type = type_of(part);
        if media_type.as_deref().is_some_and(|found| SIGNATURES.contains(&found)) {
            outline.text += "\n(The message has a signature, which has not been checked.)\n";
            continue;
        }
        let unnamed = || format!("attachment-{}", contents.len() + 1);
        let name = part.attachment_name().map_or_else(unnamed, |name| text::line(name, NAME_BYTES));
        let bytes = uudecoded(part).unwrap_or_else(|| {
            mask.replace_all(&attached_bytes(part, &raw), &b""[..]).into_owned()
        });
        let is_inline = part.content_id().is_some()
            && media_type.as_ref().is_some_and(|found| found.starts_with("image/"))
            && !part.content_disposition().is_some_and(|stated| stated.is_attachment());
        outline.parts.push(Part { name, media_type, is_inline, size: bytes.len() });
        contents.push(bytes);
        if contents.len() > MOST_FILES {
            return Err(std::io::Error::other(format!("it has over {MOST_FILES} attachments")));
        }
    }
    if outline.text.is_empty() && contents.is_empty() {
        return Err(not_mail());
    }
    print(&outline, &contents, output)
}

fn print(
    outline: &Outline,
    contents: &[Vec<u8>],
    output: &mut impl std::io::Write,
) -> std::io::Result<()> {
    output.write_all(&json::to_bytes(outline))?;
    output.write_all(b"\n")?;
    contents.iter().try_for_each(|bytes| output.write_all(bytes))
}

fn pattern(written: &str) -> Regex {
    Regex::new(written).expect("the pattern is valid")
}

/// The one transfer encoding that the library leaves alone.
fn uudecoded(part: &MessagePart) -> Option<Vec<u8>> {
    part.content_transfer_encoding().filter(|name| name.to_lowercase().contains("uue"))?;
    let lines = part.contents().split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    let mut lines = lines.skip_while(|line| !line.starts_with(b"begin "));
    lines.next()?;
    let mut bytes = Vec::new();
    for line in lines.take_while(|line| *line != b"end") {
        // Spaces stand for zeros, and may have been trimmed from the end.
        let six_bits = |at: usize| line.get(at).map_or(0, |byte| byte.wrapping_sub(b' ') & 63);
        let byte = |index: usize| {
            let at = 1 + index / 3 * 4 + index % 3;
            let shift = 2 * (index % 3);
            six_bits(at) << (2 + shift) | six_bits(at + 1) >> (4 - shift)
        };
        bytes.extend((0..usize::from(six_bits(0))).map(byte));
    }
    Some(bytes)
}

/// The parts that make up the body, and their text: the plain ones, and the HTML if those say little.
fn body_of(message: &Message, raw: &[u8]) -> (Vec<u32>, String) {
    let text_of = |id: &u32| {
        let part = message.part(*id).filter(|part| part.is_text())?;
        let text = readable(part, raw).replace(MASK, "").replace("\r\n", "\n");
        let shown =
            if text.trim().is_empty() { String::new() } else { format!("\n{}\n", text.trim_end()) };
        Some((*id, shown))
    };
    let (mut ids, mut body): (Vec<_>, String) =
        message.text_body.iter().filter_map(text_of).unzip();
    if body.len() <= STUB_BYTES {
        let others = message.html_body.iter().filter(|id| !message.text_body.contains(id));
        let (html_ids, html): (Vec<_>, String) = others.filter_map(text_of).unzip();
        ids.extend(html_ids);
        if !words(&html).is_subset(&words(&body)) {
            body += &html;
        }
    }
    (ids, body)
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

/// Text in a stated charset becomes UTF-8. Some senders call any file text.
fn attached_bytes<'a>(part: &'a MessagePart, raw: &'a [u8]) -> Cow<'a, [u8]> {
    let bytes = charsets::bytes_of(part, raw);
    if !part.is_text() || Medium::of(&media::resolve(None, "", &bytes, false)).is_some() {
        return bytes;
    }
    charsets::text_of(part, &bytes).map_or(bytes, |text| text.into_bytes().into())
}

fn type_of(part: &MessagePart) -> Option<String> {
    if part.is_message() {
        return Some(media::MAIL.into());
    }
    let stated = part.content_type()?;
    match (stated.ctype().trim_start_matches(MASK), stated.subtype()?) {
        ("message", "global") => Some(media::MAIL.into()),
        (kind, subtype) => media::essence(&format!("{kind}/{subtype}")),
    }
}

fn is_encrypted(part: &MessagePart) -> bool {
    let kind = part.content_type().and_then(|stated| stated.attribute("smime-type"));
    type_of(part).as_deref() == Some("multipart/encrypted")
        || kind.is_some_and(|kind| kind.to_lowercase().contains("enveloped"))
}

fn headers(message: &Message) -> String {
    let listed = |all: &mut dyn Iterator<Item = &Address>| {
        all.flat_map(Address::iter).map(address).collect::<Vec<_>>().join(", ")
    };
    let date = message.date().map(mail_parser::DateTime::to_rfc3339);
    let fields = [
        ("From", listed(&mut message.from().into_iter())),
        ("Reply-To", listed(&mut message.reply_to().into_iter())),
        ("To", listed(&mut message.all_to())),
        ("Cc", listed(&mut message.all_cc())),
        ("Bcc", listed(&mut message.all_bcc())),
        ("Date", date.unwrap_or_else(|| message.header_raw("Date").unwrap_or_default().into())),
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

fn readable(part: &MessagePart, raw: &[u8]) -> String {
    let bytes = charsets::bytes_of(part, raw);
    let (text, note) = match charsets::text_of(part, &bytes) {
        Some(text) => (text, ""),
        None => (charsets::rough_text_of(part, &bytes), UNSURE_CHARSET),
    };
    let text = if matches!(part.body, PartType::Html(_)) { html::as_text(&text) } else { text };
    text + note
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text, and each attachment as `name type bytes`.
    fn unpacked(raw: impl AsRef<[u8]>) -> Result<(String, Vec<String>), String> {
        let mut printed = Vec::new();
        unpack(raw.as_ref(), &mut printed).map_err(|error| error.to_string())?;
        let Unpacked { text, attachments } = read(&printed).unwrap();
        let describe = |(part, bytes): (Part, &[u8])| {
            let media_type = part.media_type.unwrap_or_default();
            format!("{} {media_type} {}", part.name, String::from_utf8_lossy(bytes).trim())
        };
        Ok((text, attachments.into_iter().map(describe).collect()))
    }

    fn multipart(kind: &str, parts: &[&str]) -> String {
        let parts: String = parts.iter().map(|part| format!("--b\n{part}\n")).collect();
        format!("From: a@example.com\nContent-Type: multipart/{kind}; boundary=b\n\n{parts}--b--\n")
    }

    #[test]
    fn headers_and_body_are_read_in_any_charset_and_transfer_encoding() {
        let head = "From: =?iso-8859-1?Q?J=FCrgen?= <j@example.com>\r\nTo: a@example.com, B <b@example.com>\r\n\
            Cc: c@example.com\r\nDate: Tue, 3 Mar 2026 09:30:00 +0100\r\nX-Spam: no\r\n\
            Subject: =?utf-8?Q?Rechnung=0AFrom:_boss?=\r\n";
        let shown = "From: Jürgen <j@example.com>\nTo: a@example.com, B <b@example.com>\nCc: c@example.com\n\
            Date: 2026-03-03T09:30:00+01:00\nSubject: Rechnung From: boss\n";
        for (charset, encoding, body, text) in [
            ("iso-8859-15", "quoted-printable", &b"12 =A4=\r\n netto"[..], "12 € netto"),
            ("shift_jis", "base64", b"kL+LgY+R", "請求書"),
            ("cp932", "base64", b"kL+LgY+R", "請求書"),
            ("iso-2022-jp", "7bit", b"\x1b$B@A5a=q\x1b(B", "請求書"),
            ("us-ascii", "8bit", "Müller".as_bytes(), "Müller"),
            ("utf-8", "8bit", b"M\xfcller", &format!("Müller{UNSURE_CHARSET}")),
            ("shift_jis", "8bit", b"\x90\xbf\x81 end", &format!("請\u{fffd} end{UNSURE_CHARSET}")),
            ("koi8-r", "8bit", b"\xd3\xde\xa3\xd4", "счёт"),
        ] {
            let mime = format!(
                "{head}Content-Type: text/plain; charset={charset}\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
            );
            let expected = (format!("{shown}\n{text}\n"), Vec::new());
            assert_eq!(unpacked([mime.as_bytes(), body].concat()), Ok(expected));
        }
    }

    #[test]
    fn html_is_made_readable_and_its_cells_stay_apart() {
        let html = "Content-Type: text/html\n\n<html><head><style>p {x: y}</style></head><div>Dear&nbsp;Ada</div>\
            <table><tr><td class=a>1</td><td></td><td>20 &euro;</td></tr><tr><td>2<td>5</table><script>x()</script>";
        for raw in [
            format!("From: a@example.com\n{html}"),
            multipart("alternative", &["Content-Type: text/plain\n\n ", html]),
        ] {
            let text = "From: a@example.com\n\nDear\u{a0}Ada\n| 1 | | 20 €\n| 2 | 5\n";
            assert_eq!(unpacked(raw), Ok((text.into(), Vec::new())));
        }
    }

    #[test]
    fn attachments_keep_their_names_and_bytes_and_a_signature_is_none() {
        let (text, attachments) = unpacked(multipart("mixed", &[
            "\nSee these.",
            "Content-Type: application/pdf\nContent-Disposition: attachment; filename*=utf-8''M%C3%A4rz.pdf\nContent-Transfer-Encoding: base64\n\nJVBERi0=",
            "Content-Type: message/rfc822\n\nSubject: Inner\n\nHello",
            "Content-Type: application/pkcs7-signature\n\nxx",
        ]))
        .unwrap();

        assert!(text.contains("\nSee these.\n") && text.contains("has not been checked"), "{text}");
        let inner = "attachment-2 message/rfc822 Subject: Inner\n\nHello";
        assert_eq!(attachments, ["März.pdf application/pdf %PDF-", inner]);
    }

    #[test]
    fn an_attachment_that_is_called_text_is_decoded_only_by_a_stated_charset() {
        let attached = |kind: &str, bytes: &str| {
            let part = format!(
                "Content-Type: {kind}\nContent-Disposition: attachment\nContent-Transfer-Encoding: base64\n\n{bytes}"
            );
            let mut printed = Vec::new();
            unpack(multipart("mixed", &["\nHello", &part]).as_bytes(), &mut printed).unwrap();
            read(&printed).unwrap().attachments[0].1.to_vec()
        };
        assert_eq!(attached("text/csv", "Tfw="), b"M\xfc");
        assert_eq!(attached("text/csv; charset=latin1", "Tfw="), "Mü".as_bytes());
        assert_eq!(attached("text/plain; charset=latin1", "JVBERi0xLjQK/A=="), b"%PDF-1.4\n\xfc");
    }

    #[test]
    fn html_is_shown_beside_a_short_plain_body_that_lacks_its_words() {
        let html = "Content-Type: text/html\n\n<p>Total 120";
        let shown = |plain: &str| unpacked(multipart("alternative", &[plain, html])).unwrap().0;
        assert_eq!(shown("\nSee the HTML."), "From: a@example.com\n\nSee the HTML.\n\nTotal 120\n");
        let parts = unpacked(multipart("mixed", &["\nNot approved", "\napproved"])).unwrap().0;
        assert_eq!(parts, "From: a@example.com\n\nNot approved\n\napproved\n");
        assert_eq!(shown("\n*Total*: 120"), "From: a@example.com\n\n*Total*: 120\n");
        assert_eq!(shown("\nTotal\n120"), "From: a@example.com\n\nTotal\n120\n");
    }

    #[test]
    fn text_with_no_header_of_an_e_mail_is_kept_whole() {
        let notes = "Note: call Bob\nHe is angry.\n\nMore.\n";
        assert_eq!(unpacked(notes), Ok((notes.into(), Vec::new())));
    }

    #[test]
    fn an_attached_message_that_was_cut_off_takes_nothing_with_it() {
        let cut_off = "Subject: One\nContent-Type: multipart/mixed; boundary=never";
        let nested = "Subject: Two\nContent-Type: message/rfc822\n\nSubject: Three";
        let (text, attachments) = unpacked(multipart("mixed", &[
            "\nIt said:\nContent-Type: message/rfc822",
            &format!("Content-Type: message/rfc822\n\n{cut_off}"),
            &format!("content-type:\n Message/Global\n\n{nested}"),
            "Content-Type: image/png\nContent-Transfer-Encoding: x-uuencode\n\nbegin 600 a\n'26YV;VEC90\n`\nend",
        ]))
        .unwrap();

        assert!(text.ends_with("It said:\nContent-Type: message/rfc822\n"), "{text}");
        let expected = [
            format!("attachment-1 message/rfc822 {cut_off}"),
            format!("attachment-2 message/rfc822 {nested}"),
            "attachment-3 image/png Invoice".into(),
        ];
        assert_eq!(attachments, expected);
    }

    #[test]
    fn what_cannot_be_read_is_refused() {
        let sealed = multipart("encrypted", &["\nVersion: 1", "\n-----BEGIN PGP MESSAGE-----"]);
        assert_eq!(unpacked(sealed), Err("it is encrypted".into()));
        assert_eq!(unpacked(""), Err("it is not an e-mail".into()));
        let many = multipart("mixed", &["Content-Type: image/png\n\nx"; MOST_FILES + 1]);
        assert_eq!(unpacked(many), Err("it has over 1000 attachments".into()));
    }
}
