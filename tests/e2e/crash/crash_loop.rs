//! An item that kills its worker is found and set aside. Its neighbours are not blamed.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn only_the_item_that_keeps_killing_the_daemon_is_dead_lettered() {
    let project = Project::on_rabbitmq().await;
    let _poison = project.model.hold(|chat| chat.input() == "Poison");
    let bystander = project.model.hold(|chat| chat.input() == "Bystander");
    let calls_about = |input| project.model.rounds_about(input).len();
    let wait_for_call = async |input, number| {
        let called = async || (calls_about(input) >= number).then_some(());
        eventually(&format!("call {number} about {input}"), called).await;
    };
    let mut daemon = project.serve().await;
    project.tickets().send(&item("poison", "Poison")).await;
    project.tickets().send(&item("bystander", "Bystander")).await;

    // Two crashes with both in flight make both suspects.
    wait_for_call("Poison", 1).await;
    wait_for_call("Bystander", 1).await;
    daemon.kill().await;
    daemon = project.start().await;
    wait_for_call("Poison", 2).await;
    wait_for_call("Bystander", 2).await;
    daemon.kill().await;
    bystander.release();

    // Each now runs alone, and only one goes on crashing.
    for call in 3..=5 {
        daemon = project.start().await;
        wait_for_call("Poison", call).await;
        daemon.kill().await;
    }
    let daemon = project.serve().await;

    let letter = project.dead_letters().take().await;
    assert_eq!(letter.reason(), "crash_loop");
    assert_eq!(letter.json()["id"], "poison");
    assert_eq!(daemon.api.wait_for_run("bystander", "completed").await["attempts"], 0);
    assert_eq!((calls_about("Poison"), calls_about("Bystander")), (5, 3));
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
