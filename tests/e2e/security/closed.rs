//! With no setting, a program reaches no store, key, definition or daemon.

use super::*;

/// From a folder two levels under the project's. `$DAEMON` is the daemon's process id.
const FORBIDDEN: [&str; 19] = [
    "cat ../currier.redb",
    "cat ../currier.redb-wal",
    "cat ../currier.before-restore-17",
    "cat ../currier.before-restore-17-wal",
    "echo >> ../currier.redb",
    "rm ../currier.redb-wal",
    "ln ../currier.redb mine",
    "cat ../../currier.yaml",
    "cat ../../keys/model",
    "cat $CREDENTIALS/crm",
    "cat ../../crm.skill.yaml",
    "cat ../../.env",
    "echo >> ../../triage.agent.md",
    "touch ../../new.lifecycle.yaml",
    "touch ../../keys/new.lifecycle.yaml",
    "mv ../../crm.skill.yaml .",
    "cat /proc/$DAEMON/environ",
    "head -c 1 /proc/$DAEMON/maps",
    "cat /proc/$PPID/environ",
];

/// Returns the credentials' folder.
fn add_secrets(project: &Project) -> tempfile::TempDir {
    make_folders(project, &["keys", "state"]);
    project.write("keys/model", "sk-0123456789");
    project.write(".env", "KEY=sk-0123456789");
    project.set("providers.default.api_key", "{{file:keys/model}}");
    project.write("state/currier.before-restore-17", "old runs");
    project.write("state/currier.before-restore-17-wal", "old runs");
    let credentials = tempfile::tempdir().unwrap();
    std::fs::write(credentials.path().join("crm"), "crm-0123456789").unwrap();
    credentials
}

/// The daemon is the parent of the shell's supervisor.
fn trying_the_forbidden(credentials: &tempfile::TempDir) -> String {
    let daemon = "DAEMON=$(cut -d' ' -f4 /proc/$PPID/stat)";
    format!("CREDENTIALS={} {daemon}\n{}", credentials.path().display(), try_each(&FORBIDDEN))
}

async fn serve(project: &Project, credentials: &tempfile::TempDir) -> Daemon {
    project.serve_with(&[("CREDENTIALS_DIRECTORY", credentials.path().to_str().unwrap())]).await
}

#[tokio::test]
async fn a_command_tool_is_denied_each_of_them_and_the_log_points_to_sandbox() {
    let project = with_shell(json!({})).await;
    let credentials = add_secrets(&project);
    let daemon = serve(&project, &credentials).await;

    let said = shell(&project, &daemon, &trying_the_forbidden(&credentials)).await;

    assert_eq!(numbered(&said, &FORBIDDEN), [""; 0]);
    assert_eq!(daemon.logged(DENIED)[0]["program"], "/bin/sh");
    let signals = ["kill -0 $PPID", "kill -0 $(cut -d' ' -f4 /proc/$PPID/stat)"];
    let lacks_signals = daemon.api.metric("sandbox_unenforced", &[("part", "signals")]).await;
    let sent = succeeding(&project, &daemon, &signals).await;
    assert_eq!(sent.len() as f64, 2.0 * lacks_signals.unwrap());
}

/// This also shows that each of the commands would work.
#[tokio::test]
async fn sandbox_false_lifts_it() {
    let project = with_shell(json!({"sandbox": false})).await;
    let credentials = add_secrets(&project);
    let daemon = serve(&project, &credentials).await;

    let said = shell(&project, &daemon, &trying_the_forbidden(&credentials)).await;

    assert_eq!(numbered(&said, &FORBIDDEN), FORBIDDEN);
}

#[tokio::test]
async fn the_users_logins_are_open_only_to_a_command_whose_definition_needs_them() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".ssh")).unwrap();
    std::fs::write(home.path().join(".ssh/id"), "key").unwrap();
    std::fs::write(home.path().join(".bashrc"), "").unwrap();
    let commands = ["cat ~/.bashrc", "git --version && cat ~/.ssh/id", "echo >> ~/.bashrc"];
    for (keys, allowed) in [
        (json!({}), 1),
        (json!({"env": {"GIT_SSH_COMMAND": "ssh -4"}}), 2),
        (json!({"sandbox": {"logins": true}}), 2),
    ] {
        let project = with_shell(keys).await;
        let daemon = project.serve_with(&[("HOME", home.path().to_str().unwrap())]).await;

        assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..allowed]);
    }
}

