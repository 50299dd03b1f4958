use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use super::disk::{Loss, Mishap};
use super::guarantees;
use super::operator::Wish;
use super::story::{Ending, Life, Run, Story};
use super::world::{Fault, world};
use crate::data::json;
use crate::run::{Event, Reason, Status};

/// A long run goes on past a failure, to show whether it is the only kind.
const FAILURES_FOR_EACH_CORE: usize = 10;

/// `CURRIER_TEST_SEEDS=FROM..TO` picks others, and `scripts/test` picks 1,000.
pub fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("CURRIER_TEST_SEEDS") else { return 0..100 };
    let (from, to) = seeds.split_once("..").expect("CURRIER_TEST_SEEDS must be FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// `CURRIER_TEST_JOURNALS=FOLDER` keeps each seed's, to show that a change of code changes none.
fn keep_journals(seed: u64, ending: &Ending) {
    if let Some(folder) = std::env::var_os("CURRIER_TEST_JOURNALS") {
        let kind = if ending.has_operator { "-operated" } else { "" };
        let file = std::path::Path::new(&folder).join(format!("{seed}{kind}.jsonl"));
        std::fs::write(file, journals(ending)).unwrap();
    }
}

fn journals(ending: &Ending) -> String {
    let events =
        ending.runs_and_forks().flat_map(|run| run.journal.iter().map(|it| (run.state.id, it)));
    events.map(|event| String::from_utf8(json::to_bytes(&event)).unwrap() + "\n").collect()
}

/// `None` after a panic, whose message is then in the test's output.
fn judged(story: impl FnOnce() -> Story + std::panic::UnwindSafe) -> Option<Ending> {
    let ending = catch_unwind(|| story().play()).ok()?;
    if catch_unwind(std::panic::AssertUnwindSafe(|| guarantees::check(&ending))).is_err() {
        let Ending { lives, world, .. } = &ending;
        println!("{lives:?}\n{:?}\n{:?}\n{}", world.struck, world.orders, journals(&ending));
        return None;
    }
    Some(ending)
}

fn failing_seeds(seeds: impl Iterator<Item = u64>, story: fn(u64) -> Story) -> Vec<u64> {
    let mut failing = Vec::new();
    for seed in seeds {
        match judged(|| story(seed)) {
            Some(ending) => keep_journals(seed, &ending),
            None => failing.push(seed),
        }
        if failing.len() == FAILURES_FOR_EACH_CORE {
            break;
        }
    }
    failing
}

fn play_every_seed(story: fn(u64) -> Story) {
    let cores = std::thread::available_parallelism().unwrap().get();
    let failing: Vec<_> = std::thread::scope(|scope| {
        let play_share =
            |first| scope.spawn(move || failing_seeds(seeds().skip(first).step_by(cores), story));
        let shares: Vec<_> = (0..cores).map(play_share).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let repeats: Vec<_> =
        failing.iter().map(|seed| format!("CURRIER_TEST_SEEDS={seed}..{}", seed + 1)).collect();
    assert!(repeats.is_empty(), "repeat these with {repeats:#?}");
}

#[test]
fn the_guarantees_hold_for_every_seed() {
    play_every_seed(Story::of_seed);
}

#[test]
fn orders_are_obeyed_for_every_seed() {
    play_every_seed(|seed| Story::of_seed(seed).with_operator());
}

#[test]
fn the_operator_gives_every_kind_of_order() {
    let mut events = BTreeSet::new();
    let mut has_paused = false;
    for seed in 0..20 {
        let [first, second] = [seed; 2].map(|seed| Story::of_seed(seed).with_operator().play());
        assert_eq!(journals(&first), journals(&second), "seed {seed}");
        events.extend(first.runs_and_forks().flat_map(Run::events).map(Event::name));
        let mut orders = first.world.orders.iter();
        has_paused |= orders
            .any(|order| matches!(order.wish, Wish::Pause(_)) && order.acknowledged_at.is_some());
    }
    assert!(has_paused);
    for event in ["approval_granted", "approval_denied", "cancel_requested", "cancelled", "forked"]
    {
        assert!(events.contains(event), "no story has {event}");
    }
}

/// The judge can fail: the story that passes reports a loss once the log is no longer synced.
#[test]
fn a_log_that_is_not_synced_is_caught_losing_work() {
    let play = |skips_wal_syncs| {
        let story =
            Story::of_lives(vec![Life { power_loss: Some(Loss::Dropped), ..life(500, false) }]);
        world(|world| {
            world.platter.skips_wal_syncs = skips_wal_syncs;
            // A full log would make the database durable.
            world.platter.wal_bytes = 1 << 20;
        });
        guarantees::check(&story.play());
    };
    play(false);
    let report = catch_unwind(|| play(true)).unwrap_err().downcast::<String>().unwrap();
    assert!(report.contains("G1 and G2: the runs' items, and those sent"), "{report}");
}

fn life(millis: u64, is_drained: bool) -> Life {
    Life { lasts: Duration::from_millis(millis), is_drained, mishap: None, power_loss: None }
}

/// Few seeds kill a run so often. The first of its five crashes can follow progress in the same life.
#[test]
fn five_kills_with_no_progress_between_them_are_a_crash_loop() {
    let endings = (200..1000).step_by(50).map(|first| {
        let lives = [first, 40, 40, 40, 40].map(|millis| life(millis, false));
        judged(|| Story::of_lives(lives.into())).unwrap()
    });
    let runs: Vec<_> = endings.flat_map(|ending| ending.runs).collect();
    let looped = runs.iter().filter(|run| {
        run.state.failure.as_ref().is_some_and(|failure| failure.reason == Reason::CrashLoop)
    });
    assert!(looped.flat_map(Run::events).any(|event| event.name() == "awaiting_tools"));
}

#[test]
fn a_seed_always_tells_the_same_story_and_the_stories_have_every_fault() {
    let mut struck = Vec::new();
    let mut events = BTreeSet::new();
    for seed in 0..60 {
        let [first, second] = [seed; 2].map(|seed| Story::of_seed(seed).play());
        assert_eq!(journals(&first), journals(&second), "seed {seed}");
        assert_eq!(first.world.exchanges, second.world.exchanges, "seed {seed}");
        assert_eq!(first.world.queues.published, second.world.queues.published, "seed {seed}");
        events.extend(first.events().map(|event| event.name()));
        struck.extend(first.world.struck);
    }
    assert!(Fault::ALL.iter().all(|fault| struck.contains(fault)));
    for event in [
        "message_injected",
        "group_assembled",
        "tool_unknown",
        "retry_scheduled",
        "provider_awaited",
        "tool_deferred",
        "tool_awaited",
        "released",
        "dead_lettered",
    ] {
        assert!(events.contains(event), "no story has {event}");
    }
}

/// The lives make the store, are killed, recover it, fill its log several times, and close it.
fn at_every_write_and_sync(mishap: Mishap, power_loss: Option<Loss>) {
    let calm = [life(500, false), life(5000, true)];
    for struck in 0..calm.len() {
        let operations = (1..).take_while(|&number| {
            let mut lives = calm[..=struck].to_vec();
            lives[struck] = Life { mishap: Some((number, mishap)), power_loss, ..calm[struck] };
            let ending = judged(|| Story::of_lives(lives));
            let ending = ending.unwrap_or_else(|| panic!("operation {number} of life {struck}"));
            assert!(ending.runs.iter().all(|run| run.state.status == Status::Completed));
            ending.world.platter.mishaps > 0
        });
        assert!(operations.count() > 30);
    }
}

#[test]
fn report_15_a_failed_write_or_sync_loses_nothing_and_blames_no_item() {
    at_every_write_and_sync(Mishap::Error, None);
}

#[test]
fn a_power_loss_that_drops_what_was_not_synced_loses_nothing() {
    at_every_write_and_sync(Mishap::Death, Some(Loss::Dropped));
}

#[test]
fn a_power_loss_that_tears_what_was_not_synced_loses_nothing() {
    at_every_write_and_sync(Mishap::Death, Some(Loss::Torn));
}
