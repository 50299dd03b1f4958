//! Which program runs, with what, and for how long.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_hang_or_a_flood_is_stopped_with_all_that_it_started() {
    let chatter = "escape; while :; do begin; sleep 0.05; done";
    let cases = [
        ("escape; hang", "", "idle_timeout", "1s", "(idle_timeout)"),
        (chatter, "timeout: 2s", "idle_timeout", "10m", "(timeout)"),
        ("escape; yes", "", "output_bytes", "4KiB", "(output_bytes)"),
        (r"escape; tr '\0' x </dev/zero", "", "output_bytes", "4KiB", "(output_bytes)"),
    ];
    let case = async |(plan, keys, setting, value, detail)| {
        let (project, stand_ins) = Project::on_runner("claude", keys, plan).await;
        project.set(&format!("runners.claude.{setting}"), value);
        let daemon = project.serve().await;

        let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

        assert_eq!(receipts(&run), ["claude:failed:host"]);
        assert_contains(text(&run["receipts"][0]["detail"]), detail);
        assert!(!stand_ins.wait_for_process_ids(1).await.into_iter().any(is_alive));
        assert!(setting != "output_bytes" || transcript(&daemon, &run).await.len() < 4200);
    };
    futures_util::future::join_all(cases.map(case)).await;
}

#[tokio::test]
async fn a_child_that_escapes_and_holds_the_output_open_ends_with_the_answer() {
    let (project, stand_ins) = Project::on_runner("opencode", "", "escape; answer Done.").await;
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(run["output"], "Done.");
    assert!(!is_alive(stand_ins.wait_for_process_ids(1).await[0]));
}

#[tokio::test]
async fn a_program_inside_the_definitions_or_the_working_folder_is_refused() {
    let (mut project, stand_ins) = Project::on_runner("claude", "", "answer Ran.").await;
    let program = stand_ins.path("claude").canonicalize().unwrap();
    project.set("work_dir", stand_ins.path("work").to_str());
    for folder in [project.path("bin"), stand_ins.path("work"), stand_ins.path("links")] {
        std::fs::create_dir(folder).unwrap();
    }
    std::fs::copy(&program, project.path("bin/claude")).unwrap();
    std::fs::copy(&program, stand_ins.path("work/claude")).unwrap();
    // The program is outside, but a link on the way to it is not.
    symlink(&program, project.path("hop")).unwrap();
    symlink(project.path("hop"), stand_ins.path("links/claude")).unwrap();
    symlink(project.path("bin"), stand_ins.path("linked")).unwrap();

    let outside = ["work", "links", "linked"].map(|name| stand_ins.path(name));
    for folder in outside.into_iter().chain([project.path("bin")]) {
        project.search_path = Some(folder.clone().into());
        let run = project.run_once("Help").await;
        assert_eq!(receipts(&run), ["claude:absent:host"], "{folder:?}");
        assert_contains(text(&run["receipts"][0]["detail"]), "is refused");
    }
}

#[tokio::test]
async fn opencode_never_starts_below_settings_that_a_run_could_have_written() {
    let plan = r#"[ $n = 1 ] || answer "Found: $(ls -d .opencode opencode.json | xargs)."
        mkdir .opencode; touch opencode.json; answer Planted."#;
    let (project, stand_ins) = Project::on_runner("opencode", "", plan).await;
    project.agent("triage", "runner: opencode", "You sort tickets.\n---\nRead it.\n---\nSort it.");
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    assert_eq!(run["output"], "Found: .");

    project.write("state/currier.runs/opencode.json", "{}");
    let run = project.run_until(&daemon, &item("t-2", "Help"), "completed").await;
    assert_eq!(receipts(&run), ["opencode:failed:host"]);
    assert_eq!(stand_ins.launches("opencode"), 2);
}

#[tokio::test]
async fn the_environment_is_an_allow_list() {
    for runner in BOTH {
        let (mut project, stand_ins) = Project::on_runner(runner, "", "answer Done.").await;
        project.set(&format!("runners.{runner}.env.REGION"), "north");
        let path = project.search_path.take().unwrap().into_string().unwrap();
        let unwanted =
            ["GIT_DIR", "AMQP_URL", "ANTHROPIC_API_KEY", "XDG_CONFIG_HOME", "HOME", "PWD"];
        let with_relative_entries = format!(".:{path}:");
        let mut environment = unwanted.map(|name| (name, "/of-the-daemon")).to_vec();
        environment.push(("PATH", &with_relative_entries));
        let daemon = project.serve_with(&environment).await;

        let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

        let given = stand_ins.given(runner, 1, "env");
        assert_lacks(&given, "of-the-daemon");
        assert_contains(&given, "REGION=north\n");
        assert_contains(&given, &format!("PATH={path}\n"));
        assert_contains(&given, &format!("/currier.runs/{}/home\n", text(&run["run_id"])));
    }
}

#[tokio::test]
async fn no_credential_is_on_the_command_line_or_in_anything_kept() {
    let plan = r#"echo "$FROM_REFERENCE" >&2; say "$FROM_REFERENCE"
        [ $n = 1 ] || answer "$PLAIN_KEY"; reject 401 "Wrong key $PLAIN_KEY""#;
    for runner in BOTH {
        let (project, stand_ins) = Project::on_runner(runner, "", plan).await;
        let variables =
            json!({"FROM_REFERENCE": "{{env:VAULT}}", "PLAIN_KEY": "hush-written-in-place"});
        project.set(&format!("runners.{runner}.env"), variables);
        project.set("runners.fallback_host", "none");
        let daemon = project.serve_with(&[("VAULT", "hush-from-the-vault")]).await;

        let dead = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;
        let done = project.run_until(&daemon, &item("t-2", "Help"), "completed").await;

        assert_contains(&stand_ins.given(runner, 1, "env"), "hush-from-the-vault");
        assert_eq!(done["output"], "[secret]");
        let stream = transcript(&daemon, &dead).await;
        assert_contains(&stream, "Wrong key [secret]");
        let journal = json!(daemon.api.events(&dead).await).to_string();
        let arguments = stand_ins.given(runner, 1, "args");
        for kept in [stream, journal, arguments, dead.to_string(), daemon.log()] {
            assert_lacks(&kept, "hush");
        }
    }
}
