//! `currier import-leather`, on projects in leather's formats.

mod fixtures;
mod tools;

use std::os::unix::fs::PermissionsExt as _;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = "agent_dir: agents
tool_dir: tools
state_dir: .state
model: fake
llm_endpoint: $MODEL
llm_api_key: {pass: model/key, env: UNSET}
completion_reserve: 512
default_toolsets: [basics]
log_format: json
api_addr: 127.0.0.1:0
scheduler_tick: 1s
notify:
  backends:
    - name: desk
      type: telegram
      api_url: $TOOLS
      chat_id: -100
      token:
        pass: desk/bot
";

const TANNERY: &str = r#"curing_dir: curings
webhooks:
  - {name: press, source: press, path: /hooks/press, secret: hush, max_body_bytes: 4096}
routes:
  - {name: facts, match: {source: press}, curing: facts, queue_pattern: "facts/{{hide_id}}"}
  - {name: style, match: {source: press, event_type: draft}, curing: style, queue_pattern: "style/{{hide_id}}"}
  - {name: by-hand, match: {source: cli}, curing: facts, queue: facts}
queues:
  facts: {concurrency: 2, max_depth: 0, poll_interval: 1s}
"#;

const SERVERS: &str = "servers:
  - name: local
    command: ../shell-mcp tools/shell-tools.json
    env:
      - {name: DESK_TOKEN, pass: desk/token}
";

