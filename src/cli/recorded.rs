//! Fetching all that the store has of a run, for `compare` and `runs export`.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::Client;
use super::{Failure, Result};
use crate::data::json;
use crate::run::{RunId, Stamped, State};
use crate::trial::{Past, Recorded};
use crate::worker::EARLIER_RUNS;

#[derive(Deserialize)]
struct Journal {
    events: Vec<Stamped>,
}

impl Client {
    pub async fn recorded(&self, run: RunId) -> Result<Recorded> {
        let tree = vec![self.past(run).await?];
        let mut recorded = Recorded { tree, earlier: Vec::new(), long_results: HashMap::new() };
        let mut link = recorded.root().seen.state.continues;
        while let Some(earlier) = link.filter(|_| recorded.earlier.len() < EARLIER_RUNS) {
            let mut journal = match self.journal(earlier.run).await {
                // The start of a long conversation has expired for the daemon too.
                Err(Failure::Gone(_)) if !recorded.earlier.is_empty() => break,
                journal => journal?,
            };
            journal.truncate(earlier.seq as usize);
            link = State::fold(earlier.run, &journal).earlier_in_view();
            recorded.earlier.push((earlier.run, journal));
        }
        for id in recorded.long_result_ids() {
            let text = String::from_utf8(self.hide(&id).await?)?;
            recorded.long_results.insert(id, text);
        }
        Ok(recorded)
    }

    pub async fn hide(&self, id: &str) -> Result<Vec<u8>> {
        Ok(Self::send(self.request(Method::GET, &["hides", id])?).await?.bytes().await?.into())
    }

    async fn past(&self, run: RunId) -> Result<Past> {
        let journal = self.journal(run).await?;
        Ok(Past::new(Arc::new(self.part_of(run, "definitions").await?), run, journal))
    }

    async fn journal(&self, run: RunId) -> Result<Vec<Stamped>> {
        Ok(self.part_of::<Journal>(run, "events").await?.events)
    }

    async fn part_of<T: DeserializeOwned>(&self, run: RunId, part: &str) -> Result<T> {
        let request = self.request(Method::GET, &["runs", &run.to_string(), part])?;
        json::parse_trusted(&Self::send(request).await?.bytes().await?).map_err(|error| {
            Failure::Other(format!("this version cannot read the {part} of {run}: {error}"))
        })
    }
}
