//! Definition files, and the templates in them.

use super::*;

/// Each line is nine of the one before.
fn alias_bomb() -> String {
    let line =
        |level| format!("  a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    format!("vars:\n  a0: &a0 x\n{}", (1..30).map(line).collect::<String>())
}

#[tokio::test]
async fn a_reload_refuses_a_file_that_is_or_would_become_too_large() {
    let project = Project::embedded().await;
    let daemon = serve_capped(&project).await;
    let expect_refusal = async |cause| {
        let refusal = daemon.api.post("/v1/reload", "").await.text();
        assert_contains(&refusal, "huge.agent.md");
        assert_contains(&refusal, cause);
    };

    std::fs::File::create(project.path("huge.agent.md")).unwrap().set_len(64 << 30).unwrap();
    expect_refusal("limits.definition_bytes").await;

    let long_text = format!("vars: {{a: &a {}, b: [{}]}}", "x".repeat(MIB / 2), "*a,".repeat(9999));
    for (keys, cause) in [
        (alias_bomb(), "aliases"),
        (long_text, "aliases"),
        (format!("vars: {{a: {}}}", nested(MIB / 4)), "recursion limit"),
    ] {
        project.agent("huge", &keys, "You are huge.");
        expect_refusal(cause).await;
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn a_template_that_outside_data_sends_on_and_on_fails_its_own_item() {
    let project = Project::embedded().await;
    let loops = "{% for a in list %}{% for b in list %}{% for c in list %}{{ word }}";
    let body = loops.to_owned() + &"{% endfor %}".repeat(3) + "{{ word * times }}";
    project.agent("triage", "vars: {list: [], word: x, times: 1}", &body);
    let daemon = serve_capped(&project).await;

    for (id, payload) in [
        ("time", json!({"list": vec![0; 10_000], "word": ""})),
        ("output", json!({"list": vec![0; 10_000], "word": "x".repeat(MIB)})),
        ("one-value", json!({"times": 99_000_000})),
    ] {
        let item = json!({"id": id, "hide": {"text": "Help"}, "payload": payload});
        let run = project.run_until(&daemon, &item, "dead").await;
        assert_eq!(run["reason"], "template_error");
        assert_contains(text(&run["detail"]), "too many steps or too much text");
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn a_huge_secret_file_is_refused_unread() {
    let project = Project::embedded().await;
    std::fs::File::create(project.path("key")).unwrap().set_len(4 << 30).unwrap();
    project.set("providers.default.api_key", "{{file:key}}");

    assert_contains(&project.cli(&["serve"]).await.failure(2), "is over 16 MiB");
}
