//! One model's governor, shared by all runs: its pace, its pauses, and its circuit.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::Instant;

use super::allowance::Allowance;
use super::fault::{Cause, Fault, Kind};
use super::pace::Pace;
use crate::system::clock::{self, Millis};
use crate::system::lock::lock;
use crate::system::{retry, steady};

pub struct Governor {
    provider: String,
    model: String,
    state: Mutex<State>,
    allowance: Arc<Allowance>,
    /// Requests wait for the pace in order of arrival.
    queue: tokio::sync::Mutex<()>,
    changed: Arc<Notify>,
}

struct State {
    /// What 429s have taught. Hosted servers limit each model apart.
    pace: Pace,
    /// When a run last asked for the model.
    wanted_at: Instant,
    /// While the circuit is open, only probes go out.
    outage: Option<Outage>,
    opened_at: Option<Instant>,
    /// When the latest request that succeeded was sent.
    success_sent_at: Option<Instant>,
    /// The same of a run's own request, by the wall clock as in its journal, and that clock's steps by then.
    paid: Option<(Millis, i64)>,
    /// When a request was last refused for lack of credit, if none has succeeded since, and by when
    /// the runs that wait will have asked again.
    unpaid: Option<(Instant, Instant)>,
    failed_probes: u32,
    /// Probes since a run's own request last succeeded. They space the next ones out.
    probe_streak: u32,
}

struct Outage {
    cause: Cause,
    summary: String,
    /// One run may try its own request.
    offers_trial: bool,
}

/// Leave to send one request.
pub struct Permit {
    _in_flight: OwnedSemaphorePermit,
    pub sent_at: Instant,
    estimated_tokens: u64,
    /// The request goes through an open circuit, so its failure says nothing of the item.
    pub is_trial: bool,
}

