//! Whether the daemon did as the operator said, judged by the orders, the world and the journals.

use super::operator::{Order, TRIAL_MODEL, Wish};
use super::services::Exchange;
use super::story::{Ending, Run};
use crate::run::{Event, Status};
use crate::system::clock::Millis;

pub fn check(ending: &Ending) {
    only_approved_charges_are_sent(ending);
    verdicts_are_kept(ending);
    cancels_end_their_runs_and_no_others(ending);
    paused_queues_start_no_call(ending);
    forks_end_and_change_nothing(ending);
}

impl Ending {
    fn was_wished(&self, wish: &Wish) -> bool {
        self.world.orders.iter().any(|order| order.wish == *wish)
    }

    fn acknowledged(&self) -> impl Iterator<Item = (&Wish, Millis)> {
        let orders = self.world.orders.iter();
        orders.filter_map(|order| Some((&order.wish, order.acknowledged_at?)))
    }

    pub fn runs_and_forks(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.forks)
    }

    /// Whether a fork made the request.
    pub fn is_trial(&self, exchange: &Exchange) -> bool {
        let has_key_of =
            |fork: &Run| exchange.idempotency_key.starts_with(&fork.state.id.to_string());
        match exchange.tool {
            Some(_) => self.forks.iter().any(has_key_of),
            None => exchange.body["model"].as_str().unwrap().starts_with(TRIAL_MODEL),
        }
    }
}

impl Run {
    /// When it began each of its own model calls and tool calls.
    fn call_starts(&self) -> impl Iterator<Item = Millis> {
        let copied = self.state.fork.map_or(0, |fork| fork.seq as usize);
        let starts = self.journal[copied..].iter().filter(|stamped| {
            matches!(stamped.event, Event::ModelCalled { .. } | Event::ToolStarted { .. })
        });
        starts.map(|stamped| stamped.at)
    }

    /// Each verdict that a person gave, as the wish that it came from.
    fn verdicts(&self) -> Vec<Wish> {
        let mut calls = &[][..];
        let mut verdicts = Vec::new();
        for event in self.events() {
            if let Event::AwaitingTools { reply } = event {
                calls = &reply.calls;
            } else if let Event::ApprovalGranted { index } = event {
                verdicts.push(Wish::Approve { arguments: calls[*index].arguments.clone() });
            } else if let Event::ApprovalDenied { index, timed_out: false, .. } = event {
                verdicts.push(Wish::Deny { arguments: calls[*index].arguments.clone() });
            }
        }
        verdicts
    }
}

fn only_approved_charges_are_sent(ending: &Ending) {
    let verdicts: Vec<_> = ending.runs.iter().flat_map(Run::verdicts).collect();
    for exchange in &ending.world.exchanges {
        if exchange.tool.as_deref() == Some("charge") {
            let approval = Wish::Approve { arguments: exchange.body.to_string() };
            assert!(verdicts.contains(&approval), "nobody approved {exchange:?}");
        }
    }
}

fn verdicts_are_kept(ending: &Ending) {
    let recorded: Vec<_> = ending.runs.iter().flat_map(Run::verdicts).collect();
    for verdict in &recorded {
        assert!(ending.was_wished(verdict), "nobody said {verdict:?}");
    }
    for (wish, _) in ending.acknowledged() {
        if matches!(wish, Wish::Approve { .. } | Wish::Deny { .. }) {
            assert!(recorded.contains(wish), "{wish:?} is lost");
        }
    }
}

fn cancels_end_their_runs_and_no_others(ending: &Ending) {
    for run in ending.runs_and_forks() {
        let cancel = Wish::Cancel(run.state.id);
        let is_cancelled = run.state.status == Status::Cancelled;
        assert!(!is_cancelled || ending.was_wished(&cancel), "nobody said {cancel:?}");
        if let Some((_, at)) = ending.acknowledged().find(|(wish, _)| **wish == cancel) {
            assert!(is_cancelled, "{cancel:?} left the run {:?}", run.state.status);
            assert!(run.call_starts().all(|start| start <= at), "a call follows {cancel:?}");
        }
    }
}

fn paused_queues_start_no_call(ending: &Ending) {
    let orders = &ending.world.orders;
    for (position, order) in orders.iter().enumerate() {
        let Order { wish: Wish::Pause(queue), acknowledged_at: Some(from), .. } = order else {
            continue;
        };
        let resume = orders[position..].iter().find(|later| later.wish == Wish::Resume(queue));
        let pause = from + 1..resume.unwrap().given_at;
        for run in ending.runs_and_forks().filter(|run| run.state.queue == *queue) {
            let start = run.call_starts().find(|start| pause.contains(start));
            assert_eq!(start, None, "{} started a call in the pause {pause:?}", run.state.id);
        }
    }
}

/// That forks send no output and no dead letter follows from G5, where no run would own them.
fn forks_end_and_change_nothing(ending: &Ending) {
    for (wish, _) in ending.acknowledged() {
        if let Wish::Fork { from } = wish {
            let ordered = ending.acknowledged().filter(|(other, _)| *other == wish).count();
            let made = ending.forks.iter().filter(|fork| fork.state.fork.unwrap().from == *from);
            assert!(made.count() >= ordered, "a fork of {from} is lost");
        }
    }
    for Run { state, .. } in &ending.forks {
        assert!(state.status.has_ended(), "the fork {} is {:?}", state.id, state.status);
    }
    for exchange in ending.world.exchanges.iter().filter(|exchange| ending.is_trial(exchange)) {
        assert!(
            matches!(exchange.tool.as_deref(), None | Some("look")),
            "a fork sent {exchange:?}"
        );
    }
}
