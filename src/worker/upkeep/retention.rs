//! Retention. Each pass first notes what is still needed, and then removes the rest in small steps.
//!
//! What comes to be needed during a pass is safe too: admission renews a hide's time, and a row that
//! has changed since it was read is not removed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Upkeep;
use crate::data::item::Fallbacks;
use crate::route::FILE_CLAIM;
use crate::run::RunId;
use crate::store::{Result, Row, RunHead, Table, Target, Walk};
use crate::system::clock::{self, Millis};
use crate::telemetry::metrics;
use crate::worker::journal::EARLIER_RUNS;
use crate::worker::{intake, outbox};

const FIRST_PASS_WITHIN: Duration = Duration::from_secs(60);

/// A hide is stamped at most this long before its run gets an id.
const ADMISSION_MILLIS: Millis = 60_000;

/// Freeing a hide takes time by its size, and other writes wait meanwhile.
const BYTES_PER_STEP: u64 = 64 * 1024 * 1024;

/// What ended, or was last used, before these has expired.
struct Cutoffs {
    runs: Millis,
    hides: Millis,
    dedup: Millis,
}

#[derive(Default)]
struct Needed {
    /// Each with how many earlier runs of its conversation are kept for it.
    runs: HashMap<RunId, usize>,
    hides: HashSet<String>,
    /// Which hides it needs is not known, so all that were stored or named since it began are kept.
    oldest_unread: Option<RunId>,
    /// Old runs whose items must still be known.
    dedup: HashSet<RunId>,
    /// When the oldest output was made that may yet go to a file. Newer claims on paths hold it off.
    oldest_output: Option<Millis>,
}

impl Upkeep {
    pub(super) async fn keep_retention(self: Arc<Self>) -> Result<()> {
        let kept = self.settings.retention;
        let interval = (kept.runs.min(kept.hides).min(kept.dedup) / 10)
            .clamp(Duration::from_secs(1), Duration::from_secs(3600));
        let passes = async {
            tokio::time::sleep(interval.min(FIRST_PASS_WITHIN)).await;
            loop {
                if let Err(error) = self.expire().await {
                    // One unreadable record must not stop a store that still works.
                    self.store.ping().await?;
                    tracing::error!(%error, "retention gave up this pass; run `currier store check`");
                }
                tokio::time::sleep(interval).await;
            }
        };
        self.lifecycle.draining().run_until_cancelled(passes).await.unwrap_or(Ok(()))
    }

    async fn expire(&self) -> Result<()> {
        let kept = self.settings.retention;
        let now = clock::now();
        let before = |span| now.saturating_sub(clock::millis(span));
        let cutoffs = Cutoffs {
            runs: before(kept.runs),
            hides: before(kept.hides),
            dedup: before(kept.dedup),
        };
        let is_ours = match self.store.fleet() {
            Some(fleet) => fleet.duties().await?.is_leader,
            None => true,
        };
        if is_ours {
            // In the order in which work moves, so that nothing slips between two looks.
            let mut needed = Needed::default();
            self.note_runs(&cutoffs, &mut needed).await?;
            self.note_outbox(&mut needed).await?;
            self.note_backlog(&mut needed).await?;
            self.note_conversations(&cutoffs, &mut needed).await?;
            self.remove_expired(&cutoffs, &needed).await?;
        }
        for run in self.harnesses.runs_with_folders(cutoffs.runs).await {
            if self.store.run(run).await?.is_none() {
                self.harnesses.folder(run).remove().await;
            }
        }
        Ok(())
    }

    async fn note_runs(&self, cutoffs: &Cutoffs, needed: &mut Needed) -> Result<()> {
        let mut walk = Walk::new(&*self.store, Table::Runs);
        let mut start = Instant::now();
        while let Some(page) = walk.next_page().await? {
            for row in page {
                let Row::Run(head) = row else { continue };
                if !head.status.is_final() {
                    needed.dedup.insert(head.id);
                    self.note_run(head.id, needed).await?;
                } else if head.id.made_at() < cutoffs.dedup && !ended_before(&head, cutoffs.dedup) {
                    needed.dedup.insert(head.id);
                }
            }
            give_way(&mut start).await;
        }
        Ok(())
    }

    /// Keeps the run, the earlier runs that it can recall, and the hides of them all.
    async fn note_run(&self, mut run: RunId, needed: &mut Needed) -> Result<()> {
        for earlier_runs in (0..=EARLIER_RUNS).rev() {
            if needed.runs.get(&run).is_some_and(|kept| *kept >= earlier_runs) {
                break;
            }
            needed.runs.insert(run, earlier_runs);
            let Some(state) = self.journals.load_if_sound(run).await? else {
                needed.oldest_unread = Some(needed.oldest_unread.unwrap_or(run).min(run));
                break;
            };
            needed.hides.extend(state.hide_ids());
            let Some(earlier) = state.earlier_in_view() else { break };
            run = earlier.run;
        }
        Ok(())
    }

