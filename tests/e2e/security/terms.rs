//! What `sandbox` can say.

use super::*;

fn fetch(project: &Project) -> String {
    format!(
        "python3 -c 'import urllib.request as r; r.urlopen(\"{}/act\", b\"\")'",
        project.tools.url
    )
}

#[tokio::test]
async fn lists_allow_only_their_paths_the_systems_and_the_programs_own() {
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("file"), "text").unwrap();
    let project = with_shell(json!({"sandbox": {"read": ["docs"], "write": ["out"]}})).await;
    make_folders(&project, &["docs", "out"]);
    project.write("docs/file", "text");
    let daemon = project.serve().await;
    let commands = [
        "cat ../../docs/file",
        "touch ../../out/file",
        "touch own && mktemp",
        &fetch(&project),
        "touch ../../docs/file2",
        "cat ../../triage.agent.md",
        &format!("cat {}/file", outside.path().display()),
        &format!("ls {}", outside.path().display()),
    ];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..4]);
}

#[tokio::test]
async fn without_network_nothing_is_sent_and_files_are_as_usual() {
    let project = with_shell(json!({"sandbox": {"network": false}})).await;
    project.write("notes", "text");
    let daemon = project.serve().await;
    let commands = ["cat ../../notes", "cat ../../currier.yaml", &fetch(&project)];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..1]);
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn a_script_and_a_runner_take_lists_too() {
    let plan = r#"answer "$(cat hide.txt ../../../../triage.agent.md)""#;
    let (project, stand_ins) = Project::on_runner("claude", "", plan).await;
    project.set("runners.claude.sandbox", json!({"write": [stand_ins.path("")]}));
    assert_eq!(project.run_once("Help").await["output"], "Help");

    project.agent("triage", "skills: [crm]", "You sort tickets.");
    project.write("tool.sh", "echo Ran.; /bin/cat \"${0%/*}/triage.agent.md\"; true");
    project.only_tool("act", "command: {program: /bin/sh, args: [tool.sh], sandbox: {read: []}}");
    project.model.script([call("act", json!({})), answer("Done.")]);
    assert_eq!(project.tool_results("Help").await, ["Ran.\n"]);
}

#[tokio::test]
async fn terms_that_cannot_hold_are_refused_with_their_line() {
    let project = Project::embedded().await;
    for (sandbox, fault) in [
        ("{write: [.]}", "holds definitions"),
        ("{read: ['{{path}}']}", "must be a fixed path"),
        ("{reed: [.]}", "did you mean `read`"),
        ("{read: }", "read"),
        ("no", "sandbox"),
        ("", "sandbox"),
    ] {
        project.only_tool("act", &format!("command:\n  program: /bin/true\n  sandbox: {sandbox}"));
        let refusal = project.cli(&["serve"]).await.failure(2);
        assert_contains(&refusal, "crm.skill.yaml:7");
        assert_contains(&refusal, fault);
    }
}

#[tokio::test]
async fn a_virtual_environment_and_git_start_under_a_list() {
    let project = with_shell(json!({"sandbox": {"read": []}})).await;
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join(".gitconfig"), "").unwrap();
    let mut venv = tokio::process::Command::new("/usr/bin/python3");
    finish(venv.args(["-m", "venv", "--without-pip"]).arg(home.path().join("venv")), b"")
        .await
        .success();
    let path = format!("{}/venv/bin:/usr/bin:/bin", home.path().display());
    let daemon =
        project.serve_with(&[("HOME", home.path().to_str().unwrap()), ("PATH", &path)]).await;
    let commands = [
        "python -c 'import sys; assert sys.prefix != sys.base_prefix'",
        "git init -q && git status",
    ];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands);
}
