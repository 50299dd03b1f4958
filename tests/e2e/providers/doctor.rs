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

#[tokio::test]
async fn it_fails_where_a_run_would_die_and_warns_where_one_would_recover() {
    fn fine() -> Reply {
        response("completed", json!([phased("commentary", "Well."), phased("final_answer", "OK")]))
    }
    fn too_long() -> Reply {
        error(400, json!({"code": "context_length_exceeded"}))
    }
    fn cut() -> Reply {
        response("incomplete", json!([]))
    }
    type Script = fn(u64, &Value) -> Reply;
    let cases: [(&str, Script, i32, &str); 8] = [
        ("", |_, _| too_long(), 1, "too long even without an item"),
        ("", |limit, _| if limit > 1000 { too_long() } else { fine() }, 0, "fewer tokens"),
        ("", |_, _| error(400, json!({"code": "invalid_prompt"})), 1, "refused its prompt"),
        ("max_output_tokens: 50", |_, _| cut(), 1, "raise max_output_tokens"),
        ("max_output_tokens: 50", |limit, _| if limit < 100 { cut() } else { fine() }, 0, "again"),
        (CLOSED_SCHEMA, |_, body| if body["text"].is_null() { fine() } else { cut() }, 0, "again"),
        ("thinking: false", |_, _| fine(), 0, "its requests are taken"),
        (
            "reasoning_effort: xhigh",
            |_, body| match body.get("reasoning") {
                Some(_) => Reply::new(400, "This model does not support effort level 'xhigh'."),
                None => fine(),
            },
            0,
            "`reasoning_effort` is left out",
        ),
    ];
    for (keys, script, expected_code, detail) in cases {
        let project = on_model("responses", "m").await;
        project.agent("triage", keys, "You sort tickets.");
        project.model.server.reply_with(move |request| {
            let body = request.json();
            let limit = body["max_output_tokens"].as_u64().unwrap();
            if body["instructions"].is_null() { fine() } else { script(limit, &body) }
        });

        let (code, finding) = examine(&project).await;

        assert_eq!(code, Some(expected_code), "{finding}");
        assert_contains(text(&finding["detail"]), detail);
    }
}
