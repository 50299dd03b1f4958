//! What counts toward `crash_loop`. The item that kills the daemon is in `reports::poison`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_run_that_keeps_panicking_dies_alone() {
    const BYSTANDERS: [&str; 2] = ["one", "two"];
    let project = Project::on_rabbitmq().await;
    project.model.reply_with(|chat| match (chat.round(), chat.input()) {
        (0, "poison") => call("lookup", json!({})),
        (0, _) => call("refund", json!({})),
        _ => answer("Done."),
    });
    let refunds = project.tools.hold(|_| true);
    let mut daemon = project.serve_with(&[("CURRIER_PANIC_AT", "before:tool:lookup")]).await;
    for id in BYSTANDERS {
        project.tickets().send(&item(id, id)).await;
    }
    project.tools.wait_for_requests(BYSTANDERS.len()).await;

    project.tickets().send(&item("poison", "poison")).await;

    daemon.wait_for_logs("the run panicked", 2).await;
    refunds.release();
    let letter = project.dead_letters().take().await;
    assert_eq!((letter.reason(), &letter.json()["id"]), ("crash_loop".into(), &json!("poison")));
    assert_eq!(daemon.logged("the run panicked").len(), 5);
    project.tickets().send(&item("later", "later")).await;
    for id in BYSTANDERS.into_iter().chain(["later"]) {
        let run = daemon.api.wait_for_run(id, "completed").await;
        assert_eq!((&run["attempts"], tool_events(&run)), (&json!(0), vec!["refund:ok".into()]));
        assert_eq!(project.model.rounds_about(id), [0, 1]);
    }
    assert_eq!((project.tools.count(), project.model.rounds_about("poison")), (3, vec![0]));
    daemon.stop().await;
}

#[tokio::test]
async fn progress_between_crashes_resets_the_count() {
    const ROUNDS: usize = 7;
    let project = Project::on_rabbitmq().await;
    project.agent("triage", "skills: [crm]\ntool_rounds: 10", "You take your time.");
    project.model.reply_with(|chat| match chat.round() {
        ROUNDS => answer("Done."),
        round => call("lookup", json!({"round": round})),
    });
    let hold = |round| project.model.hold(move |chat| chat.round() == round);
    let holds: Vec<_> = (0..ROUNDS).map(hold).collect();
    let mut daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Help")).await;

    for (round, hold) in holds.into_iter().enumerate() {
        let reached = async || project.model.rounds_about("Help").contains(&round).then_some(());
        eventually(&format!("round {round}"), reached).await;
        daemon.kill().await;
        hold.release();
        daemon = project.start().await;
    }

    assert_eq!(project.replies().take().await.answer(), "Done.");
    assert_eq!(project.tools.count(), ROUNDS);
}
