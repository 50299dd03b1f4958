//! Bad configuration names the file, the line and the key, and exits 2.

use crate::support::*;

const SETTINGS: &str = r#"api: {listen: "127.0.0.1:0"}
providers:
  default:
    kind: openai
    base_url: $MODEL
    model: fake
"#;

/// Checks that `validate` and `serve` both refuse `text`, naming `line` and each of `words`.
async fn expect_refusal(file: &str, text: &str, line: usize, words: &[&str]) {
    let project = Project::embedded().await;
    project.write(file, text);
    for verb in ["validate", "serve"] {
        let error = project.cli(&[verb]).await.failure(2);
        assert_contains(&error, &format!("{file}:{line}:"));
        for word in words {
            assert_contains(&error, word);
        }
    }
}

#[tokio::test]
async fn an_unknown_setting_is_shown_with_the_nearest_valid_one() {
    let text = format!("{SETTINGS}drain_timout: 5s\n");
    expect_refusal("currier.yaml", &text, 7, &["drain_timout", "drain_timeout"]).await;
}

#[tokio::test]
async fn a_bad_value_is_refused() {
    for (setting, key) in [
        ("drain_timeout: soon", "drain_timeout"),
        ("queues: {$PROJECT-tickets: {concurrency: many}}", "concurrency"),
        ("queues: {$PROJECT-tickets: {concurrency: 0}}", "concurrency"),
    ] {
        expect_refusal("currier.yaml", &format!("{SETTINGS}{setting}\n"), 7, &[key]).await;
    }
}

#[tokio::test]
async fn a_repeated_key_is_refused() {
    let text = format!("{SETTINGS}    model: other\n");
    expect_refusal("currier.yaml", &text, 7, &["model"]).await;
}

#[tokio::test]
async fn lines_in_front_matter_count_from_the_top_of_the_file() {
    let text = "---\nname: triage\ntool_rounds: many\n---\nYou sort.\n";
    expect_refusal("triage.agent.md", text, 3, &["tool_rounds"]).await;
}

#[tokio::test]
async fn a_broken_template_is_refused() {
    let text = "---\nname: triage\n---\nYou sort.\n---\nFirst line.\nFor {{ a b }}.\n";
    expect_refusal("triage.agent.md", text, 7, &[]).await;
}

#[tokio::test]
async fn a_fence_that_is_left_open_above_a_turn_is_refused() {
    let text = "---\nname: triage\n---\nYou sort.\n```json\n---\ntools: []\nGo.\n";
    expect_refusal("triage.agent.md", text, 5, &["never closed", "line 6"]).await;
}

#[tokio::test]
async fn a_name_that_nothing_defines_is_refused() {
    let curing = "name: triage\nqueue: tickets\nagent: triag\n";
    expect_refusal("triage.curing.yaml", curing, 3, &["agent", "triag"]).await;
    let agent = "---\nname: triage\nskills: [cmr]\n---\nYou sort.\n";
    expect_refusal("triage.agent.md", agent, 3, &["skill", "cmr"]).await;
}

#[tokio::test]
async fn a_tool_whose_host_depends_on_an_argument_is_refused() {
    for url in ["http://{{host}}/find", "$TOOLS{{path}}", "{{url}}"] {
        let text = format!(
            "name: crm\ntools:\n  - name: find\n    description: Find.\n    http:\n      url: \"{url}\"\n"
        );
        expect_refusal("crm.skill.yaml", &text, 6, &["url"]).await;
    }
}

#[tokio::test]
async fn listening_beyond_loopback_needs_a_token() {
    let project = Project::embedded().await;
    project.set("api.listen", "0.0.0.0:0");

    assert_contains(&project.cli(&["validate"]).await.failure(2), "token");
}

#[tokio::test]
async fn a_missing_secret_warns_in_validate_and_stops_serve() {
    let project = Project::embedded().await;
    project.set("providers.default.api_key", "{{env:MODEL_KEY}}");

    let validated = project.cli(&["validate"]).await;
    let served = project.cli(&["serve"]).await;

    assert_contains(&validated.stderr, "MODEL_KEY");
    validated.success();
    assert_contains(&served.failure(2), "MODEL_KEY");
}

#[tokio::test]
async fn the_file_is_found_by_flag_or_variable_and_paths_start_at_it() {
    let project = Project::embedded().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let file = project.path("currier.yaml");
    let run = || {
        let mut command = project.command(&["run", "triage", "--text", "Help"]);
        command.current_dir(&elsewhere);
        command
    };

    let by_flag = finish(run().arg("--config").arg(&file), b"").await;
    let by_variable = finish(run().env("CURRIER_CONFIG", &file), b"").await;
    let missing = finish(run().args(["--config", "absent.yaml"]), b"").await;

    assert_eq!(by_flag.success(), "Re: Help");
    assert_eq!(by_variable.success(), "Re: Help");
    assert_contains(&missing.failure(2), "absent.yaml");
}

#[tokio::test]
async fn files_saved_on_windows_load_the_same() {
    let project = Project::embedded().await;
    project.write("currier.yaml", SETTINGS);
    let body = "You sort.\nCarefully.\n---\ntools: [lookup]\nRead it.\nAll of it.";
    project.agent("triage", "skills: [crm]", body);
    let run = ["run", "triage", "--text", "Help"];
    project.cli(&run).await.success();

    for file in ["currier.yaml", "triage.agent.md", "triage.curing.yaml", "crm.skill.yaml"] {
        let text = project.read(file).replace('\n', "\r\n");
        project.write(file, &format!("\u{feff}{text}"));
    }
    project.cli(&run).await.success();

    let chats = project.model.chats();
    assert_eq!(chats[1], chats[0]);
}
