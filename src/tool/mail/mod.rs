//! Unpacking an e-mail. This binary does it as a converter, so a message cannot harm the daemon.
//!
//! It prints one line of JSON, and after that the bytes of each attachment.

mod attachments;
mod body;
mod charsets;
mod headers;
mod html;
#[cfg(test)]
mod tests;

use std::io::{self, Read as _, Write};
use std::process::ExitCode;

use mail_parser::{HeaderName, Message, MessageParser, MessagePart, MimeHeaders as _};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::config::Converter;
use crate::data::{json, text};

pub const VERB: &str = "__unpack-mail";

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

/// The converter for a message of this size. Text can grow as it is decoded and escaped.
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
        io::stdin().read_to_end(&mut raw)?;
        let mut output = io::BufWriter::new(io::stdout().lock());
        unpack(&raw, &mut output)?;
        output.flush()
    };
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn unpack(raw: &[u8], output: &mut impl Write) -> io::Result<()> {
    let raw = raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw);
    let inner_type = pattern(r"(?im-u)^(content-type:\s*)(message/)");
    let raw = inner_type.replace_all(raw, format!("${{1}}{MASK}${{2}}").as_bytes());
    let not_mail = || io::Error::other("it is not an e-mail");
    let message = parser().parse(&*raw);
    let head = message.as_ref().map(headers::as_text).unwrap_or_default();
    let is_mail = |message: &Message| !head.is_empty() || message.content_type().is_some();
    let Some(message) = message.filter(is_mail) else {
        let text = text::decode(&raw).filter(|text| !text.is_empty()).ok_or_else(not_mail)?;
        return print(&Outline { text: text.replace(MASK, ""), parts: Vec::new() }, &[], output);
    };
    if message.parts.iter().any(is_encrypted) {
        return Err(io::Error::other("it is encrypted"));
    }
    let mut outline = Outline { text: head, ..Outline::default() };
    let (body, text) = body::body_of(&message, &raw);
    outline.text += &text;
    let contents = attachments::add_to(&mut outline, &message, &raw, &body)?;
    if outline.text.is_empty() && contents.is_empty() {
        return Err(not_mail());
    }
    print(&outline, &contents, output)
}

/// Dates stay raw, since the library reads a zone such as `UT` on into the next header.
fn parser() -> MessageParser {
    MessageParser::new().with_minimal_headers().header_raw(HeaderName::Date)
}

fn print(outline: &Outline, contents: &[Vec<u8>], output: &mut impl Write) -> io::Result<()> {
    output.write_all(&json::to_bytes(outline))?;
    output.write_all(b"\n")?;
    contents.iter().try_for_each(|bytes| output.write_all(bytes))
}

/// Like `text::pattern`, for bytes.
fn pattern(written: &str) -> Regex {
    Regex::new(written).expect("the pattern is valid")
}

fn is_encrypted(part: &MessagePart) -> bool {
    let kind = part.content_type().and_then(|stated| stated.attribute("smime-type"));
    attachments::type_of(part).as_deref() == Some("multipart/encrypted")
        || kind.is_some_and(|kind| kind.to_lowercase().contains("enveloped"))
}
