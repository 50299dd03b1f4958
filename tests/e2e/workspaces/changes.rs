//! What counts as a change, and where the patch goes.

use super::*;

#[tokio::test]
async fn every_kind_of_change_is_in_the_patch() {
    let files = r"mkdir was-folder to-link; echo a > was-folder/a; echo a > to-link/a; echo a > was-file
        printf 'a\r\n' > crlf; printf 'Ren\351\n' > latin; echo a > gone; echo a > script; echo out > .gitignore";
    let source = Source::with(files).await;
    let project = with_shell(&source.key()).await;
    let daemon = project.serve().await;
    let steps = [
        r"printf 'b\r\n' >> crlf; printf 'Zo\353\n' >> latin; printf '\0\1' > binary; rm gone; chmod +x script",
        "rm -r was-folder was-file; echo b > was-folder; mkdir was-file; echo b > was-file/b; mv to-link to; ln -s to to-link",
        "echo a > 'é \"x\"'; : > empty; echo a > out; git init -q inner; echo a > inner/a; git init -q inner/most; echo a > inner/most/a",
        "git -c user.name=A -c user.email=a@example.com commit -qam A; rm -rf .git",
    ];

    let run = project.run_until(&daemon, &item("t-1", &steps.join("\n")), "completed").await;

    assert_eq!(tool_events(&run), ["shell:ok"; 4]);
    let changed = [
        "binary",
        "crlf",
        "empty",
        "gone",
        "inner/a",
        "inner/most/a",
        "latin",
        "script",
        "to-link",
        "to-link/a",
        "to/a",
        "was-file",
        "was-file/b",
        "was-folder",
        "was-folder/a",
        "é \"x\"",
    ];
    assert_eq!(run["changed_files"], json!(changed));
    assert_eq!(run["commit"], source.sh("git rev-parse HEAD").await);
    let list = r"find . -name .git -prune -o ! -type d ! -name out -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort";
    let patch = diff(&daemon, &run).await;
    let in_checkout = sh_in(&folder_of(&project, &run).join("work"), list).await;
    assert_eq!(source.after(&patch, list).await, in_checkout.trim_end());
    assert_contains(&patch, "+b\r\n");
    project.point_cli_at(&daemon);
    assert_eq!(project.cli(&["runs", "diff", text(&run["run_id"])]).await.stdout, patch);
}

#[tokio::test]
async fn a_lost_checkout_is_made_again_from_its_commit_and_not_its_branch() {
    let source = Source::with("echo a > file").await;
    let keys = format!("{}\nprepare: echo made >> deps; echo churn >> file", source.key());
    let project = with_shell(&keys).await;
    let model = project.model.hold(|chat| chat.round() == 1);
    let mut daemon = project.serve().await;
    let ticket = item("t-1", "echo b >> file\ncat file deps");
    let run = project.run_until(&daemon, &ticket, "running").await;
    project.model.wait_for_calls(2).await;
    daemon.kill().await;
    model.release();
    std::fs::remove_dir_all(folder_of(&project, &run)).unwrap();
    source.sh(&format!("echo moved > file; {COMMIT}")).await;

    let run = project.serve().await.api.wait_for_run("t-1", "completed").await;

    assert_eq!((said(&run), &run["changed_files"]), ("a\nb\nmade", &json!(["file"])));
}

#[tokio::test]
async fn the_goal_judges_the_checkout_and_leaves_nothing_in_the_patch() {
    let source = Source::with("echo a > file").await;
    let goal = "goal: {command: 'echo junk > junk; echo junk >> file; grep -q b file'}";
    let project = with_shell(&format!("{}\n{goal}", source.key())).await;
    let shell = |script: &str| call("shell", json!({"script": script}));
    let replies = [answer("Done?"), shell("echo b >> file; ls"), answer("Done.")];
    let next = std::sync::Mutex::new(replies.into_iter());
    project.model.reply_with(move |_| next.lock().unwrap().next().unwrap());
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Add b"), "completed").await;

    assert_eq!(project.model.last_chat().newest(), "file\n");
    assert_eq!(source.after(&diff(&daemon, &run).await, "ls; cat file").await, "file\na\nb");
}