    async fn note_outbox(&self, needed: &mut Needed) -> Result<()> {
        for entry in self.store.outbox(None).await? {
            self.note_run(entry.run, needed).await?;
            // `redeliver` can turn any route that sends text into a `file` route.
            if outbox::address(&entry).is_none() {
                let oldest = needed.oldest_output.get_or_insert(entry.created_at);
                *oldest = entry.created_at.min(*oldest);
            }
            // The item that the entry carries may name a hide.
            if matches!(entry.target, Target::Queue { .. }) {
                for (_, body) in self.store.outbox_entries(vec![entry.id]).await? {
                    needed.hides.extend(self.hide_named_in(&body));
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
                needed.hides.extend(self.hide_named_in(&message.body));
            }
        }
        Ok(())
    }

    fn hide_named_in(&self, body: &[u8]) -> Option<String> {
        let parsed = intake::decode(body, Fallbacks::default(), &self.settings).ok()?;
        if parsed.inline_hide.is_some() { None } else { parsed.item.hide_id }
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
                if self.store.run(run).await?.is_some_and(|head| !ended_before(&head, cutoffs.runs))
                {
                    self.note_run(run, needed).await?;
                }
            }
            give_way(&mut start).await;
        }
        Ok(())
    }

    async fn remove_expired(&self, cutoffs: &Cutoffs, needed: &Needed) -> Result<()> {
        for (table, kind) in [
            (Table::Runs, "run"),
            (Table::Hides, "hide"),
            (Table::Items, "dedup"),
            (Table::Cache, "cache"),
            (Table::Conversations, "conversation"),
            (Table::Marks, "file_claim"),
        ] {
            let mut walk = Walk::new(&*self.store, table);
            let mut start = Instant::now();
            while let Some(page) = walk.next_sound_page().await? {
                let mut expired = Vec::new();
                let mut bytes = 0;
                for row in page {
                    if self.has_expired(&row, cutoffs, needed).await? {
                        if let Row::Hide { info, .. } = &row {
                            bytes += info.size;
                        }
                        expired.push(row);
                    }
                    if bytes >= BYTES_PER_STEP {
                        self.finish_step(kind, std::mem::take(&mut expired), &mut start).await?;
                        bytes = 0;
                    }
                }
                self.finish_step(kind, expired, &mut start).await?;
            }
        }
        Ok(())
    }

    async fn has_expired(&self, row: &Row, cutoffs: &Cutoffs, needed: &Needed) -> Result<bool> {
        Ok(match row {
            Row::Run(head) => {
                ended_before(head, cutoffs.runs) && !needed.runs.contains_key(&head.id)
            }
            Row::Hide { id, info } => {
                let is_before = |run: RunId| info.stored_at + ADMISSION_MILLIS < run.made_at();
                info.stored_at < cutoffs.hides
                    && !needed.hides.contains(id)
                    && needed.oldest_unread.is_none_or(is_before)
            }
            Row::Item { known, .. } => {
                known.at.max(known.run.made_at()) < cutoffs.dedup
                    && !needed.dedup.contains(&known.run)
            }
            Row::Cached { cached, .. } => {
                cached.expires_at <= clock::now()
                    || matches!(self.store.hide(&cached.hide_id).await, Ok(None))
            }
            Row::Conversation { run, .. } => {
                run.made_at() < cutoffs.runs && self.store.run(*run).await?.is_none()
            }
            Row::Counter { name, counter } => {
                name.starts_with(FILE_CLAIM)
                    && counter.at < cutoffs.runs
                    && needed.oldest_output.is_none_or(|oldest| counter.at < oldest)
            }
            _ => false,
        })
    }

    async fn finish_step(&self, kind: &str, expired: Vec<Row>, start: &mut Instant) -> Result<()> {
        let count = expired.len() as u64;
        if count > 0 {
            self.store.remove(expired).await?;
            metrics::EXPIRED.add([kind], count);
        }
        give_way(start).await;
        Ok(())
    }
}

fn ended_before(head: &RunHead, cutoff: Millis) -> bool {
    head.status.is_final() && head.ended_at.is_some_and(|at| at < cutoff)
}

/// Sleeps for a part of the time that a step took, which leaves the store to the runs.
async fn give_way(start: &mut Instant) {
    tokio::time::sleep(start.elapsed() / 4).await;
    *start = Instant::now();
}
