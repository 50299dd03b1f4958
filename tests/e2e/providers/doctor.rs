//! `doctor` fails where an agent's first item would.

use super::*;

/// The exit status, and the finding for `triage`.
async fn examine(project: &Project) -> (Option<i32>, Value) {
    let examined = project.cli(&["doctor", "--json"]).await;
    let lines = examined.stdout.lines();
    let mut findings = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    (examined.code, findings.find(|one| one["subject"] == "agent triage on default").unwrap())
}

#[tokio::test]
async fn it_sends_each_turns_tools_effort_and_schema_and_runs_no_call() {
    let project = on_model("responses", "gpt-6.3-astra").await;
    let keys = format!("skills: [crm]\nreasoning_effort: high\n{CLOSED_SCHEMA}");
    let prompts = "You help {{name}}.\n---\nrequire_tool: [lookup]\nLook.\n---\ntools: []\nFile.";
    project.agent("triage", &keys, prompts);

    let (code, finding) = examine(&project).await;

    assert_eq!((code, finding.get("warning")), (Some(0), None), "{finding}");
    let [_probe, first, last] = &project.model.taken()[..] else { panic!("not three requests") };
    assert_eq!(first["tools"].as_array().unwrap().len(), 3);
    assert_eq!([&first["tool_choice"], &first["reasoning"]["effort"]], ["required", "high"]);
    assert_eq!(last["text"]["format"]["schema"]["required"], json!(["folder"]));
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn it_tells_what_the_model_would_refuse_or_lose() {
    for (kind, model, keys, expected_code, detail) in [
        ("openai", "gpt-6.3-astra", "", 1, "use `kind: responses`"),
        ("openai", "gpt-6-luna", "", 0, "at the cost of its reasoning"),
        ("responses", "gpt-6-luna", "reasoning_effort: hihg", 1, "does not support 'hihg'"),
        ("anthropic", "claude-opus-5-6", "thinking: false", 0, "thinks in spite of"),
    ] {
        let project = on_model(kind, model).await;
        project.agent("triage", &format!("skills: [crm]\n{keys}"), "You sort tickets.");

        let (code, finding) = examine(&project).await;

        assert_eq!(code, Some(expected_code), "{finding}");
        assert_eq!(finding["warning"] == true, expected_code == 0);
        assert_contains(text(&finding["detail"]), detail);
    }
}
