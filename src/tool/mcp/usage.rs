//! The calls on one connection, and from them, when it may be given up.
//!
//! Stopping a server's process cuts off every call on it, and loses what it holds in memory. So a
//! read that got no answer only puts the process in doubt.

use std::collections::HashSet;

use crate::config::Effect;

/// A server can answer pings and nothing else, as when hung reads hold all its threads.
const UNANSWERED_WHEN_STUCK: usize = 3;

#[derive(Default)]
pub struct Usage {
    pub in_flight: usize,
    pub begun: u64,
    pub is_retired: bool,
    is_writing: bool,
    has_written: bool,
    is_in_doubt: bool,
    /// The keys of the calls that timed out since the last answer.
    unanswered: HashSet<String>,
}

impl Usage {
    /// False if the call must not be sent on this connection as it is.
    pub fn begin(&mut self, effect: Effect) -> bool {
        let is_write = effect != Effect::ReadOnly;
        if self.is_retired || (is_write && self.is_in_doubt) {
            return false;
        }
        self.in_flight += 1;
        self.begun += 1;
        self.is_writing |= is_write;
        self.has_written |= is_write;
        true
    }

    pub fn end(&mut self, effect: Effect) {
        self.in_flight -= 1;
        self.is_writing &= effect == Effect::ReadOnly;
    }

    pub fn note_answer(&mut self) {
        self.unanswered.clear();
    }

    pub fn note_timeout(&mut self, key: &str) {
        self.unanswered.insert(key.to_owned());
        self.is_in_doubt = true;
    }

    /// A write in flight may be what keeps the server from answering, and has a timeout of its own.
    pub fn needs_review(&self) -> bool {
        self.is_in_doubt && !self.is_writing
    }

    pub fn review(&mut self, answers_ping: bool) {
        if self.needs_review() {
            self.is_in_doubt = false;
            self.is_retired |= !answers_ping || self.unanswered.len() >= UNANSWERED_WHEN_STUCK;
            self.retire_if_spare();
        }
    }

    /// Gives the connection up if a new one would be as good.
    pub fn retire_if_spare(&mut self) {
        self.is_retired |= self.in_flight == 0 && !self.has_written;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time_out(usage: &mut Usage, key: &str) {
        assert!(usage.begin(Effect::ReadOnly));
        usage.note_timeout(key);
        usage.end(Effect::ReadOnly);
    }

    fn written_to() -> Usage {
        let mut usage = Usage::default();
        assert!(usage.begin(Effect::Once));
        usage.end(Effect::Once);
        usage
    }

    #[test]
    fn a_hung_read_costs_only_a_process_that_has_nothing_to_lose_or_is_silent() {
        let reading = || {
            let mut usage = Usage::default();
            assert!(usage.begin(Effect::ReadOnly));
            usage
        };
        for (mut usage, answers_ping, is_retired) in [
            (Usage::default(), true, true),
            (written_to(), true, false),
            (reading(), true, false),
            (written_to(), false, true),
            (reading(), false, true),
        ] {
            time_out(&mut usage, "a");
            usage.review(answers_ping);
            assert_eq!(usage.is_retired, is_retired);
        }
    }

    #[test]
    fn doubt_spares_the_write_in_flight_and_holds_back_the_next() {
        let mut usage = Usage::default();
        assert!(usage.begin(Effect::Once));
        time_out(&mut usage, "a");

        usage.review(false);
        assert!(!usage.is_retired);
        usage.end(Effect::Once);
        assert!(!usage.begin(Effect::Once));
        usage.review(true);
        assert!(usage.begin(Effect::Once));
    }

    #[test]
    fn a_process_that_answers_nothing_but_pings_is_given_up() {
        let mut usage = written_to();
        for key in ["a", "a", "a", "b"] {
            time_out(&mut usage, key);
            usage.review(true);
        }
        usage.note_answer();
        for key in ["c", "d", "e"] {
            time_out(&mut usage, key);
            usage.review(true);
        }
        assert!(!usage.begin(Effect::ReadOnly));
    }
}
