//! `runs export`.

use super::*;

pub async fn export(project: &Project, run: &Value) -> String {
    let exported = project.cli(&["runs", "export", text(&run["run_id"])]).await.success();
    std::fs::write(project.path("incident.test.yaml"), &exported).unwrap();
    exported
}

/// Without the calls' ids, which may be made from the run's.
pub fn contents(chats: &[Chat]) -> Vec<Value> {
    let messages = chats.iter().flat_map(|chat| chat.0["messages"].as_array().unwrap());
    messages.map(|message| message["content"].clone()).collect()
}

#[tokio::test]
async fn an_exported_run_is_a_case_that_sends_the_model_the_same() {
    let project = Project::obedient().await;
    project.agent("triage", "skills: [crm]", "You serve {{org}} at {{now}}.");
    let skill = project.read("crm.skill.yaml");
    project.write(
        "crm.skill.yaml",
        &skill.replace("effect: once", "effect: once\n    approval: true"),
    );
    project.tools.reply_with(|request| match request.tool() {
        "lookup" => Reply::new(200, "{\"error\": \"none\"}\n  # two: lines\n"),
        _ => Reply::new(400, "declined"),
    });
    let daemon = project.serve_for_cli().await;
    let mut ticket = item(
        "t-1",
        &steps(json!([["lookup", {}], ["refund", {}], {"team": "bugs", "why": "It broke."}])),
    );
    ticket["payload"] = json!({"org": "No"});
    let parked = project.run_until(&daemon, &ticket, "parked").await;
    let call = json!({"call_id": parked["pending_calls"][0]["call_id"]});
    daemon.api.post_json(&run_path(&parked, "/approve"), &call).await.expect(200);
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    let recorded = project.model.chats();

    let exported = export(&project, &run).await;

    assert_contains(&exported, r#"- answer.team == "bugs""#);
    assert_lacks(&exported, "answer.why");
    assert_eq!(project.failures(&[]).await, [""]);
    assert_eq!(contents(&project.model.chats()[recorded.len()..]), contents(&recorded));
}

#[tokio::test]
async fn an_incident_fails_until_it_is_fixed() {
    let project = Project::embedded().await;
    project
        .model
        .reply_with(|chat| answer(if system(chat).contains("Always") { "Yes." } else { "" }));
    let daemon = project.serve_for_cli().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;

    assert_contains(&export(&project, &run).await, "# It died of empty_final_response");

    assert_contains(&project.failures(&[]).await[0], r#"status is "dead""#);
    project.agent("triage", "", "Always answer.");
    assert_eq!(project.failures(&[]).await, [""]);
}
