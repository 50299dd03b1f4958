//! `/v1/runs/{run}/events`: the journal, whole or live.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt as _};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tokio::time::Instant;

use super::runs::run_id;
use super::{Problem, Shared};
use crate::run::{RunId, Stamped};
use crate::worker::{Notice, RunUpdate, SURVEY_INTERVAL, Worker};

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Start {
    #[serde(default)]
    after: u32,
}

#[derive(Serialize)]
struct Numbered {
    seq: u64,
    #[serde(flatten)]
    stamped: Stamped,
}

fn numbered(after: u32, events: Vec<Stamped>) -> impl Iterator<Item = Numbered> {
    (u64::from(after) + 1..).zip(events).map(|(seq, stamped)| Numbered { seq, stamped })
}

pub async fn list(
    worker: Shared,
    Path(run): Path<String>,
    Query(start): Query<Start>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let value = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let (run, after) = (
        run_id(&run)?,
        value("last-event-id").and_then(|seq| seq.parse().ok()).unwrap_or(start.after),
    );
    if !value(header::ACCEPT.as_str()).is_some_and(|accept| accept.contains("text/event-stream")) {
        let events: Vec<_> =
            numbered(after, worker.inspector.events(run, after).await?.0).collect();
        return Ok(Json(serde_json::json!({"events": events})).into_response());
    }
    // Refuses an unknown run before the stream begins.
    worker.inspector.events(run, u32::MAX).await?;
    let follower = Follower {
        notices: worker.observer.subscribe(),
        worker: worker.0,
        run,
        after,
        is_behind: true,
        has_ended: false,
        read_at: Instant::now(),
    };
    Ok(Sse::new(follower.stream()).keep_alive(KeepAlive::default()).into_response())
}

struct Follower {
    worker: Arc<Worker>,
    notices: Receiver<Notice>,
    run: RunId,
    after: u32,
    is_behind: bool,
    has_ended: bool,
    read_at: Instant,
}

impl Follower {
    /// Ends with the run.
    fn stream(self) -> impl Stream<Item = Result<Event, axum::Error>> {
        stream::unfold(self, async |mut follower| {
            Some((stream::iter(follower.next().await?), follower))
        })
        .flatten()
    }

    async fn next(&mut self) -> Option<Vec<Result<Event, axum::Error>>> {
        while !self.is_behind && !self.has_ended {
            // Another daemon may be driving the run, and sends no notice.
            let look_again = async {
                match self.worker.is_in_fleet() {
                    true => tokio::time::sleep_until(self.read_at + SURVEY_INTERVAL).await,
                    false => std::future::pending().await,
                }
            };
            let notice = tokio::select! {
                notice = self.notices.recv() => notice,
                () = look_again => Err(RecvError::Lagged(0)),
            };
            match notice {
                Ok(notice) if notice.run != self.run => {}
                Ok(Notice { update: RunUpdate::Committed, .. }) | Err(RecvError::Lagged(_)) => {
                    self.is_behind = true
                }
                Ok(Notice { update: RunUpdate::Delta { call, delta }, .. }) => {
                    let mut data = serde_json::json!(delta);
                    (data["type"], data["call"]) = ("delta".into(), call.into());
                    return Some(vec![Event::default().json_data(data)]);
                }
                Err(RecvError::Closed) => return None,
            }
        }
        if self.has_ended {
            return None;
        }
        let (events, has_ended) = self.worker.inspector.events(self.run, self.after).await.ok()?;
        let after = self.after;
        self.read_at = Instant::now();
        (self.after, self.is_behind, self.has_ended) =
            (after + events.len() as u32, false, has_ended);
        Some(
            numbered(after, events)
                .map(|event| Event::default().id(event.seq.to_string()).json_data(event))
                .collect(),
        )
    }
}