#[tokio::test]
async fn routes_send_the_patch_of_a_finished_run_only() {
    let source = Source::with("echo a > file").await;
    let keys = format!("{}\ntool_rounds: 2\non_max_rounds: finalize", source.key());
    let project = with_shell(&keys).await;
    route(
        &project,
        "[{name: patch, url: $TOOLS/patch, send: patch}, {name: item, url: $TOOLS/item, format: json, send: patch},
          {name: answer, url: '$TOOLS/answer?at={{commit}}', when: '\"file\" in changed_files'}]",
    );
    let daemon = project.serve().await;
    let routes = async |id: &str, input: &str| {
        let run = project.run_until(&daemon, &item(id, input), "completed").await;
        let deliveries = run["deliveries"].as_array().unwrap().iter();
        (deliveries.map(|delivery| text(&delivery["name"])).collect::<Vec<_>>().join(" "), run)
    };

    let (names, run) = routes("whole", "echo b >> file").await;

    assert_eq!(names, "patch item answer");
    project.tools.wait_for_requests(3).await;
    let patch = diff(&daemon, &run).await;
    assert_eq!(project.tools.requests_to("patch")[0].body, patch);
    assert_eq!(project.tools.requests_to("item")[0].json()["hide_id"], run["patch_hide_id"]);
    assert_eq!(routes("unchanged", "true").await.0, "");
    assert_eq!(routes("unfinished", "echo b >> file\ntrue").await.0, "answer");
}

#[tokio::test]
async fn changes_that_cannot_be_stored_fail_the_run_until_they_can() {
    let source = Source::with("echo a > file").await;
    let project = with_shell(&source.key()).await;
    project.set("limits.hide_bytes", 65536);
    route(&project, "{url: $TOOLS/patch, send: patch}");
    let daemon = project.serve().await;
    let too_large = "echo b >> file; head -c 70000 /dev/zero > big";
    let redrive = async |run: &Value| {
        let path = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
        daemon.api.post_json(&path, &json!({"item_id": run["item_id"]})).await.expect(200);
    };

    let mended = project.run_until(&daemon, &item("mended", too_large), "dead").await;
    let lost = project.run_until(&daemon, &item("lost", too_large), "dead").await;

    assert_contains(text(&lost["detail"]), "limits.hide_bytes");
    daemon.api.get(&run_path(&lost, "/diff")).await.expect_problem(409);
    std::fs::remove_dir_all(folder_of(&project, &lost)).unwrap();
    redrive(&lost).await;
    daemon.wait_for_logs("dead-lettered", 3).await;
    assert_contains(text(&daemon.api.wait_for_run("lost", "dead").await["detail"]), "is gone");
    std::fs::remove_file(folder_of(&project, &mended).join("work/big")).unwrap();
    redrive(&mended).await;
    assert_eq!(
        daemon.api.wait_for_run("mended", "completed").await["changed_files"],
        json!(["file"])
    );
    project.tools.wait_for_requests(1).await;
    assert_eq!(project.tools.count(), 1);
}

#[tokio::test]
async fn a_secret_in_a_file_is_not_stored() {
    let source = Source::with("echo a > file").await;
    let project = with_shell(&source.key()).await;
    project.write("key", "sk-0123456789");
    let command = "{program: /bin/sh, args: [-c, '{{script}}'], env: {KEY: '{{file:key}}'}}";
    project.only_tool("shell", &format!("command: {command}"));
    route(&project, "{url: $TOOLS/patch, send: patch}");
    let daemon = project.serve().await;

    for deed in ["echo $KEY >> file", r#"printf "\0$KEY" > binary"#, ": > $KEY"] {
        let id = uuid::Uuid::now_v7().to_string();
        let run = project.run_until(&daemon, &item(&id, deed), "dead").await;

        assert_contains(text(&run["detail"]), "secret");
        assert_eq!((&run["patch_hide_id"], &run["changed_files"]), (&Value::Null, &json!([])));
    }
}

#[tokio::test]
async fn the_patch_follows_what_is_ignored_or_forced_and_has_a_prepared_file_once_it_is_edited() {
    let source =
        Source::with("echo '*.log' > .gitignore; echo a > old.log; git add -f old.log").await;
    let project =
        with_shell(&format!("{}\nprepare: echo a | tee edited > untouched", source.key())).await;
    let daemon = project.serve().await;
    let steps = "echo pw > .env; echo a | tee forced.log > other.log; git add -f forced.log\necho .env >> .gitignore; echo b >> edited";

    let run = project.run_until(&daemon, &item("t-1", steps), "completed").await;

    assert_eq!(run["changed_files"], json!([".gitignore", "edited", "forced.log"]));
}