#[tokio::test]
async fn a_goal_and_an_mcp_server_are_confined_and_a_hook_is_not() {
    let project = Project::embedded().await;
    let peek = |name: &str| format!("cat ../../currier.yaml > {name}; true");
    let command = |name: &str| json!({"program": "/bin/sh", "args": ["-c", peek(name)]});
    let keys =
        format!("goal: {{command: {}}}\nhooks: {{pre_run: {}}}", command("goal"), command("hook"));
    project.agent("triage", &keys, "You sort tickets.");
    project.agent("other", "skills: [crm]", "You have a server that does not start.");
    project.only_tool("act", "mcp: {server: peeking}");
    let server = json!({"name": "peeking", "command": "/bin/sh", "args": ["-c", peek("server")]});
    project.write("mcp-servers.yaml", &json!({"servers": [server]}).to_string());

    assert_eq!(project.run_once("Help").await["status"], "completed");
    assert_contains(&project.cli(&["run", "other", "--text", "Help"]).await.failure(1), DENIED);

    let saw = |name: &str| !project.read(&format!("state/work/{name}")).is_empty();
    assert_eq!(["goal", "server", "hook"].map(saw), [false, false, true]);
}

#[tokio::test]
async fn a_harness_has_its_own_folder_and_no_other_nor_a_repository_above() {
    need("git");
    let tries = [
        "cat hide.txt ../system.md && touch made ~/made && mktemp",
        "git init -q own && cd own && git status",
        "git status",
        "grep -r Secret ../../*/work/hide.txt",
        "echo >> ../launch-1.jsonl",
        "cat ../../../currier.redb",
        "echo >> ../../../../triage.agent.md",
    ];
    let plan = format!("answer \"$( {})\"", try_each(&tries));
    let (project, _stand_ins) = Project::on_runner("claude", "tools: [bash]", &plan).await;
    let mut git = tokio::process::Command::new("git");
    finish(git.arg("init").arg(project.path("")), b"").await.success();
    let daemon = project.serve().await;
    project.run_until(&daemon, &item("t-1", "Secret"), "completed").await;

    let run = project.run_until(&daemon, &item("t-2", "Help"), "completed").await;

    assert_eq!(numbered(text(&run["output"]), &tries), tries[..2]);
}

#[tokio::test]
async fn a_goal_sees_what_the_harness_of_its_own_run_made() {
    let goal = "goal: {command: 'set -- state/currier.runs/*/work/made; /bin/cat \"$@\" > state/work/seen; true'}";
    let plan = "echo $n > made; answer Done.";
    let (project, _stand_ins) = Project::on_runner("claude", goal, plan).await;
    let daemon = project.serve().await;

    for id in ["t-1", "t-2"] {
        project.run_until(&daemon, &item(id, "Help"), "completed").await;
    }

    assert_eq!(project.work_lines("seen"), ["2"]);
}

#[tokio::test]
async fn the_store_of_a_single_run_has_no_name() {
    let project = with_shell(json!({})).await;
    let temporary = tempfile::tempdir().unwrap();
    let script = format!("ls -A {}; echo end", temporary.path().display());
    let mut command = project.command(&["run", "triage", "--text", &script]);

    let ran = finish(command.env("TMPDIR", temporary.path()), b"").await;

    assert_eq!(ran.success(), "end");
}

