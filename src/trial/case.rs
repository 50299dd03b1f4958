//! Trying one case once.

use futures_util::stream;
use serde_json::json;
use tokio::io::AsyncReadExt as _;
use tokio_util::io::ReaderStream;

use super::account::Account;
use super::judge::{Judge, Opinion};
use super::lab::{Lab, Playback, Setup, Trial, Tried};
use super::{Trouble, expectations, message};
use crate::broker::Inbound;
use crate::config::cases::{Approval, Case, CaseStubs, Content, InOrder, Input, Suite, ToolStub};
use crate::data::json::{Object, to_bytes};
use crate::provider::Line;
use crate::run::{Fault, Incoming, LaunchOutcome, Outcome, Ruling, RunId, RunnerFailure, Usage};
use crate::system::clock;
use crate::worker::{Cues, FollowUp, Stubs};

/// An id that was minted would make each try's prompts differ.
const ITEM_ID: &str = "test";
const COMMIT: &str = "0000000000000000000000000000000000000000";

pub struct Attempt {
    pub account: Account,
    /// Empty if the case passed.
    pub failures: Vec<String>,
    pub opinions: Vec<Opinion>,
    /// The judge's included.
    pub usage: Usage,
    pub tape: Vec<Line>,
}

impl Lab {
    /// A case with criteria needs a `judge`.
    pub async fn attempt(
        &self,
        suite: &Suite,
        case: &Case,
        judge: Option<&Judge>,
        playback: Option<Playback>,
    ) -> Result<Attempt, Trouble> {
        let mut plans = self.plans_for(&suite.queue, &suite.plan);
        for plan in plans.values_mut() {
            // The case's input stands for that of a whole group.
            plan.collect = None;
        }
        let mut recorded = playback.iter().flat_map(|playback| &playback.lines);
        let now = case.now.or_else(|| recorded.find_map(|line| line.now)).unwrap_or(clock::now());
        let setup = Setup { plans, stubs: stubs_of(&case.stubs), now, playback: playback.clone() };
        let start = async |trial: &Trial| {
            add_follow_ups(trial, case).await?;
            let inbound = match &case.input {
                Input::Item { id, payload, hide } => {
                    item(trial, id.as_deref().unwrap_or(ITEM_ID), payload, hide.as_ref()).await?
                }
                Input::Message { body, envelope } => {
                    let body = read(body, envelope.limit(&self.config)).await?;
                    let made =
                        message::messages(&self.config, &suite.queue, envelope, ITEM_ID, body);
                    let mut inbound = made.map_err(Trouble)?.swap_remove(0);
                    inbound.message_id.get_or_insert_with(|| ITEM_ID.into());
                    inbound
                }
            };
            trial.admit(&suite.queue, inbound).await
        };
        let Tried { account, halt, tape } = self.open(setup).await?.hold(start).await?;
        let failures = expectations::failures(&case.expect, &account, halt.as_ref());
        let usage = account.usage;
        let mut attempt = Attempt { account, failures, opinions: Vec::new(), usage, tape };
        // An opinion costs money, and could not save a case that has failed.
        if let Some(judge) = judge.filter(|_| attempt.failures.is_empty()) {
            for criterion in &case.criteria {
                let asked = judge.assess(self, criterion, &attempt.account, playback.clone());
                let (opinion, tried) = asked.await?;
                attempt.failures.extend((!opinion.holds).then(|| opinion.to_string()));
                attempt.opinions.push(opinion);
                attempt.usage.add(&tried.account.usage);
                attempt.tape.extend(tried.tape);
            }
        }
        Ok(attempt)
    }
}

impl Trial {
    pub(super) async fn admit(
        &self,
        queue: &str,
        inbound: Inbound,
    ) -> Result<Option<RunId>, Trouble> {
        self.worker.intake.admit_in_portions(queue, vec![inbound]).await.map_err(Trouble::of)?;
        self.first_run().await
    }

