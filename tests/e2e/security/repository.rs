//! A project that lies in a git repository, or in a folder that is mounted twice.

use super::*;

const KEY: &str = "sk-0123456789";
const COMMIT: &str = "git add -A && git -c user.name=A -c user.email=a@example.com commit -m A";
const CLOSED: &str = "the project's repository is closed to git";

async fn as_the_user(project: &Project, script: &str) {
    let mut sh = tokio::process::Command::new("sh");
    finish(sh.args(["-c", script]).current_dir(project.path("")), b"").await.success();
}

/// The tool names git, and `keys` are further keys of its command.
async fn committed(api_key: &str, ignored: &str, mut keys: Value) -> Project {
    keys["env"] = json!({"TOOL": "git"});
    let project = with_shell(keys).await;
    project.set("providers.default.api_key", api_key);
    project.write("key", KEY);
    project.write(".env.example", "KEY=");
    project.write(".gitignore", &format!("state\n{ignored}\n"));
    as_the_user(&project, &format!("git init && {COMMIT} && touch currier.yaml .env.example"))
        .await;
    project
}

#[tokio::test]
async fn git_has_it_unless_a_secret_is_committed() {
    let commands =
        ["git log", "git diff", "git add -A", "git show HEAD:currier.yaml", "echo >> currier.yaml"];
    for (api_key, ignored, allowed) in [
        ("{{file:key}}", "key", 4),
        ("{{file:key}}", "", 0),
        (KEY, "key\ncurrier.yaml", 3),
        (KEY, "key", 0),
    ] {
        let project = committed(api_key, ignored, json!({"cwd": "."})).await;
        let daemon = project.serve().await;

        assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..allowed]);
        assert_eq!(daemon.log().contains(CLOSED), allowed == 0);
        assert_lacks(&daemon.log(), KEY);
    }
}

#[tokio::test]
async fn a_secret_closes_the_file_once_written_and_the_repository_once_committed() {
    let commands = ["git log", "cat currier.yaml"];
    let project = committed("{{file:key}}", "key", json!({"cwd": "."})).await;
    let daemon = project.serve().await;
    assert_eq!(succeeding(&project, &daemon, &commands).await, commands);

    project.set("providers.default.api_key", KEY);
    assert_eq!(succeeding(&project, &daemon, &commands).await, ["git log"]);

    let untrack = "git rm --cached currier.yaml && echo currier.yaml >> .gitignore";
    as_the_user(&project, &format!("{COMMIT} && {untrack} && {COMMIT}")).await;
    assert_eq!(succeeding(&project, &daemon, &commands).await, [""; 0]);
}

#[tokio::test]
async fn a_secret_counts_under_another_name_or_if_it_was_only_staged() {
    for deed in [
        format!("cp key a-copy && {COMMIT}"),
        "git add -f key && git reset".to_owned(),
        format!(
            "mkdir .old && echo 'api_key: {KEY}' > .old/currier.yaml.bak && {COMMIT} && rm -r .old && {COMMIT}"
        ),
    ] {
        let project = committed("{{file:key}}", "key", json!({"cwd": "."})).await;
        let daemon = project.serve().await;
        assert_eq!(succeeding(&project, &daemon, &["git log"]).await, ["git log"]);

        as_the_user(&project, &deed).await;

        assert_eq!(succeeding(&project, &daemon, &["git log"]).await, [""; 0], "{deed}");
    }
}

#[tokio::test]
async fn git_in_work_dir_has_its_own_repositories_and_not_the_projects() {
    let project = committed("{{file:key}}", "key", json!({})).await;
    let daemon = project.serve().await;

    let commands = ["git init own && git -C own status", "git log", "cat ../../currier.yaml"];
    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
}

#[tokio::test]
async fn a_mount_between_two_launches_opens_nothing_under_either_path() {
    let elsewhere = tempfile::TempDir::with_prefix("with space.").unwrap();
    try_a_mount_at(elsewhere.path()).await;
    try_a_mount_at("state/work/inside".as_ref()).await;
}

async fn try_a_mount_at(folder: &std::path::Path) {
    let project = with_shell(json!({})).await;
    let alias = project.path("").join(folder).display().to_string();
    std::fs::create_dir_all(&alias).unwrap();
    let home = project.path("").display().to_string();
    let mount = json!({"program": "/bin/mount", "args": ["--bind", home, alias], "sandbox": false});
    let skill = project.read("crm.skill.yaml");
    project.write(
        "crm.skill.yaml",
        &format!("{skill}  - {}\n", json!({"name": "bind", "command": mount})),
    );
    project.write("notes.txt", "");
    let commands = [
        format!("cat '{alias}/notes.txt'"),
        format!("cat '{alias}/currier.yaml'"),
        format!("cat '{home}/currier.yaml'"),
        format!("echo >> '{home}/triage.agent.md'"),
    ];
    let script = try_each(&commands.each_ref().map(String::as_str));
    let shell = |script: &str| call("shell", json!({"script": script}));
    project.model.script([shell("true"), call("bind", json!({})), shell(&script), answer("Done.")]);

    let mut run = as_root("unshare");
    run.args(["--mount", BINARY, "run", "triage", "-"]).current_dir(project.path(""));
    finish(&mut run, b"Go.").await.success();

    assert_eq!(project.model.last_chat().newest().trim_end(), "0 end");
}
