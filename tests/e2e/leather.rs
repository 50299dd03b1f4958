//! `currier import-leather`, on projects in leather's formats.

use std::os::unix::fs::PermissionsExt as _;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const HOSTILE: &str =
    "a  b'; touch made; '\"; touch made; \" $(touch made) `touch made` * {{env:HOME}}\\";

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
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"hush");
    let request = daemon.api.request(Method::POST, "/hooks/press?event_type=draft");
    let signature = hex::encode(ring::hmac::sign(&key, b"A draft."));
    Response::to(request.header("X-Hub-Signature-256", signature).body("A draft."))
        .await
        .expect(202);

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
async fn an_argument_in_a_script_stays_text_wherever_it_stands() {
    let tools = json!([
        script("bare", "printf '[%s]' {{x}} {{omitted}}"),
        script("double", r#"printf '[%s]' "{{x}}""#),
        script("single", "# it's a comment\nprintf %s '[{{x}}]'"),
        script("nested", r#"v="$(printf %s {{x}})"; printf '[%s]' "$v""#),
        script("in_function", "show() { printf '[%s]' {{x}}; }; show other"),
        {"name": "own", "command": "env", "args": ["sh", "-ec", r#"printf %s "$1{{x}}$2""#, "--", "[", "]"]},
        {"name": "direct", "command": "printf", "args": ["[%s]", "{{x}}"]},
    ]);
    let project = newsroom(tools.clone()).await;
    assert_lacks(&import(&project).await, "the tool");

    let names = tools.as_array().unwrap().iter().map(|tool| text(&tool["name"]));
    let made: Vec<_> = names.map(|name| (name, json!({"x": HOSTILE}))).collect();

    assert_eq!(results(&project, &made).await, vec![format!("[{HOSTILE}]"); made.len()]);
    assert!(!project.path("made").exists());
}

#[tokio::test]
async fn a_tool_that_would_run_its_argument_is_listed_and_fails() {
    let scripts = [
        "{{x}}",
        "true && env A=b {{x}}",
        ". {{x}}",
        "v={{x}}; eval $v",
        "echo {{x}} | sh",
        "v={{x}}; echo $((v + 1))",
        "[[ {{x}} -gt 1 ]]",
        "echo `echo {{x}}`",
        "cat <<END\n{{x}}\nEND",
        "echo ${v:-{{x}}}",
        "awk '/{{x}}/' input.txt",
        "awk \"$(echo {{x}})\" input.txt",
    ];
    let mut tools: Vec<_> =
        (0..).zip(scripts).map(|(at, text)| script(&format!("t{at}"), text)).collect();
    tools.push(json!({"name": "code", "command": "python3", "args": ["-c", "print('{{x}}')"]}));
    tools.push(
        json!({"name": "late", "command": "bash", "args": ["--rcfile", "rc", "-c", "echo {{x}}"]}),
    );
    let project = newsroom(json!(tools)).await;

    let report = import(&project).await;

    for tool in &tools {
        assert_contains(&report, &format!("the tool `{}`", text(&tool["name"])));
    }
    assert_contains(&results(&project, &[("t0", json!({"x": "id"}))]).await[0], "not imported");
}

#[tokio::test]
async fn a_shell_tool_keeps_its_rules_its_braces_and_its_surroundings() {
    let braces = "{{range .items}}{{.name}}{{end}} {%x {#y {{env:HOME}} {{{n}}}\n";
    let project = newsroom(json!([
        {"name": "braces", "command": "printf", "args": ["%s.", braces], "defaults": {"n": "{{1\"0}}"}},
        {"name": "checked", "command": "echo", "args": ["{{id}}"], "patterns": {"id": "^\\d+$"}},
        {"name": "absent", "command": "no-such-program", "optional": true},
        script("around", r#"printf '%s ' "$DESK_MODE" "${#DESK_TOKEN}" "${DESK_UNSET-unset}"; ls config.yaml"#),
    ]))
    .await;
    import(&project).await;

    let checked = [json!({"id": "7"}), json!({"id": "7x"}), json!({})]
        .map(|arguments| ("checked", arguments));
    let others = ["braces", "absent", "around"].map(|name| (name, json!({})));
    let results = results(&project, &[checked, others].concat()).await;

    assert_eq!(results[0].trim(), "7");
    assert_contains(&results[1], "do not fit");
    assert_contains(&results[2], "required");
    assert_eq!(results[3], braces.replace("{{n}}", "{{1\"0}}") + ".");
    assert_contains(&results[4], "no-such-program is not installed");
    assert_eq!(results[5].trim(), "live-edition 12 unset config.yaml");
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
async fn an_imported_tool_keeps_the_projects_data_but_not_its_definitions() {
    let tools = json!([
        script(
            "note",
            "echo {{x}} >> notes.txt && mkdir -p data/a && cp notes.txt data/a && cat data/a/*"
        ),
        script(
            "rewrite",
            "for f in agents/facts.agent.md local.commands.yaml log.sh; do echo >> $f || echo no; done"
        ),
    ]);
    let project = newsroom(tools).await;
    std::fs::create_dir(project.path("data")).unwrap();
    project.write("log.sh", "true");
    project.write("agents/facts.lifecycle.yaml", "agent: facts\nhooks: {pre_run: sh ../log.sh}\n");

    let report = import(&project).await;
    assert_contains(&report, "the tool `note` writes `notes.txt`; make that first");
    assert_lacks(&report, "`data`");
    project.write("notes.txt", "");

    let made = [("note", json!({"x": "Call Ada."})), ("rewrite", json!({}))];
    assert_eq!(results(&project, &made).await, ["Call Ada.\n", "no\nno\nno\n"]);
}

#[tokio::test]
async fn a_value_may_start_with_a_dash_only_where_its_script_cannot_take_it_for_an_option() {
    let tools = json!([
        script("printed", r#"printf '[%s]' "{{x}}""#),
        script("operand", "basename -- {{x}}"),
        script("bare", "basename {{x}}"),
        script("passed_on", r#"basename "$(echo {{x}})""#),
    ]);
    let project = newsroom(tools).await;
    import(&project).await;

    let made =
        ["printed", "operand", "bare", "passed_on"].map(|name| (name, json!({"x": "--help"})));
    let results = results(&project, &made).await;

    assert_eq!(results[..2], ["[--help]", "--help\n"]);
    assert!(
        results[2..].iter().all(|result| result.contains("would start an argument")),
        "{results:?}"
    );
}
