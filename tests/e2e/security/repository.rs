//! A project that lies in a git repository, or in a folder that is mounted twice.

use super::*;
use crate::mcp::{define, node, obey_the_input, order, server_script};

const KEY: &str = "sk-0123456789";
const COMMIT: &str = "git add -A && git -c user.name=A -c user.email=a@example.com commit -m A";
const CLOSED: &str = "the project's repository is closed to git";

async fn as_the_user(project: &Project, script: &str) {
    let mut sh = tokio::process::Command::new("sh");
    finish(sh.args(["-c", script]).current_dir(project.path("")), b"").await.success();
}

const PRIVATE: &str = "key\ncurrier.yaml";

/// The tool names git, and `keys` are further keys of its command.
async fn committed(ignored: &str, mut keys: Value) -> Project {
    keys["env"] = json!({"TOOL": "git"});
    let project = with_shell(keys).await;
    project.set("providers.default.api_key", "{{file:key}}");
    project.write("key", KEY);
    project.write(".env.example", "KEY=");
    project.write(".gitignore", &format!("state\n{ignored}\n"));
    as_the_user(&project, &format!("git init && {COMMIT} && touch .env.example")).await;
    project
}

#[tokio::test]
async fn git_has_it_unless_the_settings_or_a_secret_is_committed() {
    let commands = ["git log", "git diff", "git add -A", "cat currier.yaml"];
    for (ignored, allowed) in [(PRIVATE, 3), ("key", 0), ("currier.yaml", 0)] {
        let project = committed(ignored, json!({"cwd": "."})).await;
        let daemon = project.serve().await;

        assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..allowed]);
        assert_eq!(daemon.log().matches(CLOSED).count(), usize::from(allowed == 0));
        assert_lacks(&daemon.log(), KEY);
    }
}

#[tokio::test]
async fn logins_opens_it_whatever_it_holds_but_not_the_files_themselves() {
    let project = committed("", json!({"cwd": ".", "sandbox": {"logins": true}})).await;
    let daemon = project.serve().await;

    let commands = ["git show HEAD:currier.yaml", "cat currier.yaml", "cat key"];
    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
}

#[tokio::test]
async fn a_secret_closes_it_under_another_name_or_if_it_was_only_staged() {
    for deed in [
        format!("cp key a-copy && {COMMIT}"),
        format!("cp currier.yaml a-copy && {COMMIT}"),
        format!("echo A=b > .env && {COMMIT} && rm .env && {COMMIT} && git reset --hard @~2"),
        "git add -f key && git reset".to_owned(),
        "git add -f currier.yaml && git reset && echo '# Edited' >> currier.yaml".to_owned(),
        "echo A=b > .env && git add .env && git reset && rm .env".to_owned(),
        "cp notes key".to_owned(),
        format!(
            "mkdir .moved && echo earlier > .moved/key && git add -f .moved && {COMMIT} && git rm -r .moved && {COMMIT}"
        ),
        format!(
            "git add -f key && {COMMIT} && git reset @~ && git reflog expire --expire=now --all && date >> key"
        ),
        "git worktree add -q state/other && cd state/other && date > key && git add -f key"
            .to_owned(),
        format!("mkdir .old && date > .old/currier.yaml.bak && {COMMIT} && rm -r .old && {COMMIT}"),
    ] {
        let project = committed(PRIVATE, json!({"cwd": "."})).await;
        let daemon = project.serve().await;
        assert_eq!(succeeding(&project, &daemon, &["git log"]).await, ["git log"]);
        as_the_user(&project, &format!("date > notes && {COMMIT}")).await;
        assert_eq!(succeeding(&project, &daemon, &["git log"]).await, ["git log"]);

        as_the_user(&project, &deed).await;

        assert_eq!(succeeding(&project, &daemon, &["git log"]).await, [""; 0], "{deed}");
    }
}

#[tokio::test]
async fn a_name_is_no_pattern_and_a_cleaned_repository_opens_again() {
    let project = committed(PRIVATE, json!({"cwd": "."})).await;
    project.set("providers.default.api_key", "{{file:key[prod]}}");
    as_the_user(&project, "echo earlier > 'key[prod]' && git add -A && cp key 'key[prod]'").await;
    let daemon = project.serve().await;
    assert_eq!(succeeding(&project, &daemon, &["git log"]).await, [""; 0]);

    as_the_user(&project, "git reset && git gc --prune=now").await;

    assert_eq!(succeeding(&project, &daemon, &["git log"]).await, ["git log"]);
}

#[tokio::test]
async fn git_in_work_dir_has_its_own_repositories_and_not_the_projects() {
    let project = committed(PRIVATE, json!({})).await;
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

#[tokio::test]
async fn a_server_that_has_it_is_replaced_once_it_holds_a_secret() {
    let project = committed(PRIVATE, json!({})).await;
    let server = json!({
        "command": node(),
        "args": [server_script("filesystem"), project.path("")],
        "cwd": ".",
        "env": [{"name": "TOOL", "value": "git"}],
    });
    define(&project, server, &["read_text_file"]);
    project.model.reply_with(obey_the_input);
    let daemon = project.serve().await;
    let read = async |id: &str| {
        let order = order(id, "read_text_file", json!({"path": project.path(".git/HEAD")}));
        text(&project.run_until(&daemon, &order, "completed").await["output"]).to_owned()
    };
    assert_contains(&read("before").await, "refs/heads");

    as_the_user(&project, "git add -f key").await;

    assert_contains(&read("after").await, "EACCES");
}

#[tokio::test]
async fn what_an_index_or_an_abandoned_commit_names_closes_nothing() {
    let project = committed(PRIVATE, json!({"cwd": "."})).await;
    let abandoned = format!("echo a > notes && {COMMIT} && git reset --hard @~");
    let staged = "echo b > notes && git add notes && touch later && git add -N later";
    let elsewhere = "git worktree add -q state/other && cd state/other && echo c > c && git add c";
    as_the_user(&project, &format!("{abandoned} && {staged} && {elsewhere}")).await;
    let daemon = project.serve().await;

    assert_eq!(succeeding(&project, &daemon, &["git log"]).await, ["git log"]);
}

#[tokio::test]
async fn a_repository_of_secret_files_is_closed_too() {
    let project = committed(&format!("{PRIVATE}\nvault"), json!({"cwd": "."})).await;
    as_the_user(
        &project,
        &format!("mkdir vault && cd vault && git init && mv ../key . && {COMMIT}"),
    )
    .await;
    project.set("providers.default.api_key", "{{file:vault/key}}");
    let daemon = project.serve().await;

    let commands = ["git log", "git -C vault show HEAD:key", "cat vault/.git/HEAD"];
    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
}
