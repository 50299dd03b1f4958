//! Each time that a run parks to ask a person. Every asking has an id of its own, so that an answer
//! to an earlier one cannot settle a later one about the same call.

use super::calls::idempotency_key;
use super::names::Status;
use super::state::State;
use crate::system::clock::{self, Millis};

#[derive(Debug)]
pub(super) struct Asking {
    /// The call's idempotency key, or the name of a harness's launch.
    subject: String,
    /// From 1, among the askings about this subject.
    number: u32,
    decision: Option<(Decision, Millis)>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Decision {
    Approved,
    Denied,
    TimedOut,
    Resent,
    Happened,
    Answered,
    FallbackAllowed,
}

impl Asking {
    fn id(&self) -> String {
        match self.number {
            1 => self.subject.clone(),
            number => format!("{}.{number}", self.subject),
        }
    }
}

impl State {
    /// The `call_id` by which a person answers for the call at `index`.
    pub fn call_id(&self, index: usize) -> String {
        self.id_of_asking_about(idempotency_key(self, index))
    }

    /// The `call_id` by which a person lets a held fallback start.
    pub fn held_launch(&self) -> Option<String> {
        let is_held = self.delegation.is_held && self.status == Status::Parked;
        is_held.then(|| self.id_of_asking_about(self.launch_name()))
    }

    /// What became of the asking with this id, for whoever answers it too late.
    pub fn decision_on(&self, call_id: &str) -> Option<String> {
        let asking = self.askings.iter().find(|asking| asking.id() == call_id)?;
        let (decision, at) = asking.decision?;
        let what = match decision {
            Decision::Approved => "it was approved",
            Decision::Denied => "it was denied",
            Decision::TimedOut => "it was denied when its deadline passed",
            Decision::Resent => "a resend was ordered",
            Decision::Happened => "it was recorded as having happened",
            Decision::Answered => "its callback was answered",
            Decision::FallbackAllowed => "the fallback was allowed to start",
        };
        Some(format!("{what} at {:.0}", clock::timestamp(at)))
    }

    pub(super) fn park_on_call(&mut self, index: usize) {
        self.status = Status::Parked;
        self.ask_about(idempotency_key(self, index));
    }

    pub(super) fn ask_about_launch(&mut self) {
        self.ask_about(self.launch_name());
    }

    pub(super) fn unpark(&mut self, at: Millis, decision: Decision) {
        self.status = Status::Queued;
        self.note_decision(at, decision);
    }

    pub(super) fn note_decision(&mut self, at: Millis, decision: Decision) {
        if let Some(asking) = self.askings.last_mut() {
            asking.decision = Some((decision, at));
        }
    }

    fn ask_about(&mut self, subject: String) {
        let number = self.latest_asking_about(&subject).map_or(0, |earlier| earlier.number) + 1;
        self.askings.push(Asking { subject, number, decision: None });
    }

    fn latest_asking_about(&self, subject: &str) -> Option<&Asking> {
        self.askings.iter().rfind(|asking| asking.subject == subject)
    }

    fn id_of_asking_about(&self, subject: String) -> String {
        self.latest_asking_about(&subject).map_or(subject, Asking::id)
    }

    fn launch_name(&self) -> String {
        format!("{}-launch-{}", self.id, self.delegation.launches)
    }
}
