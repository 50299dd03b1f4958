//! Whose fault a failed request is. An item is charged only when its model is shown to work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::fault::{Cause, Fault, Kind};
use super::governor::Permit;
use super::lane::Lane;
use super::pace::PAUSE_WITHOUT_HINT;
use super::stream::{Delta, Listener};
use crate::config::{Form, Quirks};
use crate::run::{Refusals, Reply, Request, Unavailability};
use crate::system::{crash_point, retry};

/// Probes overlap, so that one that hangs does not hide the provider's return.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// A model that only an agent names is probed until no run has wanted it for this long. Otherwise a
/// misspelt name would keep its circuit open long after it was corrected.
const UNWANTED_AFTER: Duration = Duration::from_secs(60);

/// A request that fails each time the provider has just recovered may be what brings it down.
/// After this many times it is sent alone, which tells it from those that were only in flight too.
const SUSPICIOUS_OUTAGES: u32 = 5;

/// A request that is throttled this often in a row and for this long, while a probe is not, is too
/// much for the limit. A probe fits into what is left of a minute's tokens, so the count alone is no proof.
const SUSPICIOUS_THROTTLES: u32 = 8;
const SUSPICIOUS_THROTTLING: Duration = Duration::from_secs(300);

pub(super) fn is_always_throttled(times: u32, pause: Option<Duration>) -> bool {
    times >= SUSPICIOUS_THROTTLES
        && pause.unwrap_or(PAUSE_WITHOUT_HINT).saturating_mul(times) >= SUSPICIOUS_THROTTLING
}

#[derive(Debug)]
pub enum ModelError {
    /// Too long for a window, whose size the server may have given.
    Overflow { window: Option<u32> },
    /// The provider's fault. It costs the item nothing.
    Unavailable { refusal: Unavailability, cause: String },
    /// The provider works, and lacks the credit for this request. The run alone waits.
    Unpaid(String),
    /// The run's own time ran out, though the provider works.
    OutOfTime,
    /// The item's fault.
    Failed(String),
    /// A recording lacks the request. `difference` may quote the prompt.
    Unrecorded { cause: String, difference: String },
}

/// Leave to send one request to one model.
pub struct Slot {
    lane: Arc<Lane>,
    permit: Permit,
    /// Fixed here, so that the journal and the request agree whatever other runs learn meanwhile.
    quirks: Quirks,
}

pub struct Completion {
    pub outcome: Result<Reply, ModelError>,
    /// The form that the request was last sent in, if the server rejected the slot's own.
    pub adapted: Option<Form>,
}

impl Slot {
    pub(super) fn new(lane: Arc<Lane>, permit: Permit, request: &Request) -> Self {
        Self { quirks: lane.quirks_for(request), lane, permit }
    }

    pub fn provider(&self) -> &str {
        &self.lane.upstream.name
    }

    pub fn model(&self) -> &str {
        &self.lane.model
    }

    pub fn can_take(&self, request: &Request) -> bool {
        request.can_go_to(self.provider(), &self.lane.upstream.settings)
    }

    /// The hides of the request's files that this provider is to be given text for.
    pub fn files_as_text(&self, request: &Request) -> Vec<String> {
        request.files_as_text(self.provider(), &self.lane.upstream.settings)
    }

    pub fn form(&self) -> Form {
        self.lane.upstream.form(self.quirks)
    }

