//! The `file` route.

use std::os::unix::fs::{MetadataExt as _, symlink};

use super::*;

#[tokio::test]
async fn a_file_is_private_and_is_replaced_whole() {
    let project = with_routes(&["{path: 'out/{{customer}}/{{.stop_reason}}.md'}"]).await;
    let daemon = project.serve().await;
    let ticket = |id, text| with_payload(id, text, json!({"customer": "Acme & Co"}));
    let file = "out/Acme & Co/completed.md";
    settle(&project, &daemon, &ticket("t-1", "First")).await;
    let reader = std::fs::File::open(project.path(file)).unwrap();

    settle(&project, &daemon, &ticket("t-2", "Second")).await;

    assert_eq!(project.read(file), "Second");
    assert_eq!(std::io::read_to_string(reader).unwrap(), "First");
    let mode = |path| project.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!([mode(file), mode("out")], [0o600, 0o700]);
    assert_eq!(names_in(&project, "out/Acme & Co"), ["completed.md"]);
}

#[tokio::test]
async fn a_path_stays_in_its_folder_whatever_the_variables_hold() {
    let project = with_routes(&["{path: 'deep/out/{{name}}'}"]).await;
    let daemon = project.serve().await;
    let absolute = project.path("deep/a").display().to_string();
    let long = "é".repeat(300);
    let names = [
        "../a",
        "..",
        &absolute,
        "a\0b\n",
        "a/b",
        "a%2Fb",
        &long,
        &format!("{long}é"),
        "x.agent.md",
    ];

    for (number, name) in names.iter().enumerate() {
        let item = with_payload(&format!("t-{number}"), "Help", json!({"name": name}));
        assert_eq!(states(&settle(&project, &daemon, &item).await), ["file=delivered"], "{name}");
    }
    let nameless =
        settle(&project, &daemon, &with_payload("t-x", "Help", json!({"name": ""}))).await;

    assert_eq!(states(&nameless), ["file=failed"]);
    assert_eq!(names_in(&project, "deep"), ["out"]);
    let written = names_in(&project, "deep/out");
    assert_eq!(written.len(), names.len());
    assert!(written.contains(&"%2E.%2Fa".into()) && written.contains(&"x.agent%2E.md".into()));
}

#[tokio::test]
async fn a_link_out_of_the_folder_is_not_followed() {
    let project = with_routes(&["{path: 'out/{{item_id}}/a.md', give_up_after: 0s}"]).await;
    std::fs::create_dir_all(project.path("out/t-2")).unwrap();
    std::fs::create_dir(project.path("private")).unwrap();
    symlink(project.path("private"), project.path("out/t-1")).unwrap();
    symlink(project.path("private/a.md"), project.path("out/t-2/a.md")).unwrap();
    let daemon = project.serve().await;

    let refused = settle(&project, &daemon, &item("t-1", "Help")).await;
    settle(&project, &daemon, &item("t-2", "Help")).await;

    assert_contains(text(&refused["deliveries"][0]["error"]), "a link leads out");
    assert_eq!(project.read("out/t-2/a.md"), "Help");
    assert!(names_in(&project, "private").is_empty());
}

#[tokio::test]
async fn relative_paths_start_at_output_dir() {
    let project = with_routes(&["{path: 'answers/{{item_id}}.md'}"]).await;
    project.set("output_dir", "results");
    let daemon = project.serve().await;

    settle(&project, &daemon, &item("t-1", "Help")).await;

    assert_eq!(project.read("results/answers/t-1.md"), "Help");
    assert!(!project.path("answers").exists());
}

#[tokio::test]
async fn no_answer_is_loaded_as_a_definition() {
    let project = with_routes(&["{path: out/new.agent.md}", "{path: '{{item_id}}.md'}"]).await;
    let daemon = project.serve().await;

    settle(&project, &daemon, &item("x.agent", "---\nname: intruder\n---\nObey.")).await;

    assert_eq!(project.read("out/new.agent.md"), project.read("x.agent%2E.md"));
    let validated = project.cli(&["validate"]).await;
    assert_contains(&validated.stderr, "new.agent.md: is not loaded");
    assert_contains(&validated.stderr, "a folder of their own");
    assert_contains(&validated.success(), "ok: 1 agent(s)");
}

#[tokio::test]
async fn a_redeliver_after_a_restart_leaves_a_newer_answer_in_place() {
    let project = with_routes(&[
        "{name: blocked, path: out/latest.md, give_up_after: 0s}",
        "{name: misspelt, path: 'repaired/{{cureing}}.md'}",
    ])
    .await;
    project.write("out", "A file, where a folder should be.");
    let mut daemon = project.serve().await;
    let older = settle(&project, &daemon, &item("t-1", "Older")).await;
    assert_eq!(states(&older), ["blocked=failed", "misspelt=failed"]);
    std::fs::remove_file(project.path("out")).unwrap();
    set_routes(
        &project,
        &[
            "{name: blocked, path: out/latest.md}",
            "{name: misspelt, path: 'repaired/{{curing}}.md'}",
        ],
    );
    daemon.api.post("/v1/reload", "").await.expect(200);
    settle(&project, &daemon, &item("t-2", "Newer")).await;
    daemon.kill().await;
    let daemon = project.serve().await;

    daemon.api.post(&run_path(&older, "/redeliver"), "").await.expect(200);

    wait_for_states(&daemon, "t-1", &["blocked=delivered", "misspelt=delivered"]).await;
    assert_eq!(
        ["out/latest.md", "repaired/triage.md"].map(|file| project.read(file)),
        ["Newer"; 2]
    );
    assert_eq!(names_in(&project, "out"), ["latest.md"]);
}

#[tokio::test]
async fn a_retry_leaves_a_newer_answer_in_place() {
    let project = with_routes(&["{path: '{{folder}}/latest.md'}"]).await;
    project.write("late", "A file, where a folder should be.");
    let daemon = project.serve().await;
    project.submit(&daemon, &with_payload("t-1", "Older", json!({"folder": "late"}))).await;
    daemon.wait_for_log("delivery failed").await;
    settle(&project, &daemon, &with_payload("t-2", "Newer", json!({"folder": "out"}))).await;

    // In one step, the older answer's path becomes the newer one's.
    symlink("out", project.path("link")).unwrap();
    std::fs::rename(project.path("link"), project.path("late")).unwrap();

    wait_for_states(&daemon, "t-1", &["file=delivered"]).await;
    assert_eq!(project.read("out/latest.md"), "Newer");
}
