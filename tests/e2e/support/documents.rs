//! Real PDFs, images and e-mails, made afresh. Poppler draws the images.

use std::io::Write as _;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Project, need};

pub const INVOICE_LINE: &str = "Invoice 4711, total 119.00 EUR";

pub static INVOICE: LazyLock<Vec<u8>> = LazyLock::new(|| pdf(&[INVOICE_LINE]));
pub static PNG: LazyLock<Vec<u8>> = LazyLock::new(|| drawn(&INVOICE, "-png"));
pub static JPEG: LazyLock<Vec<u8>> = LazyLock::new(|| drawn(&INVOICE, "-jpeg"));

const PAGE: &str = "/Type /Page /Parent 2 0 R /MediaBox [0 0 300 100]";

fn drawn(pdf: &[u8], format: &str) -> Vec<u8> {
    need("poppler");
    let mut command = Command::new("pdftoppm");
    command.args([format, "-r", "72", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(pdf).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn stream(keys: &str, bytes: &[u8]) -> Vec<u8> {
    [format!("<< {keys} /Length {} >>\nstream\n", bytes.len()).as_bytes(), bytes, b"\nendstream"]
        .concat()
}

/// The objects are numbered from 1, and the first is the catalogue. Also gives where each starts.
fn body_of(objects: &[Vec<u8>], first: usize) -> (Vec<u8>, Vec<usize>) {
    let mut file = b"%PDF-1.5\n".to_vec();
    let mut offsets = Vec::new();
    for (number, object) in (first..).zip(objects) {
        offsets.push(file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
    }
    (file, offsets)
}

fn assembled(objects: &[Vec<u8>], trailer: &str) -> Vec<u8> {
    let (file, offsets) = body_of(objects, 1);
    let size = objects.len() + 1;
    let rows: String = offsets.iter().map(|offset| format!("{offset:010} 00000 n \n")).collect();
    let end = format!(
        "xref\n0 {size}\n0000000000 65535 f \n{rows}trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\nstartxref\n{}\n%%EOF\n",
        file.len()
    );
    [file, end.into_bytes()].concat()
}

/// The catalogue and the list of `count` pages, which are every `step`th object from the third.
fn front(count: usize, step: usize) -> Vec<Vec<u8>> {
    let kids: String = (0..count).map(|page| format!("{} 0 R ", 3 + step * page)).collect();
    let pages = format!("<< /Type /Pages /Count {count} /Kids [{kids}] >>");
    vec![b"<< /Type /Catalog /Pages 2 0 R >>".to_vec(), pages.into_bytes()]
}

fn with_lines(lines: &[&str]) -> Vec<Vec<u8>> {
    let font =
        "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>";
    let mut objects = front(lines.len(), 2);
    for line in lines {
        objects.push(format!("<< {PAGE} {font} /Contents {} 0 R >>", objects.len() + 2).into());
        objects.push(stream("", format!("BT /F 14 Tf 20 50 Td ({line}) Tj ET").as_bytes()));
    }
    objects
}

/// A page for each line. It is all ASCII, as some real ones are.
pub fn pdf(lines: &[&str]) -> Vec<u8> {
    assembled(&with_lines(lines), "")
}

/// No password that is empty opens it.
pub fn encrypted_pdf() -> Vec<u8> {
    let key = "ab".repeat(32);
    let lock = format!("/Filter /Standard /V 1 /R 2 /P -44 /O <{key}> /U <{key}>");
    assembled(&with_lines(&["Secret"]), &format!("/Encrypt << {lock} >> /ID [<{key}> <{key}>]"))
}

/// One page that is only a picture of the invoice.
pub fn scanned_pdf() -> Vec<u8> {
    let image = "/Subtype /Image /Width 300 /Height 100 /ColorSpace /DeviceRGB /BitsPerComponent 8 /Filter /DCTDecode";
    let mut objects = front(1, 1);
    objects.push(
        format!("<< {PAGE} /Resources << /XObject << /I 5 0 R >> >> /Contents 4 0 R >>").into(),
    );
    objects.extend([stream("", b"300 0 0 100 0 0 cm /I Do"), stream(image, &JPEG)]);
    assembled(&objects, "")
}

/// Blank pages that lie in a compressed stream of objects, as pdfTeX's do.
pub fn compressed_pdf(pages: usize) -> Vec<u8> {
    let mut inner = front(pages, 1);
    inner.extend(vec![format!("<< {PAGE} >>").into_bytes(); pages]);
    let count = inner.len();
    let mut index = String::new();
    let mut packed = Vec::new();
    let mut rows = vec![0, 0, 0, 0];
    for (position, object) in inner.iter().enumerate() {
        index += &format!("{} {} ", position + 1, packed.len());
        packed.extend(object);
        rows.extend([2, 0, count as u8 + 1, position as u8]);
    }
    let mut deflater = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    deflater.write_all(&[index.as_bytes(), &packed].concat()).unwrap();
    let keys = format!("/Type /ObjStm /N {count} /First {} /Filter /FlateDecode", index.len());
    let holder = stream(&keys, &deflater.finish().unwrap());
    rows.extend([1, 0, 9, 0]);
    let table = stream(&format!("/Type /XRef /Size {} /W [1 2 1] /Root 1 0 R", count + 2), &rows);
    let (file, offsets) = body_of(&[holder, table], count + 1);
    [file, format!("startxref\n{}\n%%EOF\n", offsets[1]).into_bytes()].concat()
}

/// `attachments` are names, media types and bytes.
pub fn mail(subject: &str, attachments: &[(&str, &str, &[u8])]) -> Vec<u8> {
    let boundary = format!("part-{}-", subject.len());
    let mut mail = format!(
        "From: Ada <ada@example.com>\r\nTo: bills@example.com\r\nSubject: {subject}\r\n\
         Content-Type: multipart/mixed; boundary={boundary}\r\n\r\n--{boundary}\r\n\
         Content-Type: text/plain; charset=iso-8859-1\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n\
         Viele Gr=FC=DFe\r\n"
    );
    for (name, media_type, bytes) in attachments {
        mail += &format!(
            "--{boundary}\r\nContent-Type: {media_type}\r\nContent-Transfer-Encoding: base64\r\n\
             Content-Disposition: attachment; filename=\"{name}\"\r\n\r\n{}\r\n",
            BASE64_STANDARD.encode(bytes)
        );
    }
    format!("{mail}--{boundary}--\r\n").into_bytes()
}

/// A QueueItem with these files inline, by their names, and no text.
pub fn with_files(id: &str, files: &[(&str, &[u8])]) -> Value {
    let entry = |(name, bytes): &(&str, &[u8])| json!({"name": name, "base64": BASE64_STANDARD.encode(bytes)});
    json!({"id": id, "hide": {"files": Vec::from_iter(files.iter().map(entry))}})
}

impl Project {
    /// Lets the daemon find the real `pdftotext`.
    pub fn with_poppler(mut self) -> Self {
        need("poppler");
        self.search_path = std::env::var_os("PATH");
        self
    }
}
