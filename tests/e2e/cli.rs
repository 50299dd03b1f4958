//! `submit`, `run` and `runs`, on embedded queues unless a test says otherwise.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn items_submitted_with_no_daemon_run_when_one_starts() {
    let project = Project::embedded().await;
    project.agent("writer", "", "You write to {{customer}}.");
    project.curing("writer", "replies", "outgoing", "");
    project.write("ticket.txt", "Help");
    let tickets = project.queue_name("tickets");

    let submit = ["submit", &tickets, "ticket.txt", "--id", "t-1", "--var", "customer=Acme"];
    assert_eq!(project.cli(&submit).await.success(), "t-1");
    let daemon = project.serve().await;

    daemon.wait_for_logs("completed", 2).await;
    let of_writer = format!("queue={}", project.queue_name("replies"));
    assert_eq!(daemon.api.runs(&of_writer).await[0]["output"], "Re: Re: Help");
    assert_eq!(project.model.last_chat().said_by("system"), ["You write to Acme."]);
}

#[tokio::test]
async fn submitting_the_same_content_twice_makes_one_run() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let tickets = project.queue_name("tickets");

    let mut from_a_pipe = project.command(&["submit", &tickets, "-"]);
    let id = finish(&mut from_a_pipe, b"Help").await.success();
    let again = project.cli(&["submit", &tickets, "--text", "Help", "--json"]).await;

    assert_eq!(again.json_lines(), [json!({"id": id})]);
    daemon.wait_for_log("duplicate dropped").await;
    daemon.api.wait_for_run(&id, "completed").await;
    assert_eq!(project.model.rounds_about("Help"), [0]);
}

#[tokio::test]
async fn submit_with_no_daemon_reaches_rabbitmq() {
    let project = Project::on_rabbitmq().await;

    let submit = ["submit", &project.tickets().name, "--text", "Help"];
    project.cli(&submit).await.success();

    let _daemon = project.serve().await;
    assert_eq!(project.replies().take().await.answer(), "Re: Help");
}

#[tokio::test]
async fn submit_refuses_a_queue_that_no_curing_reads() {
    let project = Project::embedded().await;

    let refused = project.cli(&["submit", "misspelt", "--text", "Help"]).await;

    assert_ne!(refused.code, Some(0));
    assert_contains(&refused.stderr, "misspelt");
}

#[tokio::test]
async fn runs_are_listed_and_shown_with_or_without_a_daemon() {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let tickets = project.queue_name("tickets");
    daemon.api.enqueue(&tickets, &item("t-1", "Help")).await;
    daemon.api.enqueue(&tickets, &json!({"id": "t-2", "hide_id": "gone"})).await;
    let run = daemon.api.wait_for_run("t-1", "completed").await;
    daemon.api.wait_for_run("t-2", "dead").await;
    let run_id = text(&run["run_id"]);
    let expect_both_runs = async || {
        let table = project.cli(&["runs", "list"]).await.success();
        assert_contains(&table, "t-1");
        assert_contains(&table, "t-2");
        let dead = project.cli(&["runs", "list", "--status", "dead", "--json"]).await;
        let dead = dead.json_lines();
        assert_eq!((dead.len(), text(&dead[0]["reason"])), (1, "hide_unresolved"));
        assert_contains(&project.cli(&["runs", "show", run_id]).await.success(), "Re: Help");
        let shown = project.cli(&["runs", "show", run_id, "--json"]).await;
        assert_eq!(shown.json_lines()[0]["item_id"], "t-1");
        project.cli(&["runs", "show", "no-such-run"]).await.failure(1);
    };

    expect_both_runs().await;
    daemon.stop().await;
    project.set("api.listen", "127.0.0.1:0");
    expect_both_runs().await;
}

#[tokio::test]
async fn run_prints_the_answer_and_keeps_nothing() {
    let project = Project::embedded().await;
    project.agent("triage", "", "You work for {{customer}}.");
    let arguments = ["run", "triage", "-", "--var", "customer=Acme"];

    let plain = finish(&mut project.command(&arguments), b"Help").await;
    let record = finish(project.command(&arguments).arg("--json"), b"Help").await;

    assert_eq!(plain.success(), "Re: Help");
    assert_eq!(record.json_lines()[0]["output"], "Re: Help");
    assert_eq!(project.model.last_chat().said_by("system"), ["You work for Acme."]);
    assert!(!project.path("state").exists());
}

#[tokio::test]
async fn run_exits_1_and_says_why_when_the_run_fails() {
    let project = Project::embedded().await;
    project.agent("triage", "", "You work for {{customer}}.");

    let failed = project.cli(&["run", "triage", "--text", "Help"]).await;

    assert_contains(&failed.failure(1), "customer");
}

#[tokio::test]
async fn a_second_daemon_on_the_same_store_is_refused() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;

    let second = project.cli(&["serve"]).await;

    assert_contains(&second.failure(1), "currier.redb");
    daemon.api.get("/readyz").await.expect(200);
}

const DIRECTLY: &str = "note: acting directly on the store";

/// `has_store` looks behind the commands' backs.
async fn expect_only_input_to_create_a_store(project: &Project, has_store: impl AsyncFn() -> bool) {
    let tickets = project.queue_name("tickets");
    let on_the_store = [
        &["dlq", "list"][..],
        &["dlq", "drop", "--all"],
        &["queues", "list"],
        &["queues", "pause", &tickets],
        &["runs", "list"],
        &["runs", "redeliver", "--all"],
        &["hide", "get", "h-1"],
        &["store", "check"],
    ];
    for verb in on_the_store {
        assert_contains(&project.cli(verb).await.failure(2), "there is no store");
    }
    for verb in [&["reload"][..], &["submit", &tickets, "--text", "Help", "--wait"]] {
        assert_contains(&project.cli(verb).await.failure(1), "needs a daemon");
    }
    assert_contains(&project.cli(&["doctor"]).await.success(), "will be created");
    assert!(!has_store().await);

    let put = finish(&mut project.command(&["hide", "put", "--id", "h-1"]), b"Help").await;

    assert_contains(&put.stderr, "note: created a store");
    assert_contains(&put.stderr, DIRECTLY);
    assert!(has_store().await);
    for verb in on_the_store {
        let done = project.cli(verb).await;
        assert_contains(&done.stderr, DIRECTLY);
        assert_lacks(&done.stderr, "created");
        assert_lacks(&done.success(), "note:");
    }
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    assert_eq!(project.cli(&["dlq", "list"]).await.stderr, "");
}

#[tokio::test]
async fn only_input_creates_a_store_and_whoever_acts_on_it_directly_says_so() {
    let project = Project::embedded().await;
    expect_only_input_to_create_a_store(&project, async || project.path("state").exists()).await;
}

#[tokio::test]
async fn the_same_holds_for_the_tables_in_postgres() {
    let project = Project::embedded().await;
    let database = project.on_postgres("1h").await;
    let has_tables =
        async || database.finds("select from pg_namespace where nspname = 'currier'").await;
    expect_only_input_to_create_a_store(&project, has_tables).await;
}
