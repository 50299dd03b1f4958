//! One queue's runs that wait for a slot, sleep, or are being driven. A run never has two drivers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use super::driver::DriveOutcome;
use crate::run::{RunId, State};
use crate::system::clock::Millis;

pub struct ReadyRun {
    pub run: RunId,
    /// Its last worker stopped, or crashed, before it was done.
    pub is_resumed: bool,
    pub goes_first: bool,
    /// Spares a run that has just been admitted the reading of its journal.
    pub state: Option<Box<State>>,
    /// And of its hide, if that is small.
    pub input: Option<Vec<u8>>,
}

impl ReadyRun {
    pub fn new(run: RunId, is_resumed: bool) -> Self {
        Self { run, is_resumed, goes_first: false, state: None, input: None }
    }
}

#[derive(Default)]
pub struct RunQueue {
    ready: VecDeque<ReadyRun>,
    asleep: BinaryHeap<Reverse<(Millis, RunId)>>,
    /// Every run in the line, and whether to look at it again when its driver leaves.
    present: HashMap<RunId, bool>,
}

impl RunQueue {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Option<ReadyRun> {
        self.ready.pop_front()
    }

    /// `false` if the run is here already. It is then woken, or looked at again.
    pub fn enter(&mut self, ticket: ReadyRun) -> bool {
        if let Some(look_again) = self.present.get_mut(&ticket.run) {
            let sleepers = self.asleep.len();
            self.asleep.retain(|Reverse((_, run))| *run != ticket.run);
            match self.asleep.len() < sleepers {
                true => self.ready.push_back(ReadyRun::new(ticket.run, false)),
                false => *look_again = true,
            }
            return false;
        }
        self.present.insert(ticket.run, false);
        if ticket.goes_first {
            self.ready.push_front(ticket)
        } else {
            self.ready.push_back(ticket)
        }
        true
    }

    /// Takes a run back from its driver. `false` if it has no more need of the line.
    pub fn take_back(&mut self, run: RunId, left: DriveOutcome) -> bool {
        match left {
            DriveOutcome::Until(wake_at) => self.asleep.push(Reverse((wake_at, run))),
            DriveOutcome::Panicked => self.ready.push_back(ReadyRun::new(run, true)),
            DriveOutcome::ForGood if self.present.get_mut(&run).is_some_and(std::mem::take) => {
                self.ready.push_back(ReadyRun::new(run, false));
            }
            DriveOutcome::ForGood => drop(self.present.remove(&run)),
        }
        self.present.contains_key(&run)
    }

    pub fn next_waking(&self) -> Option<Millis> {
        self.asleep.peek().map(|Reverse((wake_at, _))| *wake_at)
    }

    pub fn wake_next(&mut self) {
        self.ready.extend(self.asleep.pop().map(|Reverse((_, run))| ReadyRun::new(run, false)));
    }
}
