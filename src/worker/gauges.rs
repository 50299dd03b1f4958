//! The gauges, which are read afresh for each scrape.

use std::time::Duration;

use super::Worker;
use crate::store::{Result, StoreStats};
use crate::system::clock;
use crate::telemetry::metrics::{self, *};

/// A scrape must not wait out an outage of the store, which is when it is wanted most.
const STORE_PATIENCE: Duration = Duration::from_secs(3);

impl Worker {
    pub async fn metrics(&self) -> Result<String> {
        let broker = self.broker.get();
        let (stats, queues) = match self.store_outage() {
            None => tokio::time::timeout(STORE_PATIENCE, self.share_of_census())
                .await
                .ok()
                .transpose()?,
            Some(_) => None,
        }
        // Another daemon takes over from one that has lost the store, so old figures would double.
        .or_else(|| self.is_in_fleet().then(Default::default))
        .unzip();
        let depths = match (broker, queues) {
            (Some(broker), Some(queues)) => Some((broker.depths(&queues).await, queues)),
            (_, queues) => queues.map(|queues| (Default::default(), queues)),
        };
        // Scrapes that overlap must not see each other's zeros.
        let _rendering = crate::system::lock::lock(&self.rendering);
        if let Some((stats, (depths, queues))) = stats.zip(depths) {
            QUEUE_DEPTH.zero_all();
            for queue in queues {
                let waiting = u64::from(depths.get(&queue).copied().unwrap_or_default())
                    + stats.backlog.get(&queue).copied().unwrap_or_default();
                QUEUE_DEPTH.set([&queue], waiting as f64);
            }
            set_store_gauges(&stats);
        }
        self.providers.update_gauges();
        for (runner, enabled) in self.harnesses.all() {
            RUNNER_PAUSED.set([runner.as_str()], enabled.paused_until().is_some().into());
        }
        self.gates
            .all()
            .iter()
            .for_each(|(queue, gate)| QUEUE_PAUSED.set([queue], gate.is_paused().into()));
        self.free_bytes().inspect(|free| STORE_FREE_BYTES.set([], *free as f64));
        DISK_LOW.set([], self.disk_trouble().is_some().into());
        STORE_CONNECTED.set([], self.store_outage().is_none().into());
        BROKER_CONNECTED.set([], broker.is_none_or(|broker| broker.is_connected()).into());
        BROKER_BLOCKED.set([], broker.is_some_and(|broker| broker.is_blocked()).into());
        READY.set([], self.trouble().is_none().into());
        Ok(metrics::render())
    }

    /// What is true of a whole fleet is reported by one daemon, and as zero by the others.
    async fn share_of_census(&self) -> Result<(StoreStats, Vec<String>)> {
        let Some(fleet) = self.store.fleet() else {
            return Ok((self.store.stats().await?, self.queues().into_iter().collect()));
        };
        let duties = fleet.duties().await?;
        let mut stats = StoreStats::default();
        if duties.is_leader {
            stats = self.store.stats().await?;
        } else {
            for queue in &duties.queues {
                stats.backlog.insert(queue.clone(), self.store.backlog(queue).await?);
            }
        }
        Ok((stats, duties.queues))
    }
}

fn set_store_gauges(stats: &StoreStats) {
    STORE_BYTES.set([], stats.bytes as f64);
    OUTBOX_PENDING.set([], stats.outbox_pending as f64);
    OUTBOX_FAILED.set([], stats.outbox_failed as f64);
    RUNS.zero_all();
    OLDEST_RUN_AGE_SECONDS.zero_all();
    for runs in &stats.runs {
        let labels = [&*runs.queue, runs.status.as_str()];
        RUNS.set(labels, runs.count as f64);
        if let Some(at) = runs.oldest_admitted_at {
            OLDEST_RUN_AGE_SECONDS.set(labels, clock::since(at).as_secs_f64());
        }
    }
}
