//! Our requests and the fakes' replies, against the types in the makers' own Python SDKs.

use tokio::process::Command;

use super::*;

#[tokio::test]
async fn requests_and_replies_have_the_makers_types() {
    let project = with_one_attempt().await;
    project.model.play(look_up_once);
    let keys = format!("skills: [crm]\nreasoning_effort: low\nthinking: true\n{CLOSED_SCHEMA}");
    let prompts = "You sort tickets.\n---\nrequire_tool: [lookup]\nLook.\n---\ntools: []\nFile.";
    project.agent("triage", &keys, prompts);
    std::fs::write(project.path("a.pdf"), &*documents::INVOICE).unwrap();
    std::fs::write(project.path("b.png"), &*documents::PNG).unwrap();
    for (kind, model) in TODAYS {
        for stream in [false, true] {
            let provider =
                json!({"kind": kind, "model": model, "stream": stream, "base_url": "$MODEL"});
            project.set("providers.default", provider);
            assert_completed_at_no_attempt(&project.run_once("Help").await);
        }
        project.set("providers.default.media", json!(["image", "pdf"]));
        let with_files = ["run", "triage", "a.pdf", "--attach", "b.png"];
        project.tools.reply_with(|_| Reply::bytes(documents::JPEG.clone()));
        project.cli(&with_files).await.success();
        project.tools.reply_with(|_| Reply::new(200, "lookup done"));
    }
    let mut exchanges: Vec<Exchange> = project.model.exchanges();
    exchanges.retain(|exchange| exchange.status == 200);
    assert_eq!(exchanges.len(), 27);
    // Shows that the check sees into a body.
    let mut wrong = exchanges[0].clone();
    wrong.request["tools"][0]["function"]["nmae"] = "lookup".into();
    exchanges.push(wrong);
    let lines: String = exchanges.iter().map(|one| format!("{}\n", json!(one))).collect();
    std::fs::write(project.path("exchanges.jsonl"), lines).unwrap();

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/sdk-types");
    let checked = Command::new(script).arg(project.path("exchanges.jsonl")).output().await.unwrap();

    assert_eq!(
        String::from_utf8_lossy(&checked.stdout),
        "line 28: request.tools[0].function.nmae is unknown\n",
        "{}",
        String::from_utf8_lossy(&checked.stderr)
    );
}