    pub async fn complete(
        self,
        request: &Request,
        refusals: Refusals,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Completion {
        let mut quirks = self.quirks;
        // This spans the probe that follows a timeout, during which the run still holds its slot.
        let listening = self.lane.silence.listen();
        let listener = |delta| {
            listening.note_heard();
            if delta != Delta::Progress {
                listener(delta);
            }
        };
        let outcome = self.call(request, &mut quirks, refusals, time_left, &listener).await;
        if outcome.is_ok() {
            listening.note_heard();
        }
        Completion {
            outcome,
            adapted: (quirks != self.quirks).then(|| self.lane.upstream.form(quirks)),
        }
    }

    async fn call(
        &self,
        request: &Request,
        quirks: &mut Quirks,
        refusals: Refusals,
        time_left: Duration,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        let Self { lane, permit, .. } = self;
        let _turn = if refusals.doubtful >= SUSPICIOUS_OUTAGES {
            Either::Left(lane.upstream.isolation.write().await)
        } else {
            Either::Right(lane.upstream.isolation.read().await)
        };
        if lane.governor.opened_at() > Some(permit.sent_at) {
            lane.governor.settle(permit, 0);
            return Err(ModelError::Unavailable {
                refusal: Unavailability::Outage,
                cause: lane.trouble(),
            });
        }
        let sending = lane.call(request, quirks, time_left, listener);
        let outcome = crash_point::around(|| "model".into(), sending).await;
        let used = outcome.as_ref().map_or(0, |reply| lane.upstream.limited_tokens(&reply.usage));
        lane.governor.settle(permit, used);
        match outcome {
            Ok(reply) => {
                lane.governor.succeeded(permit.sent_at);
                lane.governor.note_paid(permit.sent_at);
                let window = lane.known_window().map(|window| window.tokens);
                lane.upstream.record(request, &reply, window).await;
                Ok(reply)
            }
            Err(fault) => Err(Box::pin(self.blame(fault, request, refusals)).await),
        }
    }

    async fn blame(&self, fault: Fault, request: &Request, refusals: Refusals) -> ModelError {
        let Self { lane, permit, .. } = self;
        let probe = Request::probe(&request.model, lane.model.clone(), &lane.upstream.name);
        let refusal = match fault.kind {
            Kind::Overflow(window) => return ModelError::Overflow { window },
            Kind::Unrecorded => {
                let cause = format!("the provider {} gave {}", lane.upstream.name, fault.summary);
                return ModelError::Unrecorded { cause, difference: fault.said };
            }
            Kind::Item => None,
            Kind::Unfit => {
                lane.note_unfit(&fault);
                Some(Unavailability::Outage)
            }
            Kind::Outage(Cause::NoCredit) if !permit.is_trial => {
                if !lane.works_around(permit.sent_at, probe).await {
                    Some(Unavailability::Outage)
                } else if refusals.unpaid_since.is_some_and(|at| lane.governor.was_paid_after(at)) {
                    None
                } else {
                    // A probe passes on the last cent of credit, so it is no proof against the item.
                    lane.governor.note_unpaid(refusals.unpaid);
                    return ModelError::Unpaid(format!("no_credit: {}", fault.summary));
                }
            }
            Kind::Outage(_) => {
                lane.open(&fault, &fault.summary, probe);
                Some(Unavailability::Outage)
            }
            Kind::Throttled
                if is_always_throttled(refusals.throttled, fault.retry_after)
                    && lane.probe(&probe).await.is_ok() =>
            {
                None
            }
            Kind::Throttled => {
                if lane.governor.throttled(permit.sent_at, &fault) {
                    lane.open(&fault, &fault.summary, probe);
                }
                Some(Unavailability::Throttled)
            }
            _ if permit.is_trial => Some(Unavailability::Outage),
            _ => {
                let had_worked = lane.governor.has_ever_succeeded();
                let is_suspect = refusals.doubtful >= SUSPICIOUS_OUTAGES;
                let works = lane.works_around(permit.sent_at, probe).await;
                if works && fault.kind == Kind::Overloaded && !is_suspect {
                    // Overload comes and goes, so it takes more than one probe to speak against the item.
                    let usual = || retry::probe_delay(refusals.doubtful);
                    lane.governor.pause(fault.retry_after.unwrap_or_else(usual));
                    Some(Unavailability::Doubtful)
                } else if works {
                    None
                } else if !had_worked {
                    // Each restart finds the same outage anew.
                    Some(Unavailability::Outage)
                } else {
                    (!is_suspect).then_some(Unavailability::Doubtful)
                }
            }
        };
        match refusal {
            Some(refusal) => ModelError::Unavailable { refusal, cause: fault.summary },
            None if fault.kind == Kind::OutOfTime => ModelError::OutOfTime,
            None => ModelError::Failed(format!(
                "the provider {} gave {}",
                lane.upstream.name,
                fault.detail()
            )),
        }
    }
}

impl Lane {
    /// Whether the model was up all through a request that has just failed, and still answers.
    async fn works_around(self: &Arc<Self>, sent_at: Instant, probe: Request) -> bool {
        let failed_at = Instant::now();
        let _one_at_a_time = self.probing.lock().await;
        let was_down = || self.governor.is_open() || self.governor.opened_at() >= Some(sent_at);
        if !was_down()
            && !self.governor.has_succeeded_since(failed_at)
            && let Err(fault) = self.probe(&probe).await
            && !self.governor.has_succeeded_since(failed_at)
        {
            // A probe holds no prompt, so what the server said of it can be logged.
            self.open(&fault, &fault.detail(), probe);
        }
        !was_down()
    }

    async fn probe(&self, probe: &Request) -> Result<(), Fault> {
        let sent_at = Instant::now();
        self.send(probe, PROBE_TIMEOUT).await?;
        self.governor.succeeded(sent_at);
        Ok(())
    }

    pub(super) fn open(self: &Arc<Self>, fault: &Fault, detail: &str, probe: Request) {
        if self.governor.open(fault, detail) {
            tokio::spawn(self.clone().probe_until_back(probe, self.governor.opened_at()));
        }
    }

    /// Asked by the prober, which holds the lane, as its provider does. So does each run that waits.
    fn is_abandoned(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= 2
            && !self.is_providers_own()
            && self.governor.close_if_unwanted_for(UNWANTED_AFTER)
    }

    /// Ends when this outage does, even if another has begun.
    async fn probe_until_back(self: Arc<Self>, probe: Request, outage: Option<Instant>) {
        let mut in_flight = FuturesUnordered::new();
        while let Some(number) = self.governor.next_probe()
            && self.governor.opened_at() == outage
        {
            let due = Instant::now() + retry::probe_delay(number);
            loop {
                let wake_at = self.governor.paused_until().map_or(due, |end| end.max(due));
                tokio::select! {
                    biased;
                    Some(outcome) = in_flight.next() => match outcome {
                        Ok(()) => return,
                        Err(fault) => self.governor.probe_failed(&fault),
                    },
                    () = tokio::time::sleep_until(wake_at) => break,
                }
            }
            if self.is_abandoned() {
                return;
            }
            if self.governor.is_open() {
                in_flight.push(self.probe(&probe));
            }
        }
    }
}
