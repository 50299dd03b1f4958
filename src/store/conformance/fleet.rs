//! What only PostgreSQL has: several daemons on one store.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::*;

async fn fleet_of<const N: usize>() -> [Postgres; N] {
    let url = back_ends::database().await;
    let stores = [(); N].map(|()| back_ends::postgres(&url));
    let joined = stores.iter().map(|store| store.join(vec![QUEUE.into()], vec![QUEUE.into()]));
    try_join_all(joined).await.unwrap();
    stores
}

async fn take(store: &Postgres, offer: Offer) -> Vec<u128> {
    let runs = store.take_runs(QUEUE, offer, 100, &[]).await.unwrap();
    let mut runs: Vec<_> = runs.iter().map(|run| run.0).collect();
    runs.sort();
    runs
}

async fn take_when_offered(store: &Postgres, offer: Offer) -> Vec<u128> {
    let offered = async {
        while !store.survey().await.unwrap().runs.contains(&(QUEUE.into(), offer)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), offered).await.expect("nothing was offered");
    take(store, offer).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn of_daemons_that_race_one_wins() {
    let stores: [_; 4] = fleet_of().await;
    runs::race(&stores.each_ref().map(|store| store as &dyn Store)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_run_is_taken_unstarted_only_once_and_its_first_holder_is_fenced_off() {
    let [first, second, third] = fleet_of().await;
    let drive = async |store| {
        let advance =
            Advance::From { from: Fence { claim: 0, seq: 1 }, head: None, is_driver: true };
        append(store, 1, advance, Attachments::default()).await
    };
    add_run(&first, head(9, Status::Running)).await;
    add_run(&first, head(1, Status::Queued)).await;
    assert_eq!(take_when_offered(&second, Offer::Unstarted).await, [1]);

    add_run(&first, head(2, Status::Queued)).await;

    assert_eq!(take_when_offered(&third, Offer::Unstarted).await, [2]);
    assert_eq!([drive(&first).await, drive(&second).await], [false, true]);
    assert_eq!(second.holdings().await.unwrap().0, [(RunId(1), QUEUE.into())]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_daemon_gives_up_idle_runs_as_it_drains_and_the_rest_as_it_leaves() {
    let [leaver, heir] = fleet_of().await;
    for (run, status) in (1..).zip([Status::Waiting, Status::Running, Status::Parked]) {
        add_run(&leaver, head(run, status)).await;
    }
    let outbox = vec![entry(3, "a")];
    let messages = vec![message("m")];
    let ids = vec![outbox[0].0.id.clone()];
    put(&leaver, WriteBatch { outbox, messages, ..WriteBatch::default() }).await;
    assert_eq!(leaver.peek(QUEUE, 9).await.unwrap().len(), 1);
    let takings = async || {
        let entries = heir.take_entries().await.unwrap();
        let messages = heir.peek(QUEUE, 9).await.unwrap();
        (take(&heir, Offer::Orphaned).await, entries.len(), messages.len())
    };
    assert_eq!(takings().await, (vec![], 0, 0));

    leaver.publish(Presence { is_draining: true, is_impeded: false });
    assert_eq!(take_when_offered(&heir, Offer::Orphaned).await, [1]);
    assert!(!heir.duties().await.unwrap().is_leader);
    leaver.close().await.unwrap();

    assert_eq!(takings().await, (vec![2], 1, 1));
    assert!(leaver.held_entries(ids.clone()).await.unwrap().is_empty());
    assert_eq!(heir.held_entries(ids).await.unwrap().len(), 1);
    assert!(heir.duties().await.unwrap().is_leader);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn each_orphan_goes_to_one_heir() {
    let [leaver, heirs @ ..] = fleet_of::<4>().await;
    join_all((1..=200).map(|run| add_run(&leaver, head(run, Status::Running)))).await;
    leaver.close().await.unwrap();

    let mut taken = join_all(heirs.iter().map(|heir| take(heir, Offer::Orphaned))).await.concat();

    taken.extend(take(&heirs[0], Offer::Orphaned).await);
    taken.sort();
    assert_eq!(taken, (1..=200).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn only_its_holder_records_a_try_at_an_entry_and_anyone_repairs_it() {
    let [leaver, heir, other] = fleet_of().await;
    put(&leaver, WriteBatch { outbox: vec![entry(1, "a")], ..WriteBatch::default() }).await;
    leaver.close().await.unwrap();
    let taken = heir.take_entries().await.unwrap().remove(0);

    assert!(!settle(&leaver, &[], &[&taken], true).await);
    assert!(!settle(&leaver, &[&taken], &[], true).await);
    assert_eq!(heir.holdings().await.unwrap().1.len(), 1);

    assert!(settle(&other, &[], &[&taken], false).await);
    assert_eq!(other.holdings().await.unwrap().1.len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_daemon_is_outdated_once_a_newer_one_has_migrated() {
    let url = back_ends::database().await;
    let store = back_ends::postgres(&url);
    store.join(vec![], vec![]).await.unwrap();
    assert!(!store.duties().await.unwrap().is_outdated);

    back_ends::execute(&url, "update currier.meta set format = format + 1").await;

    assert!(store.duties().await.unwrap().is_outdated);
}
