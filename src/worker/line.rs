//! One queue's runs that wait for a slot, sleep, or are being driven. A run never has two drivers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use super::driver::Left;
use crate::clock::Millis;
use crate::run::{RunId, State};

pub struct Ticket {
    pub run: RunId,
    /// Its last worker stopped, or crashed, before it was done.
    pub is_resumed: bool,
    pub goes_first: bool,
    /// Spares a run that has just been admitted the reading of its journal.
    pub state: Option<Box<State>>,
    /// And of its hide, if that is small.
    pub input: Option<Vec<u8>>,
}

impl Ticket {
    pub fn new(run: RunId, is_resumed: bool) -> Self {
        Self { run, is_resumed, goes_first: false, state: None, input: None }
    }
}

#[derive(Default)]
pub struct Line {
    ready: VecDeque<Ticket>,
    asleep: BinaryHeap<Reverse<(Millis, RunId)>>,
    /// Every run in the line, and whether to look at it again when its driver leaves.
    present: HashMap<RunId, bool>,
}

impl Line {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Option<Ticket> {
        self.ready.pop_front()
    }

    /// `false` if the run is here already. It is then woken, or looked at again.
    pub fn enter(&mut self, ticket: Ticket) -> bool {
        if let Some(look_again) = self.present.get_mut(&ticket.run) {
            let sleepers = self.asleep.len();
            self.asleep.retain(|Reverse((_, run))| *run != ticket.run);
            match self.asleep.len() < sleepers {
                true => self.ready.push_back(Ticket::new(ticket.run, false)),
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
    pub fn take_back(&mut self, run: RunId, left: Left) -> bool {
        match left {
            Left::Until(wake_at) => self.asleep.push(Reverse((wake_at, run))),
            Left::Panicked => self.ready.push_back(Ticket::new(run, true)),
            Left::ForGood if self.present.get_mut(&run).is_some_and(std::mem::take) => {
                self.ready.push_back(Ticket::new(run, false));
            }
            Left::ForGood => drop(self.present.remove(&run)),
        }
        self.present.contains_key(&run)
    }

    pub fn next_waking(&self) -> Option<Millis> {
        self.asleep.peek().map(|Reverse((wake_at, _))| *wake_at)
    }

    pub fn wake_next(&mut self) {
        self.ready.extend(self.asleep.pop().map(|Reverse((_, run))| Ticket::new(run, false)));
    }
}
