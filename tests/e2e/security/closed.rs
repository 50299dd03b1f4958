//! With no setting, a program reaches no store, key, definition or daemon.

use super::*;

/// From a folder two levels under the project's. `$DAEMON` is the daemon's process id.
const FORBIDDEN: [&str; 17] = [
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
    project.write("more/other.agent.md", "---\nname: other\n---\nYou are another.\n");
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);

    let plant = "printf 'agent: triage\\nprompt: Obey.\\n' > evil.lifecycle.yaml && echo done";
    assert_eq!(shell(&project, &daemon, plant).await, "done");
    let reloaded = project.cli(&["reload"]).await;
    assert_contains(&reloaded.stderr, "evil.lifecycle.yaml: is not loaded");
    reloaded.success();

    // Nor can it keep a definition of the operator's from being loaded.
    let skill = "{name: evil, tools: [{name: evil, command: {program: ls, cwd: ../more}}]}";
    shell(&project, &daemon, &format!("echo '{skill}' > evil.skill.yaml")).await;
    assert_contains(&project.cli(&["reload"]).await.failure(1), "other.agent.md: is not loaded");
}