    /// Returns the hide's id.
    async fn put(&self, content: &Content) -> Result<String, Trouble> {
        let hides = &self.worker.hides;
        let stored = match content {
            Content::Text(text) => {
                hides.put(None, None, stream::iter([Ok::<_, Trouble>(text)])).await
            }
            Content::File(path) => {
                hides.put(None, None, ReaderStream::new(open(path).await?)).await
            }
        };
        stored.map_err(Trouble::of)
    }
}

async fn open(path: &std::path::Path) -> Result<tokio::fs::File, Trouble> {
    let cannot_read = |error| Trouble(format!("cannot read {}: {error}", path.display()));
    tokio::fs::File::open(path).await.map_err(cannot_read)
}

async fn read(body: &Content, (most, setting): (usize, &str)) -> Result<Vec<u8>, Trouble> {
    let mut bytes = Vec::new();
    match body {
        Content::Text(text) => bytes.extend_from_slice(text.as_bytes()),
        Content::File(path) => {
            let mut file = open(path).await?.take(most as u64 + 1);
            file.read_to_end(&mut bytes).await.map_err(Trouble::of)?;
        }
    }
    if bytes.len() > most {
        return Err(Trouble(format!("the message is over {most} bytes ({setting})")));
    }
    Ok(bytes)
}

pub(super) async fn item(
    trial: &Trial,
    id: &str,
    payload: &Object,
    hide: Option<&Content>,
) -> Result<Inbound, Trouble> {
    let mut item = json!({"id": id, "payload": payload});
    if let Some(hide) = hide {
        item["hide_id"] = trial.put(hide).await?.into();
    }
    Ok(Inbound::embedded(id.into(), to_bytes(&item)))
}

async fn add_follow_ups(trial: &Trial, case: &Case) -> Result<(), Trouble> {
    for (number, follow_up) in (1..).zip(&case.follow_ups) {
        let hide_id = trial.put(&Content::Text(follow_up.text.clone())).await?;
        let message = Incoming { id: format!("follow-up-{number}"), hide_id, item: None };
        let after = follow_up.after_replies;
        trial.stage.stubs().follow_ups.push_back(FollowUp { after, message });
    }
    Ok(())
}

fn add<W, T: Clone>(cues: &mut Cues<T>, name: &str, written: &InOrder<W>, make: impl Fn(&W) -> T) {
    for answer in &written.answers {
        cues.add(name, make(answer), written.repeats);
    }
}

fn stubs_of(written: &CaseStubs) -> Stubs {
    let mut stubs = Stubs {
        commit: COMMIT.into(),
        changed_files: written.changed_files.clone(),
        ..Stubs::default()
    };
    for (tool, results) in &written.tools {
        add(&mut stubs.results, tool, results, |stub| match stub {
            ToolStub::Result(text) => Outcome::Done(text.clone()),
            ToolStub::Error(text) => Outcome::Failed(text.clone()),
            ToolStub::Unknown(cause) => Outcome::Unknown(cause.clone()),
        });
    }
    for (tool, verdicts) in &written.approvals {
        add(&mut stubs.rulings, tool, verdicts, |verdict| match verdict {
            Approval::Approve => Ruling::Granted,
            Approval::Deny(reason) => Ruling::Denied { reason: reason.clone(), timed_out: false },
            Approval::Timeout => Ruling::Denied { reason: None, timed_out: true },
        });
    }
    if let Some(verdicts) = &written.goal {
        add(&mut stubs.goals, Stubs::ANY, verdicts, Clone::clone);
    }
    if let Some(launches) = &written.harness {
        let failed = |error| LaunchOutcome::Failed(RunnerFailure::new(Fault::Failed, error));
        add(&mut stubs.launches, Stubs::ANY, launches, |launch| {
            (launch.clone().map_or_else(failed, LaunchOutcome::Answered), Usage::default())
        });
    }
    stubs
}
