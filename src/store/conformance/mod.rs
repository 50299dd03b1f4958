//! One suite for the `Store` trait, run on every back end. Names hold a NUL wherever they can.

/// Makes a test on each back end of every `async fn(&dyn Store)` that it names.
macro_rules! on_each_back_end {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use crate::store::conformance::back_ends;

            #[tokio::test]
            async fn redb() {
                let (store, _folder) = back_ends::redb().await;
                super::$case(&store).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL; scripts/test runs it"]
            async fn postgres() {
                super::$case(&back_ends::postgres(&back_ends::database().await)).await;
            }
        }
    )*};
}

mod back_ends;
mod fleet;
mod growth;
mod hides;
mod links;
mod queues;
mod rows;
mod runs;
mod tenants;

use std::sync::Arc;

use super::*;
use crate::run::{Event, State, Status};

const QUEUE: &str = "q\0";

fn head(run: u128, status: Status) -> RunHead {
    let id = RunId(run);
    let queue = QUEUE.into();
    RunHead { id, queue, status, admitted_at: run as u64, ..RunHead::of(&State::default()) }
}

fn events(times: Range<u64>) -> Vec<Stamped> {
    times.map(|at| Event::GoalOpen { message: "a\0\nb".into() }.at(at)).collect()
}

async fn append(store: &dyn Store, run: u128, advance: Advance, with: Attachments) -> bool {
    let append = Append { run: RunId(run), advance, events: &events(0..1), with: Arc::new(with) };
    store.append(append).await.unwrap()
}

fn from(claim: u32, seq: u32, head: Option<RunHead>) -> Advance {
    Advance::From { from: Fence { claim, seq }, head, is_driver: false }
}

/// Makes a run of one event.
async fn admit(store: &dyn Store, head: RunHead, with: Attachments) -> bool {
    append(store, head.id.0, from(0, 0, Some(head)), with).await
}

async fn add_run(store: &dyn Store, head: RunHead) {
    assert!(admit(store, head, Attachments::default()).await);
}

/// Adds one event, and gives the run this head.
async fn change(store: &dyn Store, head: RunHead, with: Attachments) {
    let now = store.run(head.id).await.unwrap().unwrap();
    assert!(append(store, head.id.0, from(now.claim, now.seq, Some(head)), with).await);
}

fn key(id: &str) -> ItemKey {
    ItemKey { queue: QUEUE.into(), id: id.into(), variant: String::new() }
}

fn known(run: u128) -> KnownItem {
    KnownItem { run: RunId(run), fingerprint: "f".into(), hide_id: None, at: 0 }
}

fn with_item(id: &str, run: u128) -> Attachments {
    let original = Some(Original { body: "body\0".into(), properties: vec![0, 255] });
    let item = NewItem { key: key(id), known: known(run), replaces: false, original };
    Attachments { item: Some(item), ..Attachments::default() }
}

fn turn(id: &str, after: Option<u128>) -> Option<ConversationTurn> {
    Some(ConversationTurn { queue: QUEUE.into(), id: id.into(), after: after.map(RunId) })
}

fn hide(id: &str, bytes: &[u8], stored_at: Millis) -> NewHide {
    let NewHide { info, tail, .. } = NewHide::of_bytes(bytes.into(), Some("k\0".into()));
    NewHide { id: id.into(), info: HideInfo { stored_at, ..info }, tail }
}

fn entry(run: u128, name: &str) -> (OutboxEntry, Vec<u8>) {
    let id = format!("{}.{name}", RunId(run));
    let body = format!("{name}\0").into_bytes();
    let entry = OutboxEntry::new(id, &State::new(RunId(run)), Target::Nowhere, &body);
    (OutboxEntry { queue: QUEUE.into(), ..entry }, body)
}

async fn settle(
    store: &dyn Store,
    removed: &[&OutboxEntry],
    rewritten: &[&OutboxEntry],
    is_holder: bool,
) -> bool {
    let owned = |entries: &[&OutboxEntry]| entries.iter().copied().cloned().collect();
    let settlement = Settlement {
        removed: owned(removed),
        rewritten: owned(rewritten),
        is_holder,
        ..Settlement::default()
    };
    store.settle(settlement).await.unwrap()
}

fn message(id: &str) -> (String, Queued) {
    (QUEUE.into(), Queued { id: id.into(), body: format!("{id}\0").into() })
}

async fn put(store: &dyn Store, batch: WriteBatch) {
    assert!(store.put(batch).await.unwrap());
}

async fn count(store: &dyn Store, status: Status) -> u64 {
    let runs = store.stats().await.unwrap().runs;
    runs.iter().filter(|runs| runs.status == status).map(|runs| runs.count).sum()
}
