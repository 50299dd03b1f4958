//! Bodies that their producer has marked as compressed.

use std::io::{self, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use lzma_rust2::XzReader;
use ruzstd::decoding::StreamingDecoder;

use super::item::Invalid;
use super::text;

const ZIP_HEADER_BYTES: usize = 30;
const ZIP_DEFLATED: u8 = 8;

/// A header could ask for gigabytes. xz's highest preset needs 65 MiB.
const WINDOW_KIB: u32 = 80 * 1024;

/// The start of a Brotli stream whose window is past the standard's 16 MiB.
const LARGE_BROTLI: u8 = 0x11;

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
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => read(MultiBzDecoder::new(body), most),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            read(XzReader::new_mem_limit(body, true, WINDOW_KIB), most)
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => read_zstandard(body, most),
        _ if text::decode(body).is_some() => return Ok(None),
        [first, ..] if mark == "application/x-brotli" && *first != LARGE_BROTLI => {
            read(brotli_decompressor::Decompressor::new(body, 4096), most)
        }
        [method, flags, ..] if is_zlib_header(*method, *flags) => {
            read(ZlibDecoder::new(body), most)
        }
        _ if mark == "deflate" => read(DeflateDecoder::new(body), most),
        _ => Err(io::Error::other("it is in none of the formats of Spring and kombu")),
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

/// The decoder ends with its frame, and more may follow.
fn read_zstandard(mut body: &[u8], most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while !body.is_empty() && bytes.len() <= most {
        let frame =
            StreamingDecoder::new_with_max_window_size(&mut body, u64::from(WINDOW_KIB) * 1024);
        bytes.extend(read(frame.map_err(io::Error::other)?, most - bytes.len())?);
    }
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

    /// The tests' text, from the Python libraries that kombu uses.
    const FROM_PYTHON: [(&str, &str); 4] = [
        (
            "application/x-bz2",
            "425a6839314159265359904e38140000f99580400102001229dc40200070400000a5509ea66a6ca7045e91688b245f045922e08bf11648b445a22d91688b045b22c116c8bf8bb9229c284848271c0a00",
        ),
        (
            "application/x-lzma",
            "fd377a585a000004e6d6b4460200210116000000742fe5a3e0070700235d00229e0a07118f472c47745876b2ab5547677f237ca40b55c67278fe8915787700cc1e0000001a748fd139eac1b100013f880e000000c5ed3057b1c467fb020000000004595a",
        ),
        ("application/x-brotli", "1b0707f8a5415c8af0242192589621b08252fde4b56115"),
        (
            "application/zstd",
            "28b52ffd600806d50000904578706f72742069732062726f6b656e2e200100e6ad7f8601",
        ),
    ];

    fn framings(plain: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
        let level = Compression::default();
        let deflated = read(DeflateEncoder::new(plain, level), 1 << 20).unwrap();
        let header = [&b"PK\x03\x04\x14\0\x08\x08\x08"[..], &[0; 17], b"\x04\0\0\0amqp"].concat();
        let mut framings = vec![
            ("gzip", read(GzEncoder::new(plain, level), 1 << 20).unwrap()),
            ("application/x-gzip", read(ZlibEncoder::new(plain, level), 1 << 20).unwrap()),
            ("zip", [&header[..], &deflated].concat()),
            ("deflate", deflated),
        ];
        framings.extend(FROM_PYTHON.map(|(mark, body)| (mark, hex::decode(body).unwrap())));
        framings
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
        let refusal = inflate(b"\x04\x22\x4d\x18\xff", "application/x-lz4", 10).unwrap_err();
        assert!(refusal.detail.contains("`application/x-lz4`"), "{refusal:?}");
    }
}
