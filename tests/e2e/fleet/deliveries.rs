//! An output that passes from one daemon to another.

use super::*;
use crate::routes::set_routes;

/// The sleeper's try at the old address ends with `status`, after the heir has repaired the route.
async fn thaw_after_a_repair(status: u16) {
    let project = Project::embedded().await;
    let database = project.on_postgres(ENDLESS_LEASE).await;
    set_routes(&project, &["{url: $TOOLS/old, give_up_after: 0s}"]);
    let first_try = project.tools.hold(|_| true);
    let mut sleeper = project.serve().await;
    let run = project.run_until(&sleeper, &item("t-1", "Help"), "completed").await;
    project.tools.wait_for_requests(1).await;
    sleeper.freeze().await;
    database.end_leases().await;
    let first_arrival = project.tools.requests()[0].arrived;
    project.tools.reply_with(move |sent| match sent.tool() {
        "old" if sent.arrived == first_arrival => Reply::new(status, ""),
        "old" => Reply::new(500, ""),
        _ => Reply::new(200, ""),
    });
    first_try.release();

    set_routes(&project, &["{url: $TOOLS/new}"]);
    let heir = project.serve().await;
    heir.wait_for_log("delivery failed").await;
    let repaired_try = project.tools.hold(|sent| sent.tool() == "new");
    heir.api.post(&run_path(&run, "/redeliver"), "").await.expect(200);
    project.tools.wait_for_requests(3).await;
    sleeper.signal(Signal::CONT);
    sleeper.wait_for_log("try overtaken").await;
    sleeper.stop().await;

    let delivery = async || heir.api.runs("").await.remove(0)["deliveries"][0].take();
    assert_eq!(delivery().await["state"], "pending");
    assert_eq!(delivery().await["error"], Value::Null);
    repaired_try.release();
    let is_delivered = async || (delivery().await["state"] == "delivered").then_some(());
    eventually("the repaired route to deliver", is_delivered).await;
    assert_eq!(project.tools.requests_to("new").len(), 1);
}

#[tokio::test]
async fn a_thawed_daemons_failed_try_does_not_undo_a_repair() {
    thaw_after_a_repair(500).await;
}

#[tokio::test]
async fn nor_does_its_success_at_the_old_address() {
    thaw_after_a_repair(200).await;
}

#[tokio::test]
async fn an_older_answer_leaves_the_file_that_another_daemon_wrote() {
    let project = Project::embedded().await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    set_routes(&project, &["{path: out/latest.md, give_up_after: 0s}"]);
    project.write("out", "A file, where a folder should be.");
    let mut first = project.serve().await;
    let older = project.run_until(&first, &item("t-1", "Older"), "completed").await;
    first.wait_for_log("delivery failed").await;
    std::fs::remove_file(project.path("out")).unwrap();
    project.run_until(&first, &item("t-2", "Newer"), "completed").await;
    first.stop().await;
    let second = project.serve().await;

    second.api.post(&run_path(&older, "/redeliver"), "").await.expect(200);

    second.wait_for_log("the file keeps a newer answer").await;
    assert_eq!(project.read("out/latest.md"), "Newer");
}
