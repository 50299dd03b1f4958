//! `currier run`: the same worker, on a throwaway store, for one item.

use std::io::IsTerminal as _;
use std::os::unix::fs::FileTypeExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;

use super::input::{self, Variables};
use super::signals::on_signal;
use super::{Failure, Result, complain, load, say, say_answer, warn_of};
use crate::config::{LogLevel, LogSettings, Retry};
use crate::data::{json, text};
use crate::run::{Record, Status};
use crate::store::{Redb, RunQuery};
use crate::telemetry::logs;
use crate::worker::Worker;

#[derive(clap::Args)]
pub struct Arguments {
    agent: String,
    /// The input; `-` is standard input
    #[arg(group = "input")]
    file: Option<PathBuf>,
    /// The input, given in place
    #[arg(long, group = "input")]
    text: Option<String>,
    #[command(flatten)]
    variables: Variables,
    /// Print the run's record instead of its answer
    #[arg(long)]
    json: bool,
}

pub async fn main(path: &Path, arguments: Arguments) -> Result {
    let Arguments { agent, file, text, variables, json } = arguments;
    let (mut config, findings) = load(path)?;
    warn_of(&findings);
    let _folders = super::own_folders::unless_work_dir_is_ours(&mut config.settings)?;
    let Some(mut plan) = config.agents.remove(&agent) else {
        let hint = text::suggestion(&agent, config.agents.keys().map(String::as_str));
        return Err(Failure::Usage(format!("there is no agent `{agent}`{hint}")));
    };
    let input = match (file, text) {
        (Some(file), _) => Some(input::open(&file).await?),
        (_, Some(text)) => Some(input::of_text(text)),
        _ if !plan.agent.turns.is_empty() => {
            // Reading it unasked would hang a caller that leaves the pipe open.
            if std::fs::metadata("/dev/stdin")
                .is_ok_and(|stdin| stdin.is_file() || stdin.file_type().is_fifo())
            {
                complain("note", "standard input is not read; give `-` as the file to use it");
            }
            None
        }
        _ if !std::io::stdin().is_terminal() => Some(input::open(Path::new("-")).await?),
        _ => {
            return Err(Failure::Usage(format!(
                "the agent {agent} has no turns, so it needs a file or --text"
            )));
        }
    };
    plan.routes.clear();
    config.schedules.clear();
    // Someone is waiting for this command, so it does not sit out an outage.
    for provider in config.settings.providers.values_mut() {
        provider.retry = Retry::Standard;
    }
    config.curings = [(agent.clone(), plan)].into();
    config.settings.broker = None;
    logs::install(LogSettings { level: LogLevel::Warn, ..config.settings.log });

    let stop = on_signal()?;
    let folder = tempfile::tempdir()?;
    let store = Redb::open(&folder.path().join("run.redb")).await?;
    // With no name, the open store is out of every program's reach, and no kill leaves it behind.
    folder.close()?;
    let worker = Worker::new(config, Arc::new(store));
    worker.start().await?;
    let record = stop.run_until_cancelled(run_once(&worker, &agent, input, variables)).await;
    worker.drain().await;
    worker.close().await?;
    report(&record.ok_or_else(|| Failure::Other("interrupted".into()))??, json)
}

async fn run_once(
    worker: &Arc<Worker>,
    queue: &str,
    input: Option<input::Bytes>,
    variables: Variables,
) -> Result<Record> {
    let hide_id = match input {
        Some(bytes) => Some(worker.hides.put(None, None, bytes).await?),
        None => None,
    };
    let mut notices = worker.observer.subscribe();
    worker
        .intake
        .enqueue(
            queue,
            json::to_bytes(
                &serde_json::json!({"hide_id": hide_id, "payload": variables.into_payload()}),
            ),
            None,
        )
        .await?;
    loop {
        tokio::select! {
            notice = notices.recv() => if let Err(closed @ RecvError::Closed) = notice { return Err(closed.into()) },
            () = worker.until_draining() => return Err(Failure::Other("the worker stopped".into())),
        }
        for status in [Status::Completed, Status::Dead, Status::Parked] {
            if let Some(record) = worker
                .inspector
                .records(RunQuery { status: Some(status), limit: 1, ..RunQuery::default() })
                .await?
                .0
                .pop()
            {
                return Ok(record);
            }
        }
    }
}

fn report(record: &Record, as_json: bool) -> Result {
    match &record.output {
        _ if as_json => say(serde_json::json!(record)),
        Some(answer) => say_answer(answer),
        None => {}
    }
    match (record.reason, &record.detail) {
        _ if record.status == Status::Completed => Ok(()),
        (Some(reason), Some(detail)) => Err(Failure::Other(format!("{}: {detail}", reason.as_str()))),
        _ => Err(Failure::Other("a tool call needs approval, or its outcome is unknown, so the run waits for a person; only `serve` keeps such a run".into())),
    }
}
