//! Files in groups, conversations, forks and outputs.

use super::*;

fn in_conversation(mut item: Value) -> Value {
    item["conversation_id"] = "c".into();
    item
}

#[tokio::test]
async fn an_output_passes_the_files_on_to_a_group_that_has_each_members() {
    let project = project_on("openai").await;
    project.agent("merge", "", "You merge.");
    project.curing("merge", "legs", "replies", "collect_size: 2");
    let head = "name: triage\nagent: triage\nqueue: $PROJECT-tickets\n";
    project.write(
        "triage.curing.yaml",
        &format!("{head}output: {{queue: $PROJECT-legs, files: true}}"),
    );
    let daemon = project.serve().await;
    daemon.api.put("/v1/hides/photo", JPEG.clone()).await.expect(201);
    let mut first = with_files("t-1", &[("a.png", &PNG)]);
    first["correlation_id"] = "both".into();
    project.run_until(&daemon, &first, "completed").await;

    let lone = json!({"id": "t-2", "correlation_id": "both", "hide_id": "photo"});
    daemon.api.enqueue(&project.queue_name("legs"), &lone).await.expect(202);

    let run = daemon.api.wait_for_run("t-2", "completed").await;
    let mut seen = last_files(&project);
    seen.sort();
    assert!(seen == [PNG.clone(), JPEG.clone()]);
    assert_eq!(text(&run["output"]).matches(", of ANALYSIS ").count(), 2, "{run}");

    project.write("triage.curing.yaml", &format!("{head}output: {{path: out/a.txt, files: true}}"));
    assert_contains(
        &project.cli(&["validate"]).await.failure(2),
        "is for a route that sends an item",
    );
}

#[tokio::test]
async fn a_conversation_keeps_its_files_and_an_unreadable_follow_up_dies_alone() {
    let project = project_on("openai").await;
    let held = project.model.server.hold(|_| true);
    let daemon = project.serve().await;
    project.submit(&daemon, &in_conversation(with_files("t-1", &[("a.png", &PNG)]))).await;
    project.model.wait_for_calls(1).await;

    let unreadable = in_conversation(with_files("t-2", &[("a.docx", OFFICE_FILE)]));
    assert_eq!(project.run_until(&daemon, &unreadable, "dead").await["reason"], "hide_unreadable");
    project.submit(&daemon, &in_conversation(with_files("t-3", &[("b.jpg", &JPEG)]))).await;
    daemon.wait_for_log("joined").await;
    held.release();
    daemon.api.wait_for_run("t-3", "completed").await;
    project.run_until(&daemon, &follow_up("c", "t-4", "And?"), "completed").await;

    assert_eq!(project.model.taken().len(), 3);
    assert!(last_files(&project) == [PNG.clone(), JPEG.clone()]);
}

#[tokio::test]
async fn a_fork_has_the_files_as_its_own_provider_takes_them() {
    let project = project_on("anthropic").await;
    project.set("providers.local", json!({"base_url": "$MODEL", "model": "two"}));
    project.model.play(|seen| match seen.results.first() {
        Some(_) => Move::Say("Done.".into()),
        None => Move::Call("lookup", json!({})),
    });
    let daemon = project.serve().await;
    let item = with_files("t-1", &[("a.pdf", &INVOICE)]);
    let run = project.run_until(&daemon, &item, "completed").await;

    for (checkpoint, provider) in
        [("tools_completed", "default"), ("tools_completed", "local"), ("admitted", "local")]
    {
        let order = json!({"checkpoint": checkpoint, "provider": provider});
        let fork = daemon.api.post_json(&run_path(&run, "/fork"), &order).await.expect(201).json();
        daemon.api.wait_for_run(text(&fork["item_id"]), "completed").await;

        let has_text = project.model.taken().pop().unwrap().to_string().contains(INVOICE_LINE);
        let is_native = last_files(&project) == [INVOICE.clone()];
        assert_eq!([is_native, has_text], [provider == "default", provider == "local"]);
    }
}
