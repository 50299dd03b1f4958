//! Bodies that their producer has marked as compressed.

use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::item::Invalid;
use super::text;

const ZIP_HEADER_BYTES: usize = 30;
const ZIP_DEFLATED: u8 = 8;

/// `None` for a body that is plain text whatever `mark` says, as when a relay has copied properties.
///
/// The bytes tell the framing, since kombu calls zlib's `gzip`.
pub fn inflate(body: &[u8], mark: &str, most: usize) -> Result<Option<Vec<u8>>, Invalid> {
    let inflated = match body {
        [0x1f, 0x8b, ..] => read(MultiGzDecoder::new(body), most),
        [b'P', b'K', 3, 4, ..] => match first_zip_entry(body) {
            Some(entry) => read(DeflateDecoder::new(entry), most),
            None => Err(io::Error::other("its first entry is not deflated")),
        },
        _ if text::decode(body).is_some() => return Ok(None),
        [method, flags, ..] if is_zlib_header(*method, *flags) => {
            read(ZlibDecoder::new(body), most)
        }
        _ if mark == "deflate" => read(DeflateDecoder::new(body), most),
        _ => Err(io::Error::other("it is not gzip, zlib, deflate or zip")),
    };
    match inflated {
        Ok(bytes) if bytes.len() > most => {
            Err(Invalid::too_large("the body's size when inflated", most, "item_bytes"))
        }
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) => Err(Invalid::malformed(format!(
            "the body is marked as `{}`, and cannot be inflated: {error}",
            text::line(mark, 40)
        ))),
    }
}

/// Stops one byte past the limit.
fn read(decoder: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(most as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_zlib_header(method: u8, flags: u8) -> bool {
    method & 0x0f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
}

/// Spring's archive has one entry, whose deflated stream marks its own end.
fn first_zip_entry(archive: &[u8]) -> Option<&[u8]> {
    let (header, rest) = archive.split_first_chunk::<ZIP_HEADER_BYTES>()?;
    let length_at = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    rest.get(length_at(26) + length_at(28)..).filter(|_| header[8] == ZIP_DEFLATED)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    fn framings(plain: &[u8]) -> [(&'static str, Vec<u8>); 4] {
        let level = Compression::default();
        let deflated = read(DeflateEncoder::new(plain, level), 1 << 20).unwrap();
        let header = [&b"PK\x03\x04\x14\0\x08\x08\x08"[..], &[0; 17], b"\x04\0\0\0amqp"].concat();
        [
            ("gzip", read(GzEncoder::new(plain, level), 1 << 20).unwrap()),
            ("application/x-gzip", read(ZlibEncoder::new(plain, level), 1 << 20).unwrap()),
            ("zip", [&header[..], &deflated].concat()),
            ("deflate", deflated),
        ]
    }

    #[test]
    fn each_framing_is_inflated_up_to_the_limit_and_no_further() {
        let plain = "Export is broken. ".repeat(100).into_bytes();
        for (mark, body) in framings(&plain) {
            assert_eq!(inflate(&body, mark, plain.len()), Ok(Some(plain.clone())), "{mark}");
            let refusal = inflate(&body, mark, plain.len() - 1).unwrap_err();
            assert!(refusal.too_large && refusal.detail.contains("item_bytes"), "{mark}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_never_passes_for_whole() {
        for (mark, body) in framings("Export is broken. ".repeat(100).as_bytes()) {
            for end in 0..body.len() {
                assert!(!matches!(inflate(&body[..end], mark, 4096), Ok(Some(_))), "{mark} {end}");
            }
        }
    }

    #[test]
    fn plain_text_is_left_alone_and_another_format_is_named() {
        assert_eq!(inflate(b"{}", "gzip", 10), Ok(None));
        let refusal = inflate(b"BZh91AY&SY\xff", "application/x-bz2", 10).unwrap_err();
        assert!(refusal.detail.contains("`application/x-bz2`"), "{refusal:?}");
    }
}
