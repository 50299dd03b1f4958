//! The text of a part. The library decodes by the label alone, and replaces whatever does not fit.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::charsets::map::charset_decoder;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{Encoding as Transfer, Message, MessagePart, MimeHeaders as _};

use super::pattern;
use crate::data::text;

/// Follows what `rough_text_of` gives.
pub const UNSURE_CHARSET: &str =
    "\n(The message misstates its charset, so some letters may be wrong.)";

/// With only the transfer encoding undone. `raw` is the message.
pub fn bytes_of<'a>(part: &'a MessagePart, raw: &'a [u8]) -> Cow<'a, [u8]> {
    let sent = raw.get(part.offset_body as usize..part.offset_end as usize);
    let bytes = sent.filter(|_| part.is_text()).and_then(|sent| match part.encoding {
        Transfer::None => Some(sent.into()),
        Transfer::Base64 => base64_decode(sent).map(Cow::Owned),
        Transfer::QuotedPrintable => quoted_printable_decode(sent).map(Cow::Owned),
    });
    bytes.unwrap_or(part.contents().into())
}

/// `None` if the bytes are neither Unicode nor in a charset that the part states.
pub fn text_of(part: &MessagePart, bytes: &[u8]) -> Option<String> {
    let unicode = || text::decode(bytes).map(Cow::into_owned);
    let labelled = || decode_as(label_of(part)?.as_bytes(), bytes);
    let by_meta = || {
        let meta = pattern(r#"(?i-u)<meta\b[^<>]*charset\s*=\s*["']?([\w-]+)"#).captures(bytes)?;
        decode_as(&meta[1], bytes)
    };
    // Some charsets are written in ASCII, while bytes above it are UTF-8 by no accident.
    let found =
        if bytes.is_ascii() { labelled().or_else(unicode) } else { unicode().or_else(labelled) };
    found.or_else(by_meta)
}

/// For bytes that `text_of` refuses. What is no UTF-8, and has no other label, is most often Western.
pub fn rough_text_of(part: &MessagePart, bytes: &[u8]) -> String {
    let labelled = label_of(part).and_then(|label| Encoding::for_label(label.as_bytes()));
    let encoding = labelled.filter(|found| *found != UTF_8).unwrap_or(WINDOWS_1252);
    encoding.decode(bytes).0.into_owned()
}

/// The message's own headers. One that is not UTF-8 is most likely in the charset of the body.
pub fn head_of(message: &Message) -> String {
    let length = message.parts.first().map_or(0, |root| root.offset_body as usize);
    let head = message.raw_message.get(..length).unwrap_or_default();
    let label = message.parts.iter().find_map(label_of);
    let labelled = label.and_then(|label| Encoding::for_label(label.as_bytes()));
    let suitable = labelled.filter(|found| found.is_ascii_compatible() && *found != UTF_8);
    let encoding = suitable.unwrap_or(WINDOWS_1252);
    let decode = |line| str::from_utf8(line).map_or_else(|_| encoding.decode(line).0, Cow::from);
    head.split_inclusive(|byte| *byte == b'\n').map(decode).collect()
}

fn label_of<'a>(part: &'a MessagePart) -> Option<&'a str> {
    part.content_type()?.attribute("charset")
}

fn decode_as(label: &[u8], bytes: &[u8]) -> Option<String> {
    let label = if label.eq_ignore_ascii_case(b"cp932") { b"shift_jis" } else { label };
    let by_web_name = || Some(Encoding::for_label(label)?.decode(bytes).0.into_owned());
    let text = charset_decoder(label).map(|decode| decode(bytes)).or_else(by_web_name)?;
    (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(text)
}
