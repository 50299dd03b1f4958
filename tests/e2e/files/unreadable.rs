//! Files that cannot be read.

use super::*;

/// The PNG, with a header that claims 9,000 pixels of width.
fn too_wide() -> Vec<u8> {
    [&PNG[..16], &9000_u32.to_be_bytes(), &PNG[20..]].concat()
}

#[tokio::test]
async fn each_dies_naming_the_file_its_type_and_the_cure_or_is_skipped_aloud() {
    let cut_short = &INVOICE[..200];
    let in_mail = mail("March", &[("old.docx", DOCX, OFFICE_FILE)]);
    let unknown = format!(
        "old.docx ({DOCX}) cannot be read: nothing turns its type into text; add that type under `converters`"
    );
    let cases: [(&str, &str, &[u8], &str, &str); 8] = [
        ("openai", "m.eml", &in_mail, "hide_unreadable", &unknown),
        ("openai", "x", b"\xff\0\x01", "hide_unreadable", "x (application/octet-stream)"),
        (
            "openai",
            "s.pdf",
            &scanned_pdf(),
            "hide_unreadable",
            "as a scan has none; add `pdf` to its `media`",
        ),
        ("openai", "a.csv", b"Gr\xfc\xdfe", "hide_unreadable", "state its charset"),
        (
            "anthropic",
            "e.pdf",
            &encrypted_pdf(),
            "hide_unreadable",
            "e.pdf (application/pdf) cannot be read: it is encrypted; send it without",
        ),
        ("anthropic", "cut.pdf", cut_short, "hide_unreadable", "it is damaged"),
        ("anthropic", "p.png", b"Not found", "hide_unreadable", "it is damaged"),
        ("anthropic", "w.png", &too_wide(), "too_large", "8000 pixels a side"),
    ];
    for kind in ["openai", "anthropic"] {
        let project = project_on(kind).await;
        let daemon = project.serve().await;
        let own = || cases.iter().filter(|case| case.0 == kind);
        for (_, name, bytes, reason, part) in own() {
            let run = project.run_until(&daemon, &with_files(name, &[(name, bytes)]), "dead").await;
            assert_eq!(run["reason"], *reason, "{run}");
            assert_contains(text(&run["detail"]), part);
            assert_contains(text(&run["detail"]), "on_unreadable_file: skip");
        }
        assert_eq!(project.model.server.count(), 0);

        project.curing("triage", "tickets", "replies", "on_unreadable_file: skip");
        daemon.api.post("/v1/reload", "").await.expect(200);
        let redrive = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
        daemon.api.post_json(&redrive, &json!({})).await.expect(200);

        for (_, name, ..) in own() {
            let run = daemon.api.wait_for_run(name, "completed").await;
            assert_contains(text(&run["output"]), "(This file could not be read");
            assert!(reading(&run).pop().unwrap().ends_with(" skipped"), "{run}");
        }
        assert_eq!(daemon.logged("file skipped").len(), own().count());
    }
}

#[tokio::test]
async fn a_missing_file_or_converter_is_named() {
    let mut project = project_on("openai").await;
    project.search_path = None;
    let daemon = project.serve().await;

    let missing = json!({"id": "t-1", "hide": {"files": [{"name": "a.pdf", "hide_id": "h"}]}});
    let run = project.run_until(&daemon, &missing, "dead").await;
    assert_eq!(run["reason"], "hide_unresolved");
    assert_contains(text(&run["detail"]), "no hide h, which is the file a.pdf");

    let run = project.run_until(&daemon, &with_files("t-2", &[("a.pdf", &INVOICE)]), "dead").await;
    assert_contains(text(&run["detail"]), "install it (poppler-utils)");
}

#[tokio::test]
async fn a_model_that_turns_out_to_have_no_eyes_gets_text_or_the_item_says_so() {
    let project = project_on("openai").await;
    project.set("providers.default.model", "blind");
    write_file(&project, "scan.png", &PNG);

    let said = project.cli(&["run", "triage", "scan.png"]).await.failure(1);

    assert_contains(
        &said,
        "hide_unreadable: the file scan.png (image/png) cannot be read: the provider default refused it",
    );
    assert_contains(&said, "it said: image input is not supported");

    project.set("converters", json!({"image/*": shell("echo Read by OCR")}));
    assert_contains(&project.cli(&["run", "triage", "scan.png"]).await.success(), "Read by OCR");
}
