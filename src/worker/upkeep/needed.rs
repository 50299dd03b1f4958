//! The first half of a pass of retention: noting what is still needed.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use tokio::time::Instant;

use super::Upkeep;
use super::cutoffs::Cutoffs;
use crate::broker::Inbound;
use crate::data::item::Fallbacks;
use crate::run::{RunId, State};
use crate::store::{Result, Row, RunHead, Table, Target, Walk};
use crate::system::clock::Millis;
use crate::worker::journal::EARLIER_RUNS;
use crate::worker::{intake, outbox};

/// Stands for a hide's id or a plan's digest. Two that collide are only kept longer.
pub fn key_of(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

/// What one run's journal names. It is read again only if it has grown.
pub struct Named {
    seq: u32,
    hides_and_plans: Box<[u64]>,
    /// Boxed, since few have one, and very many runs may be asleep.
    earlier: Option<Box<RunId>>,
}

impl Named {
    fn of(state: &State) -> Self {
        let hides = state.hide_ids();
        let names = hides.iter().chain(&state.earlier_plans).chain([&state.plan]);
        Self {
            seq: state.seq,
            hides_and_plans: names.map(|name| key_of(name)).collect(),
            earlier: state.earlier_in_view().map(|earlier| Box::new(earlier.run)),
        }
    }
}

#[derive(Default)]
pub struct Needed {
    /// Each with how many earlier runs of its conversation are kept for it.
    pub runs: HashMap<RunId, usize>,
    /// By `key_of`.
    pub hides_and_plans: HashSet<u64>,
    /// What it needs is not known, so all that was stored or named since it began is kept.
    pub oldest_unread: Option<RunId>,
    /// Old runs whose items must still be known.
    pub dedup: HashSet<RunId>,
    /// When the oldest output was made that may yet go to a file. Newer claims on paths hold it off.
    pub oldest_output: Option<Millis>,
    /// Lasts from pass to pass.
    pub named: HashMap<RunId, Named>,
}

impl Upkeep {
    /// In the order in which work moves, so that nothing slips between two looks.
    pub(super) async fn note_needs(&self, cutoffs: &Cutoffs, needed: &mut Needed) -> Result<()> {
        self.note_runs(cutoffs, needed).await?;
        self.note_outbox(needed).await?;
        self.note_backlog(needed).await?;
        self.note_conversations(cutoffs, needed).await?;
        needed.named.retain(|run, _| needed.runs.contains_key(run));
        Ok(())
    }

    async fn note_runs(&self, cutoffs: &Cutoffs, needed: &mut Needed) -> Result<()> {
        let mut walk = Walk::new(&*self.store, Table::Runs);
        let mut start = Instant::now();
        while let Some(page) = walk.next_page().await? {
            for row in page {
                let Row::Run(head) = row else { continue };
                let is_needed =
                    !head.is_over() || self.is_kept_for_a_parent(&head, cutoffs).await?;
                if head.id.made_at() < cutoffs.dedup
                    && (is_needed || !ended_before(&head, cutoffs.dedup))
                {
                    needed.dedup.insert(head.id);
                }
                if is_needed {
                    self.note_run(head, needed).await?;
                }
            }
            give_way(&mut start).await;
        }
        Ok(())
    }

    /// Whether the run is old enough to go, and a run above it is still under way.
    async fn is_kept_for_a_parent(&self, head: &RunHead, cutoffs: &Cutoffs) -> Result<bool> {
        let mut above = head.parent.filter(|_| ended_before(head, cutoffs.runs.max(cutoffs.hides)));
        while let Some(run) = above
            && let Some(parent) = self.store.run(run).await?
        {
            if !parent.status.is_final() {
                return Ok(true);
            }
            above = parent.parent;
        }
        Ok(false)
    }

    /// Keeps the run, the earlier runs that it can recall, and the hides of them all.
    async fn note_run(&self, mut head: RunHead, needed: &mut Needed) -> Result<()> {
        for earlier_runs in (0..=EARLIER_RUNS).rev() {
            let run = head.id;
            if needed.runs.get(&run).is_some_and(|kept| *kept >= earlier_runs) {
                break;
            }
            needed.runs.insert(run, earlier_runs);
            if needed.named.get(&run).is_none_or(|named| named.seq != head.seq) {
                let Some(state) = self.journals.load_if_sound(run).await? else {
                    needed.named.remove(&run);
                    needed.oldest_unread = Some(needed.oldest_unread.unwrap_or(run).min(run));
                    break;
                };
                needed.named.insert(run, Named::of(&state));
            }
            let named = &needed.named[&run];
            needed.hides_and_plans.extend(&named.hides_and_plans);
            let Some(&earlier) = named.earlier.as_deref() else { break };
            let Some(earlier) = self.store.run(earlier).await? else { break };
            head = earlier;
        }
        Ok(())
    }

    async fn note_outbox(&self, needed: &mut Needed) -> Result<()> {
        for entry in self.store.outbox(None).await? {
            if let Some(head) = self.store.run(entry.run).await? {
                self.note_run(head, needed).await?;
            }
            // `redeliver` can turn any route that sends text into a `file` route.
            if outbox::address(&entry).is_none() {
                let oldest = needed.oldest_output.get_or_insert(entry.created_at);
                *oldest = entry.created_at.min(*oldest);
            }
            // The item that the entry carries may name a hide.
            if matches!(entry.target, Target::Queue { .. }) {
                for (_, body) in self.store.outbox_entries(vec![entry.id]).await? {
                    needed.hides_and_plans.extend(self.hides_named_in(&body));
                }
            }
        }
        Ok(())
    }

    async fn note_backlog(&self, needed: &mut Needed) -> Result<()> {
        let mut walk = Walk::new(&*self.store, Table::Backlog);
        while let Some(page) = walk.next_page().await? {
            for row in page {
                let Row::Message { message, .. } = row else { continue };
                let body = Inbound::embedded(message.id, message.body).body;
                needed.hides_and_plans.extend(self.hides_named_in(&body));
            }
        }
        Ok(())
    }

    fn hides_named_in(&self, body: &[u8]) -> Vec<u64> {
        let Ok(parsed) = intake::decode(body, Fallbacks::default(), &self.settings) else {
            return Vec::new();
        };
        let inline = usize::from(parsed.inline_hide.is_some());
        parsed.item.hide_ids().skip(inline).map(|id| key_of(id)).collect()
    }

    /// A conversation can go on, with all its history, for as long as its latest run is kept.
    async fn note_conversations(&self, cutoffs: &Cutoffs, needed: &mut Needed) -> Result<()> {
        let mut walk = Walk::new(&*self.store, Table::Conversations);
        let mut start = Instant::now();
        while let Some(page) = walk.next_page().await? {
            for row in page {
                let Row::Conversation { queue, run, .. } = row else { continue };
                // The table also holds the latest run of each group, which has no history.
                if self.plans.current(&queue).is_some_and(|today| today.plan.collect.is_some()) {
                    continue;
                }
                if needed.runs.get(&run) != Some(&EARLIER_RUNS)
                    && let Some(head) = self.store.run(run).await?
                    && !ended_before(&head, cutoffs.runs)
                {
                    self.note_run(head, needed).await?;
                }
            }
            give_way(&mut start).await;
        }
        Ok(())
    }
}

fn ended_before(head: &RunHead, cutoff: Millis) -> bool {
    head.status.is_final() && head.ended_at.is_some_and(|at| at < cutoff)
}

/// Sleeps for a part of the time that a step took, which leaves the store to the runs.
pub async fn give_way(start: &mut Instant) {
    tokio::time::sleep(start.elapsed() / 4).await;
    *start = Instant::now();
}