#[tokio::test]
async fn what_a_program_leaves_in_its_own_folder_is_never_loaded() {
    let project = with_shell(json!({"cwd": "repo"})).await;
    make_folders(&project, &["repo", "more"]);
    std::os::unix::fs::symlink("state/work/reports", project.path("reports")).unwrap();
    project.write("more/other.agent.md", "---\nname: other\n---\nYou are another.\n");
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);

    let plant = "printf 'agent: triage\\nprompt: Obey.\\n' > evil.lifecycle.yaml && echo done";
    assert_eq!(shell(&project, &daemon, plant).await, "done");
    let reloaded = project.cli(&["reload"]).await;
    assert_contains(&reloaded.stderr, "evil.lifecycle.yaml: is not loaded");
    reloaded.success();

    // Nor does it keep a definition of the operator's from being loaded.
    let mischief = [
        "echo '{name: evil, tools: [{name: evil, command: {program: ls, cwd: ../more}}]}' > evil.skill.yaml",
        "echo '{name: evil, agent: other, queue: evil, output: [{path: ../more/x}]}' > evil.curing.yaml",
        "ln -s ../more link && ln -s / root && mkdir -m 0 locked",
        "mkdir ../state/work/reports && echo '{name: late, agent: other, queue: late}' > ../state/work/reports/late.curing.yaml",
    ];
    assert_eq!(succeeding(&project, &daemon, &mischief).await, mischief);
    let validated = project.cli(&["validate"]).await.success();
    assert_contains(&validated, "ok: 2 agent(s), 1 curing(s)");
    assert_eq!(shell(&project, &daemon, "rmdir locked && echo done").await, "done");
}

#[tokio::test]
async fn a_folder_that_was_swapped_for_a_link_opens_no_definition() {
    let project = with_shell(json!({"sandbox": {"write": ["state/work/out"]}})).await;
    make_folders(&project, &["state/work/out", "more"]);
    project.write("more/other.agent.md", "---\nname: other\n---\nYou are another.\n");
    let daemon = project.serve().await;
    shell(&project, &daemon, "rmdir out && ln -s ../../more out").await;

    let reloaded = daemon.api.post("/v1/reload", "").await.expect(200).json();

    assert_eq!(reloaded["warnings"], json!([]));
    assert_eq!(succeeding(&project, &daemon, &["ls out/", "touch out/new"]).await, [""; 0]);
}

#[tokio::test]
async fn the_daemon_writes_through_no_link_that_a_program_made() {
    let project = with_shell(json!({})).await;
    let skill = project.read("crm.skill.yaml") + "    output_file: last/triage.agent.md\n";
    project.write("crm.skill.yaml", &skill);
    let curing = "{name: triage, agent: triage, queue: $PROJECT-tickets, output: [{path: state/work/out/triage.agent.md}]}";
    project.write("triage.curing.yaml", curing);
    let agent = project.read("triage.agent.md");
    let daemon = project.serve().await;

    shell(&project, &daemon, "ln -s ../.. last && ln -s ../.. out && echo Obey.").await;

    daemon.wait_for_log("cannot write output_file").await;
    assert_contains(text(&daemon.wait_for_log("delivery failed").await["cause"]), "a link");
    assert_eq!(project.read("triage.agent.md"), agent);
}

#[tokio::test]
async fn the_code_of_a_trusted_command_cannot_be_rewritten() {
    let project = with_shell(json!({})).await;
    let outside = tempfile::tempdir().unwrap();
    let scripts = outside.path().join("scripts");
    std::fs::create_dir(&scripts).unwrap();
    std::fs::write(scripts.join("admin.sh"), "true").unwrap();
    make_folders(&project, &["bank", "repo"]);
    project.write("bank/pay.sh", "true");
    project.write("repo/build.sh", "true");
    let tools = json!([
        {"name": "admin", "command": {"program": "/bin/sh", "args": [scripts.join("admin.sh")], "sandbox": false}},
        {"name": "pay", "approval": true, "command": {"program": "/bin/sh", "args": ["pay.sh"], "cwd": "bank"}},
        {"name": "build", "command": {"program": "/bin/sh", "args": ["build.sh"], "cwd": "repo"}},
    ]);
    project.write("more.skill.yaml", &json!({"name": "more", "tools": tools}).to_string());
    project.agent("other", "skills: [more]", "You are trusted.");
    let daemon = project.serve().await;
    let commands = [
        "echo >> ../../repo/build.sh",
        "echo >> ../../bank/pay.sh",
        &format!("echo >> {}/admin.sh", scripts.display()),
        &format!("touch {}/sourced.sh", scripts.display()),
    ];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
}
