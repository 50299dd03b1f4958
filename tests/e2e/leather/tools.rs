//! Imported tools, and the arguments that reach their scripts.

use super::*;

const HOSTILE: &str =
    "a  b'; touch made; '\"; touch made; \" $(touch made) `touch made` * {{env:HOME}}\\";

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

#[tokio::test]
async fn a_number_or_a_boolean_is_taken_as_its_text_and_judged_as_that() {
    let tools = json!([
        script("say", "printf '[%s]' {{x}}"),
        {"name": "post", "command": "printf", "args": ["#%s", "{{pr_number}}"], "patterns": {"pr_number": "^\\d+$"}},
    ]);
    let project = newsroom(tools).await;
    import(&project).await;
    let long: Value = "25000000000000000001.10".parse().unwrap();

    let made = [
        ("post", json!({"pr_number": 42})),
        ("say", json!({"x": false})),
        ("say", json!({"x": long})),
        ("post", json!({"pr_number": 4.5})),
        ("say", json!({"x": [1]})),
    ];
    let results = results(&project, &made).await;

    assert_eq!(results[..3], ["#42", "[false]", "[25000000000000000001.10]"]);
    assert_contains(&results[3], "does not match");
    assert_contains(&results[4], r#"is not of type "string""#);
}

#[tokio::test]
async fn an_argument_may_have_any_name() {
    let tools = json!([
        script("scripted", r#"printf '[%s]' {{pr-number}} "{{pr_number}}" '{{pr-number}}'"#),
        {
            "name": "direct",
            "command": "printf",
            "args": ["[%s]", "{{file.name}}", "{{dry-run}}", "{{none}}", "{{range}}"],
            "required": ["file.name"],
            "defaults": {"dry-run": "no"},
        },
    ]);
    let project = newsroom(tools).await;
    assert_lacks(&import(&project).await, "the tool");

    let made = [
        ("scripted", json!({"pr-number": HOSTILE, "pr_number": 7})),
        ("direct", json!({"file.name": "a.rs", "none": "n"})),
        ("direct", json!({"file.name": "--help"})),
    ];
    let results = results(&project, &made).await;

    assert_eq!(results[0], format!("[{HOSTILE}][7][{HOSTILE}]"));
    assert_eq!(results[1], "[a.rs][no][n][]");
    assert_contains(&results[2], "`file.name` would start an argument");
}

#[tokio::test]
async fn go_templates_work_in_a_prompt_a_tool_and_a_route() {
    let project = newsroom(json!([])).await;
    let agent = r#"---
name: facts
skills: [forge]
queue_input: pulls
schedule: "0 0 1 1 *"
---
Review {{pr-number}}{{if eq .state "draft"}}, gently{{else}}, fully{{end}}.
{{- range $n, $file := .files}} {{$n}}:{{.name}}{{end}} {{index .labels 0}}{{if .absent}}?{{end}}
Count with ${#arr[@]}, and write {{"{{"}}."#;
    project.write("agents/facts.agent.md", agent);
    let route = "{type: file, path: 'out/{{if .labels}}{{pr-number}}{{else}}plain{{end}}.md'}";
    let prompt = "{{range .labels}}Mind the {{.}}.{{end}}";
    let lifecycle = format!("agent: facts\nprompt: '{prompt}'\noutput: [{route}]\n");
    project.write("agents/facts.lifecycle.yaml", &lifecycle);
    let tool = "{name: pull, http: {url: '$TOOLS/pulls/{{.pr-number}}'}}";
    project.write("tools/forge.skill.yaml", &format!("name: forge\ntools: [{tool}]\n"));
    project.model.script([call("pull", json!({"pr-number": 42})), answer("Fine.")]);
    project.tools.reply_with(|_| Reply::json(&json!({})));
    import(&project).await;

    let daemon = project.serve_with(&[("PATH", &search_path(&project))]).await;
    let files = json!([{"name": "a.rs"}, {"name": "{{.state}}"}]);
    let payload = json!({"pr-number": 42, "state": "open", "files": files, "labels": ["bug"]});
    let request = daemon.api.request(Method::POST, "/v1/queues/pulls/items");
    Response::to(request.json(&json!({"payload": payload}))).await.expect(202);

    let review = async || std::fs::read_to_string(project.path("out/42.md")).ok();
    assert_contains(&eventually("the file route", review).await, "Fine.");
    assert_eq!(project.tools.requests()[0].uri.path(), "/pulls/42");
    assert_eq!(project.model.last_chat().said_by("user"), ["Mind the bug."]);
    assert_eq!(
        project.model.last_chat().said_by("system"),
        ["Review 42, fully. 0:a.rs 1:{{.state}} bug\nCount with ${#arr[@]}, and write {{."],
    );
}