#[tokio::test]
async fn a_file_in_a_submodule_fails_the_run() {
    let module = "mkdir lib; git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,lib";
    let source = Source::with(module).await;
    let project = with_shell(&source.key()).await;
    route(&project, "[]");
    let daemon = project.serve().await;

    project.run_until(&daemon, &item("t-1", "echo a > outside"), "completed").await;
    let run = project.run_until(&daemon, &item("t-2", "echo a > lib/new"), "dead").await;

    assert_contains(text(&run["detail"]), "lib/new has changed, in a submodule");
    let run = project.run_until(&daemon, &item("t-3", "rmdir lib; echo a > lib"), "dead").await;
    assert_contains(text(&run["detail"]), "the submodule lib/ is gone");
}

#[tokio::test]
async fn what_the_goal_changes_in_a_submodule_is_undone() {
    let library = Source::with("echo a > file").await;
    let git = "git -c protocol.file.allow=always";
    let source =
        Source::with(&format!("{git} submodule add -q '{}' lib", library.path().display())).await;
    let goal = "goal: {command: 'echo b | tee lib/file > lib/out; test -f ok'}";
    let project =
        with_shell(&format!("{}\nprepare: {git} submodule update --init\n{goal}", source.key()))
            .await;
    let look = call("shell", json!({"script": "ls lib > ok; cat lib/file >> ok"}));
    project.model.script([answer("Not yet."), look, answer("Done.")]);
    let daemon = project.serve().await;

    let run = project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert_eq!(source.after(&diff(&daemon, &run).await, "cat ok").await, "file\na");
}

#[tokio::test]
async fn a_change_in_a_repository_that_prepare_fetched_fails_the_run_until_it_is_undone() {
    let library =
        Source::with("echo a | tee file > a.lock; ln -s file link; echo '*.o' > .gitignore").await;
    let url = format!("'{}'", library.path().display());
    let git = "git -c protocol.file.allow=always";
    let source =
        Source::with(&format!("{git} submodule add -q {url} lib; echo '*.lock' > .gitignore"))
            .await;
    let clones = format!("[ -d dep ] || (git clone -q {url} dep; git clone -q {url} dep/deeper)");
    let prepare = json!(format!("{git} submodule update --init; {clones}"));
    let project = with_shell(&format!("{}\nprepare: {prepare}", source.key())).await;
    route(&project, "[]");
    let daemon = project.serve().await;

    let harmless = "echo a | tee lib/file dep/file lib/x.o dep/x.o > outside\nrm -rf dep";
    let run = project.run_until(&daemon, &item("harmless", harmless), "completed").await;
    assert_eq!(run["changed_files"], json!(["outside"]));

    for (path, deed) in [
        ("dep/new", "touch dep/new"),
        ("lib/a.lock", "echo b >> lib/a.lock"),
        ("dep/deeper/file", "rm dep/deeper/file"),
        ("lib/file", &*format!("cd lib; echo b >> file; {COMMIT}")),
    ] {
        let run = project.run_until(&daemon, &item(path, deed), "dead").await;
        assert_contains(text(&run["detail"]), &format!("{path} has changed"));
    }

    let redrive = format!("/v1/queues/{}/redrive", project.queue_name("tickets"));
    let run = daemon.api.wait_for_run("dep/new", "dead").await;
    daemon.api.post_json(&redrive, &json!({"item_id": "dep/new"})).await.expect(200);
    daemon.wait_for_logs("dead-lettered", 5).await;
    std::fs::remove_file(folder_of(&project, &run).join("work/dep/new")).unwrap();
    daemon.api.post_json(&redrive, &json!({"item_id": "dep/new"})).await.expect(200);
    daemon.api.wait_for_run("dep/new", "completed").await;
}

#[tokio::test]
async fn a_fork_starts_from_its_checkpoints_files_and_a_checkout_goes_with_its_run() {
    let source = Source::with("echo a > file").await;
    let project = with_shell(&source.key()).await;
    route(&project, "[]");
    let mut daemon = project.serve().await;
    let run = project
        .run_until(&daemon, &item("t-1", "echo b >> file\necho c >> file; cat file"), "completed")
        .await;
    let events = daemon.api.events(&run).await;
    let first_round = events.iter().find(|event| event["type"] == "tools_completed").unwrap();
    let order = json!({"checkpoint": first_round["seq"], "once_calls": true});

    let fork = daemon.api.post_json(&run_path(&run, "/fork"), &order).await.expect(201).json();

    assert_eq!(
        said(&daemon.api.wait_for_run(text(&fork["item_id"]), "completed").await),
        "a\nb\nc"
    );
    daemon.stop().await;
    crate::upkeep::keep_for(&project, "1ms");
    let _daemon = project.serve().await;
    let is_gone = |run| !folder_of(&project, run).exists();
    eventually("the folders to go", async || (is_gone(&run) && is_gone(&fork)).then_some(())).await;
}
