//! E-mail. `tool::mail` has the tests of its formats.

use super::*;

#[tokio::test]
async fn a_message_is_its_headers_its_body_and_its_attachments_however_nested() {
    let project = project_on("openai").await;
    let inner = mail("Scan", &[("scan.png", "application/octet-stream", &PNG)]);
    let message = mail(
        "Fwd: March",
        &[
            ("March.pdf", "application/pdf", &INVOICE),
            ("first.eml", "message/rfc822", &inner),
            ("copy.pdf", "application/pdf", &INVOICE),
        ],
    );
    let daemon = project.serve().await;

    let run =
        project.run_until(&daemon, &with_files("t-1", &[("m.eml", &message)]), "completed").await;

    let output = text(&run["output"]);
    let start = "--- FILE 1: m.eml (message/rfc822) ---\nFrom: Ada <ada@example.com>\n\
        To: bills@example.com\nSubject: Fwd: March\n\nViele Grüße\n";
    assert!(output.starts_with(start), "{output}");
    for part in [
        INVOICE_LINE,
        "Subject: Scan",
        "--- FILE 4, attached to FILE 3: scan.png (image/png) ---",
        "copy.pdf (application/pdf) ---\n(The same as FILE 2.)",
    ] {
        assert_contains(output, part);
    }
    assert!(last_files(&project) == [PNG.clone()]);
}

#[tokio::test]
async fn messages_nested_without_end_harm_only_their_item() {
    let project = project_on("openai").await;
    let message = "Content-Type: message/rfc822\n\n".repeat(20) + "Subject: Hi\n\nHello";
    let daemon = project.serve().await;

    let run = project
        .run_until(&daemon, &with_files("t-1", &[("m.eml", message.as_bytes())]), "dead")
        .await;

    assert_eq!(run["reason"], "too_large");
    assert_contains(text(&run["detail"]), "it lies within more than 8 others");
}

#[tokio::test]
async fn a_logo_that_the_model_cannot_see_is_named_and_ends_nothing() {
    let project = project_on("openai").await;
    let message = "From: a@example.com\nContent-Type: multipart/related; boundary=b\n\n--b\n\nHello\n\
        --b\nContent-Type: image/bmp; name=logo.bmp\nContent-ID: <l>\nContent-Transfer-Encoding: base64\n\nQk3//w==\n--b--\n";
    let daemon = project.serve().await;

    let item = with_files("t-1", &[("m.eml", message.as_bytes())]);
    let run = project.run_until(&daemon, &item, "completed").await;

    assert_eq!(reading(&run), ["m.eml text", "logo.bmp skipped"]);
}
