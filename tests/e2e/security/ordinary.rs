//! Ordinary programs work with no setting.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
async fn a_project_in_a_home_folder_runs_its_scripts_with_the_runtimes_there() {
    let project = with_shell(json!({})).await;
    let home = tempfile::tempdir().unwrap();
    let at_home = |name: &str| home.path().join(name);
    for folder in [".nvm/bin", ".cache", "repo", "project"] {
        std::fs::create_dir_all(at_home(folder)).unwrap();
    }
    std::fs::write(at_home(".nvm/bin/runtime"), "#!/bin/sh\nexec python3 \"$@\"\n").unwrap();
    std::fs::set_permissions(at_home(".nvm/bin/runtime"), PermissionsExt::from_mode(0o755))
        .unwrap();
    for name in ["currier.yaml", "crm.skill.yaml", "triage.agent.md", "triage.curing.yaml"] {
        std::fs::rename(project.path(name), at_home("project").join(name)).unwrap();
    }
    std::fs::write(at_home("project/tool.py"), "import helper, tempfile\ntempfile.mkstemp()")
        .unwrap();
    std::fs::write(at_home("project/helper.py"), "import multiprocessing\nmultiprocessing.Lock()")
        .unwrap();
    let settings = at_home("project/currier.yaml");
    let path = format!("{}:/usr/bin:/bin", at_home(".nvm/bin").display());
    let daemon = project
        .serve_with(&[
            ("CURRIER_CONFIG", settings.to_str().unwrap()),
            ("HOME", home.path().to_str().unwrap()),
            ("PATH", &path),
        ])
        .await;
    let git = "git -c user.name=A -c user.email=a@example.com";
    let commands = [
        "runtime ../../tool.py",
        "mkdir a b && echo x > a/file && mv a/file b && ln b/file a && : > a/file && rm -r a b",
        "echo x > \"$(mktemp)\" && mktemp -d",
        "test -z \"$XDG_CACHE_HOME\" && mkdir ~/.cache/tool",
        "mkdir -p \"$npm_config_cache/_npx\" \"$XDG_DATA_HOME/uv\"",
        &format!(
            "cd ~/repo && git init -q && touch a && git add a && {git} commit -qm A && git gc -q"
        ),
        "git clone -q ~/repo copy",
        &format!(
            "python3 -c 'import urllib.request as r; r.urlopen(\"{}/act\", b\"\")'",
            project.tools.url
        ),
        "ls / ~ ../.. && cat /etc/passwd /proc/self/status /proc/cpuinfo > /dev/stderr",
        "sleep 60 & kill $!",
    ];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands);
}

#[tokio::test]
async fn folders_that_hold_no_definitions_stay_open_inside_those_that_do() {
    let project = with_shell(json!({"cwd": "repo"})).await;
    make_folders(&project, &["repo", ".venv", "node_modules", "scripts"]);
    let daemon = project.serve().await;
    let commands = ["touch a", "touch ../.venv/a", "touch ../node_modules/a", "touch ../scripts/a"];

    assert_eq!(succeeding(&project, &daemon, &commands).await, commands[..3]);
}

#[tokio::test]
async fn the_folders_of_runs_from_an_earlier_release_are_moved_once() {
    // A temporary folder in memory is on another file system, so the second move is a copy.
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    for runs_dir in ["state/currier.runs".into(), elsewhere.path().join("runs")] {
        let plan = r#"[ $n = 1 ] || answer "$(cat made)"; echo Kept. > made; begin; hang"#;
        let (project, stand_ins) = Project::on_runner("claude", "tools: [bash]", plan).await;
        project.set("runs_dir", runs_dir.to_str());
        let mut daemon = project.serve().await;
        project.submit(&daemon, &item("t-1", "Help")).await;
        let ids = stand_ins.wait_for_process_ids(1).await;
        daemon.kill().await;
        wait_for_deaths(&ids).await;
        make_folders(&project, &["state/work"]);
        let mut put_back = tokio::process::Command::new("mv");
        put_back.current_dir(project.path("")).arg(&runs_dir).arg("state/work/runs");
        finish(&mut put_back, b"").await.success();

        let run = project.serve().await.api.wait_for_run("t-1", "completed").await;

        assert_eq!(run["output"], "Kept.");
        assert!(project.path("state/work/runs").is_symlink());
    }
}

#[tokio::test]
async fn a_command_leaves_nothing_in_the_work_dir_of_another_user() {
    let project = with_shell(json!({})).await;
    make_folders(&project, &["state"]);
    finish(as_root("chown").arg("nobody").arg(project.path("state")), b"").await.success();

    let ran = project.cli(&["run", "triage", "--text", "touch made && echo Ran."]).await;

    assert_contains(&ran.stderr, "programs get a temporary folder");
    assert_eq!(ran.success(), "Ran.");
    assert!(!project.path("state/work").exists());
}
