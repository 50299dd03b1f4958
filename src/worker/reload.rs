//! Taking up new definitions while the daemon runs. Runs that have begun keep theirs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{RequestError, Worker, observe};
use crate::config::{self, Config, Destination, Findings, Plan, Runner, Schedule};
use crate::store::Result;
use crate::system::lock::lock;
use crate::telemetry::metrics;

impl Worker {
    /// Returns the warnings. After a refusal, the old definitions stand.
    pub async fn reload(self: &Arc<Self>) -> std::result::Result<Vec<String>, RequestError> {
        if !self.is_started() {
            return Err(RequestError::Unavailable(
                "no daemon is serving; one reads the definitions when it starts".into(),
            ));
        }
        let _one_at_a_time = self.reloading.lock().await;
        let path = self.settings.file.clone();
        let load = move || {
            let mut findings = Findings::default();
            (config::load(&path, &mut findings), findings)
        };
        let (config, findings) = tokio::task::spawn_blocking(load)
            .await
            .map_err(|error| RequestError::Unavailable(error.to_string()))?;
        let mut faults: Vec<_> =
            findings.errors.iter().chain(&findings.absent).map(ToString::to_string).collect();
        faults.extend(config.iter().flat_map(|config| self.needs_of_a_restart(config)));
        metrics::RELOAD_FAILED.set([], (!faults.is_empty()).into());
        metrics::RELOADS.add([if faults.is_empty() { "ok" } else { "failed" }], 1);
        let Some(config) = config.filter(|_| faults.is_empty()) else {
            tracing::error!(cause = faults.join("; "), "reload failed; the old definitions stand");
            return Err(RequestError::Invalid(faults.join("\n")));
        };
        let mut warnings: Vec<_> = findings.warnings.iter().map(ToString::to_string).collect();
        if config.settings.digest != self.settings.digest {
            warnings.push("the settings file has changed; apart from `definitions` and `defaults`, that takes a restart".into());
        }
        self.sandboxes.replace(config.protected);
        self.plans.replace(&*self.store, config.curings).await?;
        self.tools.replace_mcp_servers(&config.mcp_servers);
        observe::declare_metrics(&self.plans);
        self.start_sources(&self.open_gates().await?, config.schedules);
        if let Some(broker) = self.broker.get() {
            broker.clone().set_queues(self.queues()).await;
        }
        warnings.iter().for_each(|warning| tracing::warn!(warning, "definitions"));
        tracing::info!(queues = self.plans.queues().len(), "reloaded");
        Ok(warnings)
    }

    /// Where the new definitions do not fit the settings that the daemon started with.
    fn needs_of_a_restart(&self, config: &Config) -> Vec<String> {
        let lacks = |plan: &Plan| {
            let provider = Some(&plan.agent.model.provider)
                .filter(|name| !name.is_empty() && !self.settings.providers.contains_key(*name));
            let routed = plan.routes.iter().filter_map(|route| {
                if let Destination::Notify { backend } = &route.to { Some(backend) } else { None }
            });
            let asked = plan
                .agent
                .tools
                .values()
                .filter_map(|tool| tool.approval.as_ref()?.notify.as_ref());
            let backend =
                routed.chain(asked).find(|backend| !self.settings.notify.contains_key(*backend));
            let runner =
                plan.agent.harness.as_ref().map(|harness| harness.runner).filter(|runner| {
                    config.settings.runners.enabled.contains_key(runner)
                        && !self.settings.runners.enabled.contains_key(runner)
                });
            let name = provider.or(backend).map(String::as_str).or(runner.map(Runner::as_str))?;
            Some(format!(
                "`{}` uses `{name}`, which is new in the settings; restart the daemon",
                plan.curing
            ))
        };
        let routes = self
            .webhooks
            .iter()
            .flat_map(|webhook| &webhook.routes)
            .filter(|route| !config.curings.contains_key(&route.queue));
        let orphaned = routes.map(|route| {
            format!(
                "a webhook still sends to `{}`, which no curing would read; restart the daemon",
                route.queue
            )
        });
        config.curings.values().filter_map(lacks).chain(orphaned).collect()
    }

    /// Brings the gates in line with today's plans, and returns the queues that are new.
    pub(super) async fn open_gates(&self) -> Result<Vec<String>> {
        let queues = self.plans.queues();
        if let Some(fleet) = self.store.fleet() {
            fleet.join(queues.clone(), self.queues().into_iter().collect()).await?;
        }
        let is_new = |queue: &&String| {
            !self.gates.get_or_add(&self.settings, queue).has_intake.swap(true, Ordering::Relaxed)
        };
        let new = queues.iter().filter(is_new).cloned().collect();
        for (queue, gate) in self.gates.all() {
            gate.set_retired(!queues.contains(&queue));
            gate.set_short_of_disk(self.check_disk().is_err());
        }
        self.read_pauses().await.map(|()| new)
    }

    /// Starts intake from the new queues, and puts these schedules in place of any others.
    pub(super) fn start_sources(self: &Arc<Self>, new_queues: &[String], schedules: Vec<Schedule>) {
        new_queues.iter().for_each(|queue| self.start_intake(queue));
        let until = self.draining.child_token();
        for schedule in &schedules {
            self.spawn(&self.tasks, self.clone().keep_schedule(schedule.clone(), until.clone()));
        }
        let (_, earlier) = std::mem::replace(&mut *lock(&self.schedules), (schedules, until));
        earlier.cancel();
    }
}
