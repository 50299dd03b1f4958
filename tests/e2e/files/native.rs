//! What each provider is sent.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::*;

fn three_files(id: &str) -> Value {
    // The JPEG's name is wrong, and a server would refuse that type.
    let files = [("a.pdf", &INVOICE[..]), ("b.png", &PNG), ("c.png", &JPEG)];
    with_text(with_files(id, &files), "Book these.")
}

#[tokio::test]
async fn each_protocol_gets_what_its_media_lists_and_the_journal_gets_no_bytes() {
    let all = [INVOICE.clone(), PNG.clone(), JPEG.clone()];
    for (kind, media, sent) in [
        ("anthropic", None, &all[..]),
        ("responses", None, &all[..]),
        ("openai", None, &all[1..]),
        ("openai", Some(["image", "pdf"]), &all[..]),
    ] {
        let project = project_on(kind).await;
        project.set("providers.default.media", json!(media));
        project.set("log.level", "debug");
        let daemon = project.serve().await;

        let run = project.run_until(&daemon, &three_files("t-1"), "completed").await;

        assert!(last_files(&project) == sent, "{kind}");
        let output = text(&run["output"]);
        assert!(output.starts_with("Book these.\n\n--- FILE 1: a.pdf (application/pdf) ---\n"));
        assert_eq!(output.contains(INVOICE_LINE), sent.len() == 2, "{output}");
        assert_contains(output, "--- FILE 3: c.png (image/jpeg) ---");
        let context = daemon.api.get(&run_path(&run, "/context")).await.expect(200).text();
        assert_contains(
            &context,
            &format!("(the hide {}, in base64)", text(&run["files"][1]["hide_id"])),
        );
        let shown = json!([daemon.api.events(&run).await, daemon.log(), context]).to_string();
        for start in all.iter().map(|bytes| BASE64_STANDARD.encode(&bytes[..9])) {
            assert_lacks(&shown, &start);
        }
        assert_lacks(&shown, "%PDF");
    }
}

#[tokio::test]
async fn a_pdf_past_the_window_or_the_pages_of_a_request_goes_as_text() {
    let project = project_on("anthropic").await;
    project.set("providers.default.context_window", 1_000_000);
    project.agent("narrow", "context_window: 16000", "You read.");
    let lines: Vec<_> = (1..=101).map(|page| format!("Page {page}")).collect();
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();

    for (agent, bytes, read_as) in [
        ("triage", pdf(&lines[..100]), "native"),
        ("triage", pdf(&lines), "text"),
        ("narrow", pdf(&lines[..2]), "native"),
        ("narrow", pdf(&lines[..3]), "text"),
        ("narrow", compressed_pdf(2), "native"),
    ] {
        write_file(&project, "a.pdf", &bytes);
        let run = project.cli(&["run", agent, "a.pdf", "--json"]).await.json_lines().remove(0);
        assert_eq!(reading(&run), [format!("a.pdf {read_as}")], "{agent}");
    }
    write_file(&project, "a.pdf", &compressed_pdf(3));
    let said = project.cli(&["run", "narrow", "a.pdf"]).await.failure(1);
    assert_contains(
        &said,
        "too_large: the file a.pdf (application/pdf) cannot be read: the files need about 9000 tokens",
    );
}

#[tokio::test]
async fn a_fallback_gets_text_for_what_it_cannot_see_and_no_scan_at_all() {
    let project = project_on("anthropic").await;
    let spare = Model::start().await;
    spare.play(|seen| Move::Say(seen.newest.into()));
    project.set("providers.spare", json!({"base_url": spare.url(), "model": "two"}));
    project.set("providers.default.fallback", json!(["spare"]));
    project.model.play(|_| Move::Fail(Reply::new(503, "")));
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &three_files("t-1"), "completed").await;

    assert!(files_in(&spare.taken()[0]) == [PNG.clone(), JPEG.clone()]);
    assert_contains(text(&run["output"]), INVOICE_LINE);
    let context = daemon.api.get(&run_path(&run, "/context")).await.expect(200).text();
    assert_contains(&context, INVOICE_LINE);

    project
        .run_until(&daemon, &with_files("t-2", &[("scan.pdf", &scanned_pdf())]), "waiting")
        .await;
    project.model.play(|_| Move::Say("Seen.".into()));
    assert_eq!(daemon.api.wait_for_run("t-2", "completed").await["output"], "Seen.");
    assert!(last_files(&project) == [scanned_pdf()]);
    assert_eq!(spare.taken().len(), 1);
}

#[tokio::test]
async fn past_the_limit_in_flight_a_run_waits_and_its_time_stands_still() {
    let project = project_on("openai").await;
    project.set("limits.files_in_flight_bytes", "1MiB");
    let large = [&JPEG[..], &[0; 600_000]].concat();
    let held = project.model.server.hold(|_| true);
    let daemon = project.serve().await;
    project.submit(&daemon, &with_files("first", &[("a.jpg", &large)])).await;
    project.model.wait_for_calls(1).await;

    let second =
        project.run_until(&daemon, &with_files("second", &[("a.jpg", &large)]), "running").await;
    project.submit(&daemon, &item("text", "Help")).await;
    project.model.wait_for_calls(2).await;

    assert_eq!(count_of(&daemon, &second, "model_called").await, 0);
    held.release();
    daemon.api.wait_for_run("second", "completed").await;
    assert!(count_of(&daemon, &second, "stalled").await >= 1);
    assert!(last_files(&project) == [large]);
}
