//! What a trial's runs are told in place of all that they would ask of the outside.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::run::{Described, Incoming, LaunchOutcome, Outcome, Ruling, Usage};
use crate::system::clock::Millis;

/// A call is looked up by its signature, and then by its tool. A goal is looked up by the answer, a
/// launch by its signature, and then either under `ANY`.
#[derive(Clone, Default)]
pub struct Stubs {
    pub results: Cues<Outcome>,
    pub rulings: Cues<Ruling>,
    /// Of the `before_tools` hook, by `State::batch_signature`. It allows any other calls.
    pub rejections: Cues<Option<String>>,
    /// The agents whose `before_tools` is not the one that gave those.
    pub with_new_policy: Vec<String>,
    pub goals: Cues<Result<(), String>>,
    pub launches: Cues<(LaunchOutcome, Usage)>,
    pub follow_ups: VecDeque<FollowUp>,
    /// These two are of the checkout, which is not made.
    pub commit: String,
    pub changed_files: Vec<String>,
    /// The MCP tools of agents whose servers are not to be asked.
    pub described: HashMap<String, BTreeMap<String, Described>>,
}

impl Stubs {
    /// No answer or signature is blank.
    pub const ANY: &str = "";
}

#[derive(Clone)]
pub struct FollowUp {
    /// It comes once the model has given this many replies, or else when the run sleeps or would end.
    pub after: Option<u32>,
    /// When it really came. It ends a sleep that lasts until then.
    pub at: Option<Millis>,
    pub message: Incoming,
}

/// Answers by the name of what they answer, each to be given in its turn.
#[derive(Clone)]
pub struct Cues<T>(HashMap<String, (Vec<Cue<T>>, bool)>);

#[derive(Clone)]
struct Cue<T> {
    /// The `State::task` of the run that was given it.
    task: String,
    answer: T,
    is_used: bool,
}

impl<T> Default for Cues<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone> Cues<T> {
    /// If the last to be added `repeats`, it is never used up.
    pub fn add(&mut self, name: &str, answer: T, repeats: bool) {
        self.add_for(Stubs::ANY, name, answer, repeats);
    }

    pub fn add_for(&mut self, task: &str, name: &str, answer: T, repeats: bool) {
        let (cues, last_repeats) = self.0.entry(name.to_owned()).or_default();
        cues.push(Cue { task: task.to_owned(), answer, is_used: false });
        *last_repeats = repeats;
    }

    pub(super) fn take(&mut self, names: [&str; 2]) -> Option<T> {
        self.take_for(Stubs::ANY, names)
    }

    /// The runs of a tree may ask the same thing in any order, so each gets its own answers if it had any.
    pub(super) fn take_for(&mut self, task: &str, names: [&str; 2]) -> Option<T> {
        names.into_iter().find_map(|name| {
            let (cues, repeats) = self.0.get_mut(name)?;
            let has_own = cues.iter().any(|cue| cue.task == task);
            let mut last = None;
            for cue in cues.iter_mut().filter(|cue| !has_own || cue.task == task) {
                if !std::mem::replace(&mut cue.is_used, true) {
                    return Some(cue.answer.clone());
                }
                last = Some(&cue.answer);
            }
            last.filter(|_| *repeats).cloned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_come_in_order_and_only_one_that_repeats_outlasts_its_turn() {
        let mut cues = Cues::default();
        for (name, answer, repeats) in [("read", 1, true), ("read", 2, true), ("write", 3, false)] {
            cues.add(name, answer, repeats);
        }
        let taken = ["read", "write", "read", "write", "read"].map(|name| cues.take(["x", name]));
        assert_eq!(taken, [Some(1), Some(3), Some(2), None, Some(2)]);
    }

    #[test]
    fn each_run_of_a_tree_gets_its_own_answers() {
        let mut cues = Cues::default();
        cues.add_for("parent", "write", 1, false);
        cues.add_for("child", "write", 2, false);
        let taken =
            ["child", "child", "new", "parent"].map(|task| cues.take_for(task, ["write", ""]));
        assert_eq!(taken, [Some(2), None, Some(1), None]);
    }
}
