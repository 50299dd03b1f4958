//! A driver's uncommitted events, after a message, a cancel or an answer has got into the journal first.

use super::event::Stamped;
use super::state::State;
use super::traits::IfOvertaken;

/// Drops those of `pending` that must be decided again. The rest go in behind what `stored` has.
/// `were_ending` says that the last of them ends the run.
pub fn rebase(pending: &mut Vec<Stamped>, were_ending: bool, stored: &State) {
    let is = |stamped: &Stamped, wanted| stamped.event.traits().if_overtaken == wanted;
    if were_ending {
        pending.pop();
        pending.pop_if(|last| is(last, IfOvertaken::GoesWithTheEnding));
    }
    pending.retain(|stamped| !stored.is_moot(&stamped.event));
    while pending.pop_if(|last| is(last, IfOvertaken::IsDecidedAgain)).is_some() {}
    if stored.is_cancelling {
        pending.retain(|stamped| !is(stamped, IfOvertaken::YieldsToCancel));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Effect;
    use crate::run::{Event, Failure, Reason};

    #[test]
    fn only_what_a_message_or_a_cancel_could_change_is_dropped() {
        let called =
            || Event::ModelCalled { call: 1, provider: "p".into(), model: "m".into(), form: None };
        let started = || Event::ToolStarted { index: 0, effect: Effect::Once };
        let death = |reason| {
            let ending =
                Event::DeadLettered { failure: Failure::new(reason, ""), deliveries: Vec::new() };
            vec![Event::failed(reason, ""), ending]
        };
        for (events, were_ending, is_cancelling, left) in [
            (vec![Event::ToolsCompleted, called()], false, false, "tools_completed"),
            (vec![started()], false, false, "tool_started"),
            (vec![Event::GoalMet, started()], false, true, "goal_met"),
            (death(Reason::MaxIterations), true, false, ""),
            (death(Reason::Error), true, false, "attempt_failed"),
        ] {
            let mut pending: Vec<_> = events.into_iter().map(|event| event.at(0)).collect();
            rebase(&mut pending, were_ending, &State { is_cancelling, ..State::default() });
            let names: Vec<_> = pending.iter().map(|stamped| stamped.event.name()).collect();
            assert_eq!(names.join(" "), left);
        }
    }
}
