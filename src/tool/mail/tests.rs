//! Whole messages, from their bytes to what the daemon reads.

use super::charsets::UNSURE_CHARSET;
use super::*;
use crate::data::file::MOST_FILES;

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
fn a_date_with_a_short_zone_leaves_the_next_header_alone() {
    let moment = "Tue, 3 Mar 2026 09:30:00";
    for (zone, line_end) in [("UT", "\n"), ("Z", "\n"), ("Z", "\r\n"), ("GMT", "\n")] {
        let lines = [
            format!("Received: by mx.example.com; {moment} {zone}"),
            "From: a@example.com".into(),
            format!("Resent-Date: {moment} {zone}"),
            "To: b@example.com".into(),
            format!("Date: {moment} {zone}"),
            "Subject: Refund".into(),
            String::new(),
            "Please.".into(),
        ];
        let shown = "From: a@example.com\nTo: b@example.com\nDate: 2026-03-03T09:30:00Z\n\
            Subject: Refund\n\nPlease.\n";
        assert_eq!(unpacked(lines.join(line_end)).unwrap().0, shown, "{zone}");
    }
}

#[test]
fn a_date_in_an_unusual_form_is_shown_as_written() {
    for time in
        ["09:30:00 JST", "09:30:00 GMT+0100", "9:30 PM -0500", "09.30.00 +0100", "09:30 +530"]
    {
        let header = format!("Date: Tue, 3 Mar 2026 {time}\n");
        assert_eq!(unpacked(format!("{header}\nHi")).unwrap().0, format!("{header}\nHi\n"));
    }
}

#[test]
fn a_header_that_is_not_utf_8_is_read_in_the_charset_of_the_body() {
    let shown = |headers: &[u8], charset: &str| {
        let rest = format!("Content-Type: text/plain; charset={charset}\n\n");
        unpacked([headers, rest.as_bytes()].concat()).unwrap().0
    };
    let western = b"From: J\xf6rg <j@example.com>\nSubject: Gr\xc3\xbc\xc3\x9fe\n\
        Date: Tue, 3 Mar 2026 09:30:00 +0100 (Mitteleurop\xe4ische Zeit)\n";
    let expected = "From: Jörg <j@example.com>\nDate: 2026-03-03T09:30:00+01:00\nSubject: Grüße\n";
    for charset in ["iso-8859-1", "utf-8", "utf-16"] {
        assert_eq!(shown(western, charset), expected, "{charset}");
    }
    assert_eq!(shown(b"Subject: \xd3\xde\xa3\xd4\n", "koi8-r"), "Subject: счёт\n");
}

#[test]
fn each_reply_to_is_shown_and_no_empty_header() {
    let raw = "Reply-To: a@example.com\nDate:\nReply-To: b@example.com";
    assert_eq!(unpacked(raw).unwrap().0, "Reply-To: a@example.com, b@example.com\n");
}

#[test]
fn a_group_of_addresses_keeps_its_name() {
    let header = "To: c@example.com, Team: a@example.com, b@example.com;\n";
    assert_eq!(unpacked(header).unwrap().0, header);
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
