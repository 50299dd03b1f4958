//! Exporting traces. An ending only leaves a note here, so no run ever waits for the collector.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Worker;
use crate::data::item::Item;
use crate::data::traceparent::TraceParent;
use crate::run::{RunId, State};
use crate::store::Result;
use crate::system::lock::lock;
use crate::telemetry::metrics::TRACES;
use crate::telemetry::traces::{self, Collector, Span};

/// A note is small, so this many ride out a collector's restart at full speed.
const MOST_WAITING: usize = 16_384;
const RUNS_PER_BATCH: usize = 128;
/// Under load, endings gather for this long and share a request.
const PAUSE: Duration = Duration::from_millis(200);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Tracer {
    /// Ended runs, with the length that each journal then had.
    waiting: Mutex<Vec<(RunId, u32)>>,
    noted: Notify,
    flushing: CancellationToken,
    exporter: TaskTracker,
}

impl Tracer {
    pub fn note(&self, state: &State) {
        if !state.item.is_traced || !state.status.has_ended() || self.exporter.is_empty() {
            return;
        }
        match lock(&self.waiting) {
            waiting if waiting.len() >= MOST_WAITING => TRACES.add(["dropped"], 1),
            mut waiting => waiting.push((state.id, state.seq)),
        }
        self.noted.notify_one();
    }

    pub async fn flush(&self) {
        self.flushing.cancel();
        self.exporter.close();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.exporter.wait()).await;
    }

    fn take_batch(&self) -> Vec<(RunId, u32)> {
        let mut waiting = lock(&self.waiting);
        let count = waiting.len().min(RUNS_PER_BATCH);
        waiting.drain(..count).collect()
    }
}

impl Worker {
    /// Decided once, on admission, because an output's bytes may depend on the journal alone.
    pub(super) fn join_trace(&self, item: &mut Item, header: Option<TraceParent>) {
        item.traceparent = item.traceparent.or(header);
        item.is_traced =
            self.settings.traces.is_some() && item.traceparent.is_none_or(TraceParent::is_sampled);
    }

    pub(super) fn start_tracer(self: &Arc<Self>) {
        ["sent", "failed", "dropped"].into_iter().for_each(|outcome| TRACES.add([outcome], 0));
        match self.settings.traces.clone().map(Collector::new) {
            Some(Ok(collector)) => drop(self.tracer.exporter.spawn(self.clone().export(collector))),
            Some(Err(cause)) => tracing::warn!(cause, "cannot export traces"),
            None => {}
        }
    }

    async fn export(self: Arc<Self>, collector: Collector) {
        let (tracer, mut is_failing) = (&self.tracer, false);
        loop {
            let batch = tracer.take_batch();
            if batch.is_empty() {
                if tracer.flushing.is_cancelled() {
                    return;
                }
                let gathering = async {
                    tracer.noted.notified().await;
                    tokio::time::sleep(PAUSE).await;
                };
                tracer.flushing.run_until_cancelled(gathering).await;
                continue;
            }
            let (mut spans, mut runs) = (Vec::new(), 0);
            for (run, seq) in batch {
                match self.spans(run, seq).await {
                    Ok(own) => {
                        runs += u64::from(!own.is_empty());
                        spans.extend(own);
                    }
                    Err(_) => TRACES.add(["failed"], 1),
                }
            }
            let outcome = collector.export(&spans).await;
            TRACES.add([if outcome.is_ok() { "sent" } else { "failed" }], runs);
            match (std::mem::replace(&mut is_failing, outcome.is_err()), outcome) {
                (false, Err(cause)) => tracing::warn!(cause, "cannot export traces"),
                (true, Ok(())) => tracing::info!("exporting traces again"),
                _ => {}
            }
        }
    }

    async fn spans(&self, run: RunId, seq: u32) -> Result<Vec<Span>> {
        let mut journal = self.store.journal(run, 0).await?;
        journal.truncate(seq as usize);
        if journal.is_empty() {
            return Ok(Vec::new());
        }
        let plan = self.plans.get(&*self.store, &State::fold(run, &journal).plan).await?;
        Ok(traces::of_last_ending(run, &journal, &plan, &self.settings))
    }
}