impl Governor {
    pub fn new(
        provider: &str,
        model: &str,
        allowance: Arc<Allowance>,
        changed: Arc<Notify>,
    ) -> Self {
        Self {
            provider: provider.to_owned(),
            model: model.to_owned(),
            state: Mutex::new(State {
                pace: Pace::new(None, None, Instant::now()),
                wanted_at: Instant::now(),
                outage: None,
                opened_at: None,
                success_sent_at: None,
                paid: None,
                unpaid: None,
                failed_probes: 0,
                probe_streak: 0,
            }),
            allowance,
            queue: tokio::sync::Mutex::default(),
            changed,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits for the limits. `None` when the model is, or becomes, unavailable.
    pub async fn admit(&self, estimated_tokens: u64) -> Option<Permit> {
        self.state().wanted_at = Instant::now();
        if !self.state().is_available(Instant::now()) {
            return None;
        }
        let in_flight = self.allowance.enter().await?;
        // With nothing to wait for, there is no need to queue.
        let mut turn = None;
        let mut shared_turn = None;
        loop {
            let (ready_at, awaits_allowance) = {
                let mut state = self.state();
                let now = Instant::now();
                if !state.is_available(now) {
                    return None;
                }
                if state.pace.ready_at() > now {
                    (state.pace.ready_at(), false)
                } else if let Err(ready_at) = self.allowance.spend(now, estimated_tokens) {
                    (ready_at, true)
                } else {
                    state.pace.send(now, estimated_tokens);
                    let is_trial = state
                        .outage
                        .as_mut()
                        .is_some_and(|outage| std::mem::take(&mut outage.offers_trial));
                    return Some(Permit {
                        _in_flight: in_flight,
                        sent_at: now,
                        estimated_tokens,
                        is_trial,
                    });
                }
            };
            if turn.is_none() {
                turn = Some(self.queue.lock().await);
            } else if awaits_allowance && shared_turn.is_none() {
                shared_turn = Some(self.allowance.take_turn().await);
            } else {
                tokio::time::sleep_until(ready_at).await;
            }
        }
    }

    /// The server answered a request that was sent at `sent_at`. One from before an outage proves nothing.
    pub fn succeeded(&self, sent_at: Instant) {
        let mut state = self.state();
        state.pace.answered(Instant::now());
        state.success_sent_at = state.success_sent_at.max(Some(sent_at));
        if Some(sent_at) >= state.opened_at && state.outage.take().is_some() {
            tracing::info!(provider = self.provider, model = self.model, "provider available");
            self.changed.notify_waiters();
        }
    }

    pub fn note_paid(&self, sent_at: Instant) {
        let mut state = self.state();
        let paid_at = clock::now().saturating_sub(clock::millis(sent_at.elapsed()));
        state.paid = Some((paid_at, steady::jumps().stepped_millis));
        state.unpaid.take_if(|(refused_at, _)| *refused_at <= sent_at);
    }

    /// After a step of the clock that cannot be told, until the next success.
    pub fn was_paid_after(&self, moment: Millis) -> bool {
        let stepped = steady::jumps().stepped_millis;
        self.state().paid.is_some_and(|(at, stepped_then)| at > moment && stepped_then == stepped)
    }

    /// `earlier` counts the run's refusals before this one.
    pub fn note_unpaid(&self, earlier: u32) {
        let mut state = self.state();
        let now = Instant::now();
        let back_by = now + 2 * retry::credit_delay(earlier + 1);
        let back_by = state.unpaid.map_or(back_by, |(_, other)| back_by.max(other));
        state.unpaid = Some((now, back_by));
    }

    /// Whether runs wait for credit, though the circuit is closed.
    pub fn is_short_of_credit(&self) -> bool {
        self.state().unpaid.is_some_and(|(_, back_by)| Instant::now() < back_by)
    }

    /// `used_tokens` is 0 for a request that failed.
    pub fn settle(&self, permit: &Permit, used_tokens: u64) {
        self.allowance.settle(permit.estimated_tokens, used_tokens);
        if used_tokens > 0 {
            self.state().probe_streak = 0;
        }
    }

    /// Pauses every run on the model. Says whether the circuit should open too.
    pub fn throttled(&self, sent_at: Instant, fault: &Fault) -> bool {
        let mut state = self.state();
        let now = Instant::now();
        if !state.pace.is_adapted(now) && state.outage.is_none() {
            let pause_ms = fault.retry_after.map(clock::millis);
            tracing::warn!(
                provider = self.provider,
                model = self.model,
                cause = Cause::Throttled.as_str(),
                pause_ms,
                "provider throttled"
            );
        }
        state.pace.throttled(now, sent_at, fault.retry_after)
    }

    pub fn pause(&self, duration: Duration) {
        self.state().pace.pause(Instant::now(), Some(duration));
    }

    /// Opens the circuit, or notes why it stays open. Says whether it was closed until now.
    pub fn open(&self, fault: &Fault, detail: &str) -> bool {
        let mut state = self.state();
        let now = Instant::now();
        if fault.retry_after.is_some() && fault.kind != Kind::Outage(Cause::NoCredit) {
            state.pace.pause(now, fault.retry_after);
        }
        let outage =
            Outage { cause: fault.cause(), summary: fault.summary.clone(), offers_trial: false };
        let was_closed = state.outage.replace(outage).is_none();
        if was_closed {
            state.opened_at = Some(now);
            tracing::warn!(
                provider = self.provider,
                model = self.model,
                cause = fault.cause().as_str(),
                detail,
                "provider unavailable"
            );
        }
        was_closed
    }

    /// A server that rejects the probe may still take real requests, so now and then one is let through.
    pub fn probe_failed(&self, fault: &Fault) {
        let mut state = self.state();
        state.failed_probes += 1;
        let offers_trial = fault.cause() == Cause::Rejecting
            && (state.probe_streak.is_power_of_two() || state.probe_streak.is_multiple_of(64));
        if let Some(outage) = &mut state.outage {
            *outage = Outage { cause: fault.cause(), summary: fault.detail(), offers_trial };
        }
        if fault.kind == Kind::Throttled {
            state.pace.pause(Instant::now(), fault.retry_after);
        }
        self.changed.notify_waiters();
    }

    /// The number of the next probe, while the circuit is open.
    pub fn next_probe(&self) -> Option<u32> {
        let mut state = self.state();
        state.outage.as_ref()?;
        state.probe_streak += 1;
        Some(state.probe_streak)
    }

    /// Closes the circuit unproven, if no run has asked for the model in this long. Says whether it did.
    pub fn close_if_unwanted_for(&self, duration: Duration) -> bool {
        let mut state = self.state();
        let is_unwanted = state.wanted_at.elapsed() >= duration;
        if is_unwanted && state.outage.take().is_some() {
            state.probe_streak = 0;
            tracing::info!(provider = self.provider, model = self.model, "model no longer in use");
        }
        is_unwanted
    }

    pub fn opened_at(&self) -> Option<Instant> {
        self.state().opened_at
    }

    pub fn is_open(&self) -> bool {
        self.state().outage.is_some()
    }

    /// Why it is down, or has asked for a pause.
    pub fn unavailable_because(&self) -> Option<Cause> {
        self.state().unavailable_because()
    }

    pub fn has_ever_succeeded(&self) -> bool {
        self.state().success_sent_at.is_some()
    }

    pub fn has_succeeded_since(&self, moment: Instant) -> bool {
        self.state().success_sent_at >= Some(moment)
    }

    pub fn failed_probes(&self) -> u32 {
        self.state().failed_probes
    }

    pub fn paused_until(&self) -> Option<Instant> {
        Some(self.state().pace.paused_until).filter(|end| *end > Instant::now())
    }

    /// When a run that has just been turned away should look again, if a change is not announced first.
    pub fn look_again_at(&self) -> Option<Instant> {
        let state = self.state();
        state
            .outage
            .as_ref()
            .is_none_or(|outage| outage.offers_trial)
            .then_some(state.pace.paused_until)
    }

    pub fn trouble(&self) -> String {
        let state = self.state();
        match &state.outage {
            Some(outage) => format!("{}: {}", outage.cause.as_str(), outage.summary),
            None if state.pace.is_adapted(Instant::now())
                || state.unavailable_because().is_some() =>
            {
                Cause::Throttled.as_str().into()
            }
            None => "at its configured limit".into(),
        }
    }
}

impl State {
    fn is_available(&self, now: Instant) -> bool {
        self.pace.paused_until <= now
            && self.outage.as_ref().is_none_or(|outage| outage.offers_trial)
    }

    fn unavailable_because(&self) -> Option<Cause> {
        self.outage
            .as_ref()
            .map(|outage| outage.cause)
            .or((self.pace.paused_until > Instant::now()).then_some(Cause::Throttled))
    }
}
