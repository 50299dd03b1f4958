//! The ways in which a file comes in.

use reqwest::Method;

use super::*;

#[tokio::test]
async fn a_stored_hide_is_a_file_by_its_stated_type_or_its_first_bytes() {
    let project = project_on("openai").await;
    let daemon = project.serve().await;
    let message = mail("March", &[]);

    for (id, stated, bytes, shown) in [
        ("png", "application/octet-stream", &PNG[..], "FILE 1: png (image/png)"),
        ("pdf", "text/plain", &INVOICE, INVOICE_LINE),
        ("mail", "message/rfc822", &message, "Viele Grüße"),
        ("raw", "text/plain", &message, "Viele Gr=FC=DFe"),
        ("csv", "text/csv; charset=iso-8859-1", b"Gr\xfc\xdfe;1", "Grüße;1"),
    ] {
        let request = daemon.api.request(Method::PUT, &format!("/v1/hides/{id}"));
        Response::to(request.header("content-type", stated).body(bytes.to_vec())).await.expect(201);
        let run = project.run_until(&daemon, &json!({"id": id, "hide_id": id}), "completed").await;
        assert_contains(text(&run["output"]), shown);
        assert_eq!(run["files"] == json!([]), id == "raw", "{id}");
    }

    let files = json!([{"name": "again", "hide_id": "raw", "media_type": "message/rfc822"}]);
    let item = json!({"id": "both", "hide_id": "raw", "hide": {"files": files}});
    let run = project.run_until(&daemon, &item, "completed").await;
    assert!(["=FC=DFe", "Grüße"].iter().all(|part| text(&run["output"]).contains(part)));
}

#[tokio::test]
async fn the_command_line_sends_files_and_attaches_them() {
    let project = project_on("openai").await;
    write_file(&project, "scan.png", &PNG);
    write_file(&project, "invoice.pdf", &INVOICE);
    write_file(&project, "m.eml", &mail("March", &[]));
    write_file(&project, "note.txt", b"Plain");

    let said = project.cli(&["run", "triage", "invoice.pdf"]).await.success();
    assert_contains(&said, INVOICE_LINE);
    let both = ["run", "triage", "note.txt", "--attach", "scan.png", "--attach", "m.eml"];
    let said = project.cli(&both).await.success();
    assert!(said.starts_with("Plain\n\n--- FILE 1: scan.png") && said.contains("Grüße"), "{said}");
    assert_contains(
        &finish(&mut project.command(&["run", "triage"]), &INVOICE).await.success(),
        INVOICE_LINE,
    );

    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let queue = project.queue_name("tickets");
    let submit =
        async |rest: &[&str]| project.cli(&[&["submit", &queue, "--wait"], rest].concat()).await;
    assert_contains(&submit(&["scan.png"]).await.success(), "FILE 1: scan.png (image/png)");
    assert!(last_files(&project) == [PNG.clone()]);
    assert_eq!(submit(&["note.txt"]).await.success(), "Plain");
    let said = submit(&["--text", "Pay", "--attach", "invoice.pdf", "--id", "p"]).await.success();
    assert!(said.starts_with("Pay\n") && said.contains(INVOICE_LINE), "{said}");
    let other = submit(&["--text", "Pay", "--attach", "scan.png", "--id", "p"]).await;
    assert_contains(&other.failure(1), "id_conflict");
    let stored = project.cli(&["hide", "put", "m.eml", "--id", "m"]).await.success();
    assert_contains(&submit(&["--hide-id", &stored]).await.success(), "Grüße");
}

#[tokio::test]
async fn a_webhooks_body_is_a_file_with_or_without_a_text() {
    let project = project_on("openai").await;
    let queue = project.queue_name("tickets");
    project.webhook(json!([
        {"queue": queue, "event_type": "plain"},
        {"queue": queue, "event_type": "titled", "item": {"text": "From {{ delivery_id }}"}},
    ]));
    let daemon = project.serve().await;
    let message = mail("March", &[]);

    for (event, id, content_type, body, start, part) in [
        ("plain", "1", "message/rfc822", &message, "--- FILE 1", "Grüße"),
        ("titled", "2", "application/pdf", &*INVOICE, "From 2\n", INVOICE_LINE),
    ] {
        let request = daemon.api.webhook(event, id, body).header("content-type", content_type);
        let accepted = Response::to(request).await.expect(202).json();
        let run = daemon.api.wait_for_run(text(&accepted["routes"][0]["id"]), "completed").await;
        assert!(text(&run["output"]).starts_with(start), "{run}");
        assert_contains(text(&run["output"]), part);
    }
}

#[tokio::test]
async fn a_stated_type_counts_on_a_plain_webhook_and_for_a_hide_that_is_stored_again() {
    let project = project_on("openai").await;
    project.webhook(json!([{"queue": project.queue_name("tickets")}]));
    let daemon = project.serve().await;
    let latin = "text/plain; charset=windows-1252";

    let request = daemon.api.webhook("any", "1", b"M\xfcller").header("content-type", latin);
    let accepted = Response::to(request).await.expect(202).json();
    for stated in ["application/octet-stream", latin, "application/octet-stream"] {
        let request = daemon.api.request(reqwest::Method::PUT, "/v1/hides/names");
        let stored =
            Response::to(request.header("content-type", stated).body(&b"M\xfcller"[..])).await;
        assert!(stored.status < 300, "{}", stored.text());
    }
    project.submit(&daemon, &json!({"id": "t-1", "hide_id": "names"})).await;

    for id in [text(&accepted["routes"][0]["id"]), "t-1"] {
        assert_contains(text(&daemon.api.wait_for_run(id, "completed").await["output"]), "Müller");
    }
}

#[tokio::test]
async fn a_raw_message_is_a_file_under_an_item_block() {
    let project = echoing(Project::on_rabbitmq().await, "openai");
    project.curing("triage", "tickets", "replies", "item: {}");
    let _daemon = project.serve().await;
    let as_mail =
        Message::new(mail("March", &[])).with(|it| it.with_content_type("message/rfc822".into()));

    for (message, part) in [
        (Message::new(PNG.clone()), "FILE 1: body (image/png)"),
        (Message::new(INVOICE.clone()), INVOICE_LINE),
        (as_mail, "Grüße"),
    ] {
        project.tickets().publish(&message).await;
        assert_contains(&project.replies().take().await.answer(), part);
    }
}