/// A draft goes to `facts` and `style`, and `editor` joins their answers. All three have `tools`.
async fn newsroom(tools: Value) -> Project {
    let project = Project::embedded().await;
    std::fs::remove_file(project.path("currier.yaml")).unwrap();
    for folder in ["agents/spare", "curings", "tools", "bin"] {
        std::fs::create_dir_all(project.path(folder)).unwrap();
    }
    let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    let through_mcp =
        |name| json!({"name": name, "type": "mcp", "mcp": {"server": "local", "tool": name}});
    let skill = json!({"name": "desk", "tools": names.iter().map(through_mcp).collect::<Value>()});
    project.write("tools/desk.skill.yaml", &skill.to_string());
    project
        .write("tools/basics.toolset.yaml", &json!({"name": "basics", "tools": names}).to_string());
    project.write("tools/shell-tools.json", &format!("{:#}", json!({"tools": tools})));
    project.write("config.yaml", CONFIG);
    project.write("tannery.yaml", TANNERY);
    project.write("mcp-servers.yaml", SERVERS);
    let to_editor = "output:\n  queue: \"editor/{{correlation_id}}\"";
    for (name, keys) in [
        ("facts", to_editor),
        ("style", to_editor),
        ("editor", "collect_size: 2\noutput:\n  notify: desk\n  artifact: true"),
    ] {
        let agent = format!("---\nname: {name}\ntoolsets: []\n---\n{name}\n");
        project.write(&format!("agents/{name}.agent.md"), &agent);
        project.write(&format!("agents/spare/{name}.agent.md"), &agent);
        let curing = format!("name: {name}\nagent: {name}\nqueue_prefix: {name}\n{keys}\n");
        project.write(&format!("curings/{name}.curing.yaml"), &curing);
    }
    let lifecycle = "agent: editor\nschedule: \"0 0 1 1 *\"\noutput:\n  - type: artifact\n  - type: file\n    path: out/verdict.md\n";
    project.write("agents/editor.lifecycle.yaml", lifecycle);
    project.write(
        "bin/pass",
        "#!/bin/sh\necho \"$2\" >> \"$0.asked\"\necho \"secret-${2#*/}\"\necho more\n",
    );
    std::fs::set_permissions(project.path("bin/pass"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
    project
}

fn search_path(project: &Project) -> String {
    format!("{}:/usr/bin:/bin", project.path("bin").display())
}

async fn cli(project: &Project, arguments: &[&str]) -> Finished {
    let mut command = project.command(arguments);
    finish(command.env("PATH", search_path(project)).env("DESK_MODE", "live-edition"), b"").await
}

async fn import(project: &Project) -> String {
    cli(project, &["import-leather", "."]).await.success()
}

fn script(name: &str, script: &str) -> Value {
    json!({"name": name, "command": "bash", "args": ["-c", script]})
}

/// What the model is told when it makes these calls.
async fn results(project: &Project, made: &[(&str, Value)]) -> Vec<String> {
    project.model.script([calls(made), answer("Done.")]);
    project.write("input.txt", "A draft.");
    cli(project, &["run", "facts", "input.txt"]).await.success();
    project.model.last_chat().said_by("tool").into_iter().map(String::from).collect()
}

/// Every kind of event goes to `facts`, and a `draft` to `style` too.
async fn send_draft(daemon: &Daemon, event_type: &str) {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"hush");
    let path = format!("/hooks/press?event_type={event_type}");
    let request = daemon.api.request(Method::POST, &path);
    let signature = hex::encode(ring::hmac::sign(&key, b"A draft."));
    Response::to(request.header("X-Hub-Signature-256", signature).body("A draft."))
        .await
        .expect(202);
}

#[tokio::test]
async fn an_imported_project_fans_a_webhook_out_and_joins_the_answers() {
    let project = newsroom(json!([script("noop", "true")])).await;
    project.model.reply_with(|chat| answer(&format!("{} says yes", chat.said_by("system")[0])));
    project.tools.reply_with(|_| Reply::json(&json!({"ok": true})));

    let report = import(&project).await;
    assert_contains(&cli(&project, &["validate"]).await.success(), "ok: 3 agent(s)");

    for left_out in ["`scheduler_tick`", "`poll_interval`", "the route `by-hand`", "UTC"] {
        assert_contains(&report, left_out);
    }
    assert!(!project.path("bin/pass.asked").exists());

    let daemon = project.serve_with(&[("PATH", &search_path(&project))]).await;
    send_draft(&daemon, "draft").await;

    project.tools.wait_for_requests(1).await;
    assert_eq!(project.tools.requests()[0].uri.path(), "/botsecret-bot/sendMessage");
    let verdict = async || std::fs::read_to_string(project.path("out/verdict.md")).ok();
    assert_contains(&eventually("the file route", verdict).await, "editor says yes");
    let joined = project.model.last_chat();
    assert_contains(&joined.everything(), "facts says yes");
    assert_contains(&joined.everything(), "style says yes");
    assert_eq!((&joined.0["max_tokens"], &joined.0["temperature"]), (&json!(512), &json!(0.7)));
    assert_eq!(project.model.server.requests()[0].header("authorization"), "Bearer secret-key");
}

#[tokio::test]
async fn importing_again_is_safe_and_spares_edited_settings() {
    let project = newsroom(json!([script("noop", "true")])).await;
    let original = project.read("config.yaml");
    import(&project).await;
    let settings = project.read("currier.yaml");

    assert_lacks(&import(&project).await, "wrote");
    project.write("currier.yaml", "# mine");
    assert_contains(&cli(&project, &["import-leather", "."]).await.failure(2), "--force");
    assert_eq!(project.read("currier.yaml"), "# mine");
    cli(&project, &["import-leather", ".", "--force"]).await.success();

    assert_eq!((project.read("currier.yaml"), project.read("config.yaml")), (settings, original));
}

#[tokio::test]
async fn files_with_a_bom_crlf_and_blank_lines_give_the_same_result() {
    let project = newsroom(json!([script("say", "echo {{x}}")])).await;
    import(&project).await;
    let clean = (import(&project).await, results(&project, &[("say", json!({"x": "hi"}))]).await);
    let chat = project.model.last_chat();

    for entry in walkdir::WalkDir::new(project.path("")).into_iter().flatten() {
        let name = entry.file_name().to_string_lossy();
        let is_ours = ["currier.yaml", "local.commands.yaml"].contains(&&*name);
        if !is_ours && [".yaml", ".json", ".md"].iter().any(|ending| name.ends_with(ending)) {
            let text = std::fs::read_to_string(entry.path()).unwrap().replace('\n', "\r\n\r\n");
            std::fs::write(entry.path(), format!("\u{feff}\r\n{text}")).unwrap();
        }
    }

    assert_eq!(
        (import(&project).await, results(&project, &[("say", json!({"x": "hi"}))]).await),
        clean
    );
    assert_eq!(project.model.last_chat(), chat);
}

#[tokio::test]
async fn a_project_needs_no_tannery_no_model_and_nothing_installed() {
    let project = newsroom(json!([script("noop", "true")])).await;
    std::fs::remove_file(project.path("tannery.yaml")).unwrap();
    std::fs::rename(project.path("mcp-servers.yaml"), project.path("helpers.yaml")).unwrap();
    let servers = format!(
        "{SERVERS}  - {{name: wiki, command: wiki-mcp, env: [{{name: KEY, pass: wiki/key}}]}}\n"
    );
    project.write("helpers.yaml", &servers);
    project.write("config.yaml", &CONFIG.replace("model: fake", "mcp_servers_file: helpers.yaml"));

    let imported = project.cli(&["import-leather", "."]).await;

    for absent in ["LEATHER_MODEL", "no program bash", "no program wiki-mcp", "wiki/key"] {
        assert_contains(&imported.stderr, absent);
    }
    assert_lacks(&imported.stderr, "shell-mcp");
    assert_contains(&imported.success(), "no model is set");
}

#[tokio::test]
async fn a_rate_limit_that_is_left_out_names_the_key_that_replaces_it() {
    let project = newsroom(json!([script("noop", "true")])).await;
    project
        .write("config.yaml", &format!("{CONFIG}\ntools: {{rate_limits: {{a.example: 1/s}}}}\n"));

    assert_contains(&import(&project).await, "set `requests_per_minute`");
}

#[tokio::test]
async fn two_skills_may_offer_one_tool_only_on_the_same_terms() {
    let project = newsroom(json!([script("noop", "true")])).await;
    let skill = "name: other\ntools:\n  - name: noop\n    mcp: {server: local}\n";
    project.write("tools/other.skill.yaml", skill);
    import(&project).await;

    project.write("tools/other.skill.yaml", &format!("{skill}    effect: read_only\n"));

    assert_contains(&cli(&project, &["validate"]).await.failure(2), "is also defined");
}

#[tokio::test]
async fn a_curing_may_ask_for_its_artifact_alone() {
    let project = newsroom(json!([])).await;
    let curing = "name: facts\nagent: facts\nqueue_prefix: facts\noutput:\n  artifact: true\n";
    project.write("curings/facts.curing.yaml", curing);

    assert_contains(&import(&project).await, "queue:facts -> agent facts\n");
}

#[tokio::test]
async fn a_fault_names_its_file_and_line_and_nothing_is_written() {
    let project = newsroom(json!([])).await;
    let refusal = async |folder| cli(&project, &["import-leather", folder]).await.failure(2);

    assert_contains(&refusal("bin").await, "is no leather project");
    project.write("tools/shell-tools.json", "{\"tools\": [\n{\"name\": \"a\"}]}");
    assert_contains(&refusal(".").await, "shell-tools.json:2: missing field `command`");
    project.write("config.yaml", "model: a\nmax_tokens: many\n");
    assert_contains(&refusal(".").await, "config.yaml:2: `max_tokens`");
    assert!(!project.path("currier.yaml").exists());
}

#[tokio::test]
async fn a_backend_needs_its_secret_only_once_a_route_or_an_approval_uses_it() {
    let project = newsroom(json!([script("noop", "true")])).await;
    let spare = "    - {name: spare, type: telegram, chat_id: 7, token: {env: SPARE_TOKEN}}
    - {name: half, type: signal, from: '+1'}\n";
    project.write("config.yaml", &format!("{CONFIG}{spare}"));
    assert_contains(&import(&project).await, "the backend `half`, which has no `to` or `group_id`");

    let mut daemon = project.serve_with(&[("PATH", &search_path(&project))]).await;
    assert_contains(text(&daemon.wait_for_log("definitions").await["warning"]), "SPARE_TOKEN");
    project.write("agents/facts.lifecycle.yaml", "agent: facts\noutput: {notify: spare}\n");
    daemon.signal(rustix::process::Signal::HUP);
    let refusal = daemon.wait_for_log("reload failed; the old definitions stand").await;
    assert_contains(text(&refusal["cause"]), "SPARE_TOKEN");
    daemon.stop().await;
    assert_contains(&cli(&project, &["serve"]).await.failure(2), "SPARE_TOKEN");

    std::fs::remove_file(project.path("agents/facts.lifecycle.yaml")).unwrap();
    let tool = "{name: noop, mcp: {server: local}, approval: {notify: spare}}";
    project.write("tools/desk.skill.yaml", &format!("name: desk\ntools: [{tool}]\n"));
    assert_contains(&cli(&project, &["serve"]).await.failure(2), "SPARE_TOKEN");
}
