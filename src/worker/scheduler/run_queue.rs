//! One queue's runs that wait for a slot, sleep, or are being driven. A run never has two drivers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use crate::run::RunId;
use crate::system::clock::Millis;
use crate::worker::executor::{DriveOutcome, ReadyRun};

#[derive(Default)]
pub struct RunQueue {
    ready: VecDeque<ReadyRun>,
    asleep: BinaryHeap<Reverse<(Millis, RunId)>>,
    /// Every run that is here, and whether to look at it again when its driver leaves.
    present: HashMap<RunId, bool>,
}

impl RunQueue {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn take_ready(&mut self) -> Option<ReadyRun> {
        self.ready.pop_front()
    }

    /// `false` if the run is here already, in which case it is woken, or looked at again.
    pub fn enter(&mut self, ready: ReadyRun) -> bool {
        if let Some(look_again) = self.present.get_mut(&ready.run) {
            let sleepers = self.asleep.len();
            self.asleep.retain(|Reverse((_, run))| *run != ready.run);
            if self.asleep.len() < sleepers {
                self.ready.push_back(ReadyRun::new(ready.run, false));
            } else {
                *look_again = true;
            }
            return false;
        }
        self.present.insert(ready.run, false);
        if ready.goes_first {
            self.ready.push_front(ready);
        } else {
            self.ready.push_back(ready);
        }
        true
    }

    /// Takes a run back from its driver. `false` if it has no more need of this queue.
    pub fn take_back(&mut self, run: RunId, outcome: DriveOutcome) -> bool {
        match outcome {
            DriveOutcome::Until(wake_at) => self.asleep.push(Reverse((wake_at, run))),
            DriveOutcome::Panicked => self.ready.push_back(ReadyRun::new(run, true)),
            DriveOutcome::ForGood if self.present.get_mut(&run).is_some_and(std::mem::take) => {
                self.ready.push_back(ReadyRun::new(run, false));
            }
            DriveOutcome::ForGood => {
                self.present.remove(&run);
            }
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
