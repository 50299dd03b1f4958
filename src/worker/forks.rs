//! Starting a new run from a checkpoint of another.

use std::sync::Arc;

use serde::Deserialize;

use super::admission::new_run_id;
use super::{RequestError, Worker};
use crate::config::Plan;
use crate::data::text;
use crate::run::{self, Checkpoint, Event, Fork, ForkPoint, RunId, State};
use crate::store::{Advance, Append, Attachments, Fence, ItemKey, KnownItem, NewItem, RunHead};
use crate::system::clock;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkOrder {
    /// `admitted` if left out.
    checkpoint: Option<ForkPoint>,
    provider: Option<String>,
    model: Option<String>,
    /// Send the outputs, and run the hooks.
    #[serde(default)]
    routes: bool,
    /// Send every call that changes things.
    #[serde(default)]
    once_calls: bool,
}

impl Worker {
    pub async fn fork(
        self: &Arc<Self>,
        from: RunId,
        order: ForkOrder,
    ) -> Result<RunId, RequestError> {
        let source = self.existing(from).await?;
        if source.lacks_members() || (source.started_at.is_none() && source.deaths > 0) {
            return Err(RequestError::Conflict(format!(
                "{from} never had a whole input, so there is nothing to fork"
            )));
        }
        let plan = self.plans.put(&*self.store, self.plan_for_fork(&source.queue, &order)?).await?;
        let (run, now) = (new_run_id(), clock::now());
        let item_id = format!("fork_{:032x}", run.0);
        let point = order.checkpoint.unwrap_or(ForkPoint::Named(Checkpoint::Admitted));
        let mut events = run::events_up_to(self.store.journal(from, 0).await?, point, &item_id)
            .map_err(RequestError::Invalid)?;
        let fork = Fork {
            from,
            seq: events.len() as u32,
            routes: order.routes,
            once_calls: order.once_calls,
        };
        events.push(Event::Forked { fork, plan }.at(now));

        let state = State::fold(run, &events);
        let key = ItemKey::of_owner(state.queue.clone(), item_id);
        let known = KnownItem { run, fingerprint: String::new(), hide_id: None, at: now };
        let with = Attachments {
            item: Some(NewItem { key, known, replaces: false, original: None }),
            used_hides: state.hide_ids().into_iter().map(|id| (id, now)).collect(),
            ..Attachments::default()
        };
        let advance = Advance::From {
            from: Fence::default(),
            head: Some(RunHead::of(&state)),
            is_driver: false,
        };
        self.store.append(Append { run, advance, events: &events, with: Arc::new(with) }).await?;
        tracing::info!(queue = state.queue, item = state.item.id, %run, %from, "forked");
        self.schedule(state, None);
        Ok(run)
    }

    fn plan_for_fork(&self, queue: &str, order: &ForkOrder) -> Result<Plan, RequestError> {
        let (_, today) = self
            .plans
            .current(queue)
            .ok_or_else(|| RequestError::Conflict(format!("no curing reads {queue} any more")))?;
        let mut plan = Plan::clone(&today);
        let (model, providers) = (&mut plan.agent.model, &self.settings.providers);
        if let Some(name) = &order.provider {
            let hint = text::suggestion(name, providers.keys().map(String::as_str));
            let provider = providers.get(name).ok_or_else(|| {
                RequestError::Invalid(format!(
                    "there is no provider {}{hint}",
                    text::line(name, 255)
                ))
            })?;
            model.learns_window &= provider.window_is_assumed;
            model.context_window = model.context_window.min(provider.context_window);
            model.max_output_tokens = model.max_output_tokens.min(model.context_window / 2).max(1);
            (model.provider, model.name) =
                (name.clone(), model.name.take().filter(|_| provider.model.is_none()));
            plan.agent.harness = None;
        }
        match &mut plan.agent.harness {
            Some(harness) if harness.can_change_things() && !order.once_calls => {
                return Err(RequestError::Conflict("a harness's own calls cannot be withheld; allow `once` calls, or name a provider".into()));
            }
            Some(harness) => harness.model = order.model.clone().or(harness.model.take()),
            None => model.name = order.model.clone().or(model.name.take()),
        }
        Ok(plan)
    }
}
