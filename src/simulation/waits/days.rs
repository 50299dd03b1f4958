//! Waits of days, through kills, steps of the clock and retention.

use super::super::disk::Loss;
use super::super::story::{live, read_runs};
use super::*;
use crate::system::clock;

const DAY_SECONDS: u64 = 86_400;
const DAY: Duration = Duration::from_secs(DAY_SECONDS);
/// Every simulated day takes real seconds, so retention is set in hours.
const HOUR: Duration = Duration::from_secs(3600);
const MINUTE: Duration = Duration::from_secs(60);

fn published(queue: &str) -> usize {
    world(|world| world.queues.depth(queue))
}

fn step_clock(days: i64) {
    world(|world| world.step_clock(days * DAY.as_millis() as i64));
}

#[test]
fn sleepers_hold_no_place_and_outlast_a_kill_and_steps_of_the_clock() {
    const SLEEPERS: usize = 150;
    begin(1);
    for number in 0..SLEEPERS {
        order(&format!("sleeper-{number}"), &json!([sleeping(3 * DAY_SECONDS)]), json!({}));
    }
    order("last", &json!("Done."), json!({}));
    let first = async {
        let daemon = Daemon::start().await;
        sleep(MINUTE).await;
        daemon.until_all_are(SLEEPERS, Status::Waiting).await;
        assert_eq!(published("done"), 1);
    };
    live(first, Some(Loss::Dropped));

    let second = async {
        let daemon = Daemon::start().await;
        step_clock(-2);
        sleep(MINUTE).await;
        step_clock(4);
        sleep(2 * MINUTE).await;
        assert_eq!(published("done"), 1);
        step_clock(2);
        sleep(2 * MINUTE).await;
        daemon.until_all_are(SLEEPERS + 1, Status::Completed).await;
    };
    live(second, None);

    for run in &live(read_runs(), None).unwrap()[..SLEEPERS] {
        assert_eq!((run.count("wait_ended"), run.count("started"), run.state.attempts), (1, 2, 0));
    }
}

#[test]
fn a_held_item_and_a_held_delivery_outlast_kills_and_retention_and_go_once() {
    begin(1);
    let due = clock::timestamp(clock::now() + clock::millis(HOUR));
    order("held", &json!("follow up"), json!({"payload": {"due": due}}));
    let life = |hours: u32, expected: [usize; 2]| {
        let watching = async {
            let daemon = Daemon::start().await;
            sleep(HOUR * hours - MINUTE).await;
            let stats = daemon.store.stats().await.unwrap();
            assert_eq!(stats.outbox_pending, 0);
            assert!(stats.runs.iter().all(|runs| runs.oldest_admitted_at.is_none()));
            assert_eq!([published("done"), published("later")], expected);
            daemon.heads().await.len()
        };
        live(watching, Some(Loss::Dropped)).unwrap()
    };

    assert_eq!(life(1, [0, 0]), 1);
    assert!(world(|world| world.exchanges.is_empty()));
    assert_eq!(life(10, [1, 0]), 1);
    assert_eq!(life(2, [1, 1]), 0);
}

#[test]
fn a_held_follow_up_leaves_its_conversation_free_and_then_continues_it() {
    begin(1);
    let due = clock::timestamp(clock::now() + clock::millis(MINUTE));
    order("reminder", &json!("Remind."), json!({"conversation_id": "c", "payload": {"due": due}}));
    order("question", &json!("Hello."), json!({"conversation_id": "c"}));
    let life = async {
        let daemon = Daemon::start().await;
        daemon.until_all_are(1, Status::Completed).await;
        daemon.until_all_are(2, Status::Completed).await;
        daemon.store.conversation("orders", "c").await.unwrap()
    };

    let latest = live(life, None).unwrap();

    let runs = live(read_runs(), None).unwrap();
    let of = |id: &str| &runs.iter().find(|run| run.state.item.id == id).unwrap().state;
    assert_eq!(of("reminder").continues.map(|earlier| earlier.run), Some(of("question").id));
    assert_eq!(latest, Some(of("reminder").id));
}

#[test]
fn retention_keeps_a_tree_for_as_long_as_its_root_lives() {
    begin(1);
    let middle = json!([delegating(&json!("Deep."))]);
    order("root", &json!([delegating(&middle), sleeping(9 * HOUR.as_secs())]), json!({}));
    let life = async {
        let daemon = Daemon::start().await;
        sleep(9 * HOUR - MINUTE).await;
        assert_eq!(daemon.heads().await.len(), 3);

        sleep(HOUR).await;
        let heads = daemon.heads().await;
        let record = daemon.worker.inspector.record(heads[0].id).await.unwrap();
        assert_eq!(heads.len(), 1);
        assert!(record.output.unwrap().starts_with("Deep. | The wait is over"));
        assert_eq!(record.children[0].status, Status::Completed);
    };
    live(life, None).unwrap();
}
