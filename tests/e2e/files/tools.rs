//! Files that tools return, and those that a harness is given.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::mcp::{define, scripted};

fn call_once(project: &Project, tool: &'static str) {
    project.model.play(move |seen| match seen.results.first() {
        Some(result) => Move::Say((*result).into()),
        None => Move::Call(tool, json!({})),
    });
}

#[tokio::test]
async fn an_http_tools_image_reaches_the_model_on_each_protocol() {
    for kind in ["openai", "responses", "anthropic"] {
        let project = project_on(kind).await;
        project.tools.reply_with(|_| Reply::bytes(PNG.clone()));
        call_once(&project, "lookup");

        let run = project.run_once("Look").await;

        assert_contains(text(&run["output"]), "--- FILE 1: lookup (image/png) ---");
        assert!(last_files(&project) == [PNG.clone()], "{kind}");
    }
}

#[tokio::test]
async fn a_commands_pdf_is_shown_or_converted_and_is_its_output_file() {
    for (kind, is_native) in [("anthropic", true), ("openai", false)] {
        let project = project_on(kind).await;
        write_file(&project, "a.pdf", &INVOICE);
        let command = json!({"program": "/bin/cat", "args": [project.path("a.pdf")]});
        project.only_tool("fetch", &format!("output_file: got.pdf\ncommand: {command}"));
        call_once(&project, "fetch");

        let run = project.run_once("Look").await;

        assert_eq!(last_files(&project) == [INVOICE.clone()], is_native);
        assert_eq!(text(&run["output"]).contains(INVOICE_LINE), !is_native);
        assert!(std::fs::read(project.path("state/work/got.pdf")).unwrap() == *INVOICE);
    }
}

#[tokio::test]
async fn an_mcp_tools_image_and_resource_reach_the_model() {
    let project = project_on("anthropic").await;
    define(&project, json!({"url": "$TOOLS/mcp"}), &["act"]);
    project.tools.reply_with(|request| {
        scripted::serve(request, |id, _| {
            let pdf = json!({"uri": "file:///a.pdf", "blob": BASE64_STANDARD.encode(&*INVOICE)});
            let content = json!([
                {"type": "text", "text": "Taken."},
                {"type": "image", "mimeType": "image/jpeg", "data": BASE64_STANDARD.encode(&*JPEG)},
                {"type": "resource", "resource": pdf},
            ]);
            Reply::json(&json!({"jsonrpc": "2.0", "id": id, "result": {"content": content}}))
        })
    });
    call_once(&project, "act");

    let run = project.run_once("Look").await;

    assert!(text(&run["output"]).starts_with("Taken.\n"), "{run}");
    assert!(last_files(&project) == [JPEG.clone(), INVOICE.clone()]);
}

#[tokio::test]
async fn a_tools_file_that_the_model_cannot_see_ends_no_run() {
    for (key, value, cause) in
        [("media", json!([]), "takes no image"), ("model", json!("blind"), "refused it")]
    {
        let project = project_on("openai").await;
        project.set(&format!("providers.default.{key}"), value);
        project.tools.reply_with(|_| Reply::bytes(PNG.clone()));
        call_once(&project, "refund");

        let run = project.run_once("Look").await;

        assert_contains(text(&run["output"]), "This file could not be read");
        assert_contains(text(&run["output"]), cause);
        assert_eq!(project.tools.count(), 1);
    }
}

#[tokio::test]
async fn a_harness_finds_the_files_in_its_folder_whatever_their_names() {
    let plan = "cat files/*.png >\"$notes.png\"; ls files >\"$notes.files\"; answer Seen";
    let (project, stand_ins) = Project::on_runner("claude", "tools: [read]", plan).await;
    let message =
        mail("March", &[("../../../escape", "image/png", &PNG), ("a.docx", DOCX, OFFICE_FILE)]);
    let daemon = project.serve().await;

    let run =
        project.run_until(&daemon, &with_files("t-1", &[("m.eml", &message)]), "completed").await;

    assert_eq!(reading(&run), ["m.eml text", "../../../escape native", "a.docx path"]);
    assert!(std::fs::read(stand_ins.path("claude.1.png")).unwrap() == *PNG);
    let prompt = stand_ins.given("claude", 1, "prompt");
    let listed = stand_ins.given("claude", 1, "files");
    assert_eq!(listed.lines().count(), 3);
    for name in listed.lines() {
        assert_contains(&prompt, &format!("\n- files/{name} is "));
    }
    assert_contains(&prompt, "Viele Grüße");
}
