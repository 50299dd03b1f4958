//! Files in a trial, with the real `pdftotext`.

use super::export::{contents, export};
use super::rerunning::assert_reruns_the_same;
use super::*;
use crate::support::documents::*;

/// Its model calls `lookup`, and then answers with the newest text that it is shown.
async fn looking_up() -> Project {
    let project = Project::embedded().await.with_poppler();
    project.model.play(|seen| match seen.results.first() {
        Some(_) => Move::Say(seen.newest.into()),
        None => Move::Call("lookup", json!({})),
    });
    project
}

#[tokio::test]
async fn a_case_takes_a_pdf_and_images_and_a_changed_image_is_a_miss() {
    let project = looking_up().await;
    let write = |name, bytes: &[u8]| std::fs::write(project.path(name), bytes).unwrap();
    write("a.pdf", &INVOICE);
    write("b.png", &PNG);
    write("c.jpg", &JPEG);
    let tools = json!({"lookup": {"result": "A scan.", "attach": "c.jpg"}});
    project.cases(json!([{"name": "a", "file": "a.pdf", "attach": ["b.png"], "tools": tools}]));

    assert_eq!(project.failures(&["--record"]).await, [""]);

    let last = project.model.taken().pop().unwrap();
    assert!(files_in(&last) == [PNG.clone(), JPEG.clone()]);
    assert_contains(&last.to_string(), "FILE 1: a.pdf (application/pdf)");
    assert_contains(&last.to_string(), INVOICE_LINE);
    assert_eq!(project.failures(&["--offline"]).await, [""]);
    write("b.png", &[&PNG[..], b"\0"].concat());
    assert_contains(
        &project.failures(&["--offline"]).await[0],
        "the file b.png (image/png) differs",
    );
}

#[tokio::test]
async fn a_servers_refusal_of_a_file_is_played_too() {
    let project = Project::embedded().await.with_poppler();
    project.model.play(|seen| Move::Say(seen.newest.into()));
    project.set("providers.default.model", "blind");
    project.set("converters", json!({"image/png": {"program": "/bin/echo", "args": ["Read."]}}));
    std::fs::write(project.path("a.png"), &*PNG).unwrap();
    project.cases(json!([{"name": "a", "file": "a.png", "expect": "'Read.' in text"}]));

    for option in ["--record", "--offline"] {
        assert_eq!(project.failures(&[option]).await, [""], "{option}");
    }
    assert_eq!(project.model.refusals().len(), 1);
}

#[tokio::test]
async fn a_runs_files_are_carried_into_a_comparison_and_an_export() {
    let project = looking_up().await;
    project.tools.reply_with(|_| Reply::bytes(JPEG.clone()));
    let daemon = project.serve_for_cli().await;
    std::fs::write(project.path("m"), mail("Bill", &[("a.pdf", "application/pdf", &INVOICE)]))
        .unwrap();
    project
        .cli(&["hide", "put", "m", "--id", "m", "--media-type", "message/rfc822"])
        .await
        .success();
    let mut runs = Vec::new();
    for item in [
        with_files("named", &[("a.pdf", &INVOICE), ("b.png", &PNG)]),
        json!({"id": "typed", "hide_id": "m"}),
    ] {
        let asked = project.model.chats().len();
        let run = project.run_until(&daemon, &item, "completed").await;
        runs.push((run, contents(&project.model.chats()[asked..])));
    }

    assert_reruns_the_same(&project, 2).await;

    for (run, recorded) in runs {
        assert_contains(&json!(recorded).to_string(), INVOICE_LINE);
        export(&project, &run).await;
        let asked = project.model.chats().len();
        assert_eq!(project.failures(&[]).await, [""]);
        assert!(contents(&project.model.chats()[asked..]) == recorded);
    }
}
