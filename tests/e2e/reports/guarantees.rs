//! G1 to G6, for tickets that follow `refund_and_answer`.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// Waits for these tickets to finish, and returns how many copies of their outputs there were.
/// No other output, and no dead letter, may be left in the broker.
pub async fn check(project: &Project, daemons: &[&Daemon], ids: &[&str]) -> usize {
    check_with_repeats(project, daemons, ids, 0).await
}

/// `interruptions` is how often a ticket's first model call may have been cut off.
pub async fn check_with_repeats(
    project: &Project,
    daemons: &[&Daemon],
    ids: &[&str],
    interruptions: usize,
) -> usize {
    let rounds = |cut_off| [vec![0; cut_off], vec![0, 1]].concat();
    let allowed: Vec<_> = (0..=interruptions).map(rounds).collect();
    check_rounds(project, daemons, ids, &allowed).await
}

/// The rounds of each ticket's model calls must be one of `allowed`.
pub async fn check_rounds(
    project: &Project,
    daemons: &[&Daemon],
    ids: &[&str],
    allowed: &[Vec<usize>],
) -> usize {
    for id in ids {
        let finished = async || {
            let runs = runs_of(daemons, id).await;
            (!runs.is_empty() && runs.values().all(is_finished)).then_some(runs)
        };
        let runs = eventually(&format!("G1: {id} to finish"), finished).await;
        let runs: Vec<_> = runs.into_values().collect();
        let [run] = &runs[..] else { panic!("G2: {runs:#?}") };

        let rounds = project.model.rounds_about(id);
        assert!(allowed.contains(&rounds), "G3: {id} had the rounds {rounds:?}");

        let refunds = project.tools.requests().into_iter().filter(|one| is_refund_for(one, id));
        assert_eq!((refunds.count(), tool_events(run)), (1, vec!["refund:ok".into()]), "G4: {id}");
        assert_eq!(run["attempts"], 0, "G6: {id}");
    }
    assert!(project.dead_letters().drain().await.is_empty(), "G6: a dead letter");
    outputs_arrive_and_copies_are_identical(project, ids).await
}

/// By their ids, since the daemons of a fleet all know the same runs.
async fn runs_of(daemons: &[&Daemon], item_id: &str) -> BTreeMap<String, Value> {
    let mut runs = BTreeMap::new();
    for daemon in daemons {
        let known = daemon.api.runs(&format!("item_id={item_id}")).await;
        runs.extend(known.into_iter().map(|run| (text(&run["run_id"]).to_owned(), run)));
    }
    runs
}

fn is_finished(run: &Value) -> bool {
    let mut deliveries = run["deliveries"].as_array().unwrap().iter();
    run["status"] == "completed" && deliveries.all(|delivery| delivery["state"] == "delivered")
}

async fn outputs_arrive_and_copies_are_identical(project: &Project, ids: &[&str]) -> usize {
    let copies = project.replies().drain().await;
    let distinct: BTreeMap<_, _> = copies.iter().map(|one| (format!("{one:?}"), one)).collect();
    let answers: BTreeSet<_> = distinct.values().map(|output| output.answer()).collect();
    assert_eq!(answers, ids.iter().map(|id| format!("Re: {id}")).collect(), "G5: outputs");
    assert_eq!(distinct.len(), ids.len(), "G5: copies differ");
    copies.len()
}
