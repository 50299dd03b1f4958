//! A busy daemon must not keep short items that an idle one could run.
//!
//! <https://github.com/RichardKnop/machinery/issues/126>

use super::*;

const LONG: &str = "long";
const SHORT: [&str; 5] = ["short-1", "short-2", "short-3", "short-4", "short-5"];

/// Starts a daemon with one slot for each queue, and gives it the long item and one to wait behind it.
async fn start_a_busy_daemon(project: &Project, queues: &[&str]) -> Daemon {
    for queue in queues {
        set_concurrency(project, queue, 1);
    }
    let daemon = project.serve().await;
    project.tickets().send(&ticket(LONG)).await;
    project.tools.wait_for_requests(1).await;
    project.tickets().send(&ticket(SHORT[0])).await;
    daemon.api.wait_for_run(SHORT[0], "queued").await;
    daemon
}

async fn in_a_fleet(project: Project, queues: &[&str]) {
    let _database = project.on_postgres("1h").await;
    let long = project.tools.hold(|request| is_refund_for(request, LONG));
    let busy = start_a_busy_daemon(&project, queues).await;
    let idle = project.serve().await;

    for (id, queue) in SHORT[1..].iter().zip(queues.iter().cycle()) {
        project.queue(queue).send(&ticket(id)).await;
    }

    check(&project, &[&busy, &idle], &SHORT).await;
    long.release();
    check(&project, &[&busy, &idle], &[LONG]).await;
}

#[tokio::test]
async fn report_12_in_a_fleet_every_short_item_finishes_while_the_long_one_runs() {
    in_a_fleet(project().await, &["tickets"]).await;
}

#[tokio::test]
async fn report_12_and_so_it_does_with_several_queues() {
    let project = project().await;
    for queue in ["letters", "faxes"] {
        project.agent(queue, "skills: [crm]", "You sort them.");
        project.curing(queue, queue, "replies", "");
    }
    in_a_fleet(project, &["tickets", "letters", "faxes"]).await;
}

/// What a daemon has admitted to its own store, no other can take.
#[tokio::test]
async fn report_12_on_redb_one_item_for_each_slot_waits_and_the_rest_go_elsewhere() {
    let project = project().await;
    let long = project.tools.hold(|request| is_refund_for(request, LONG));
    let busy = start_a_busy_daemon(&project, &["tickets"]).await;
    wait_for_consumers(&project.tickets(), 0).await;
    project.set("store.path", "state/second.redb");
    let idle = project.serve().await;

    for id in &SHORT[1..] {
        project.tickets().send(&ticket(id)).await;
    }

    check(&project, &[&busy, &idle], &SHORT[1..]).await;
    long.release();
    check(&project, &[&busy, &idle], &[LONG, SHORT[0]]).await;
}
