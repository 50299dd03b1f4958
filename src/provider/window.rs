//! Asking a server for a model's context window. Each kind of server tells it at a path of its own.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Url;
use serde_json::Value;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::lane::Lane;
use super::protocol::Protocol;
use super::upstream::Backend;
use super::wire::{count, list, text};
use crate::config::Model;
use crate::run::Request;
use crate::system::lock::lock;

const PATIENCE: Duration = Duration::from_secs(3);
/// For Ollama to load a model, which the run's own request would have to wait for too.
const LOADING_PATIENCE: Duration = Duration::from_secs(120);
/// A server can be restarted with another window while nobody calls it.
const ANSWER_KEPT: Duration = Duration::from_secs(300);
const UNREACHABLE_KEPT: Duration = Duration::from_secs(2);

/// Servers write 0 or -1 for a window that they do not know.
const PLAUSIBLE_TOKENS: std::ops::RangeInclusive<u64> = 256..=100_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Window {
    pub tokens: u32,
    /// This kind of server shortens a longer prompt, where others refuse it.
    pub cuts_silently: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Told(Window),
    /// Ollama and LM Studio choose a window only when they load the model.
    NotLoaded,
    Nothing,
    Unreachable,
}

/// What a server has said of one model.
#[derive(Default)]
pub struct Inquiry {
    latest: Mutex<Option<(Answer, Instant)>>,
    /// One question answers for all the runs that start together.
    asking: tokio::sync::Mutex<()>,
}

impl Lane {
    /// The window as the server last told it.
    pub fn known_window(&self) -> Option<Window> {
        match *lock(&self.inquiry.latest) {
            Some((Answer::Told(window), _)) => Some(window),
            _ => None,
        }
    }

    /// Whether the server would be asked now. One that has been down may have come back changed.
    pub fn is_window_due(&self) -> bool {
        let is_stale = |(answer, at): (Answer, Instant)| {
            let kept = if answer == Answer::Unreachable { UNREACHABLE_KEPT } else { ANSWER_KEPT };
            at.elapsed() >= kept || self.governor.opened_at() > Some(at)
        };
        let latest = *lock(&self.inquiry.latest);
        !self.governor.is_open() && latest.is_none_or(is_stale)
    }

    /// The window, ahead of a call. A probe like `model` has Ollama load it.
    pub async fn window_for(&self, model: &Model) -> Option<Window> {
        let ask = async |server| {
            let answer = ask(server, &self.model).await;
            if answer != Answer::NotLoaded {
                return answer;
            }
            let probe = Request::probe(model, self.model.clone(), &self.upstream.name);
            // Whatever is wrong with the model, the run's own request will meet it too.
            let _ = self.send(&probe, LOADING_PATIENCE).await;
            ask(server, &self.model).await
        };
        match &self.upstream.backend {
            Backend::Server(server) => self.learn_if(|| self.is_window_due(), ask(server)).await,
            Backend::Replay(recording) => {
                let window = |tokens| Answer::Told(Window { tokens, cuts_silently: false });
                let read = async { recording.window(model).await.map_or(Answer::Nothing, window) };
                self.learn_if(|| self.is_window_due(), read).await
            }
        }
    }

    pub(super) fn was_not_loaded(&self) -> bool {
        matches!(*lock(&self.inquiry.latest), Some((Answer::NotLoaded, _)))
    }

    /// The window of a model that has just replied. `doubted` is a window that the reply belies.
    pub(super) async fn window_after_reply(
        &self,
        server: &Endpoint,
        doubted: Option<Window>,
    ) -> Option<Window> {
        let is_due = || {
            self.is_window_due()
                || self.was_not_loaded()
                || (doubted.is_some() && doubted == self.known_window())
        };
        let ask = async {
            match ask(server, &self.model).await {
                // The model runs elsewhere, or is unloaded after each reply.
                Answer::NotLoaded => Answer::Nothing,
                answer => answer,
            }
        };
        self.learn_if(is_due, ask).await
    }

    async fn learn_if(
        &self,
        is_due: impl Fn() -> bool,
        ask: impl Future<Output = Answer>,
    ) -> Option<Window> {
        let _one_at_a_time = self.inquiry.asking.lock().await;
        let known = self.known_window();
        if !is_due() {
            return known;
        }
        let answer = match (ask.await, known) {
            (Answer::Told(window), _) if known != Some(window) => {
                let provider = &self.upstream.name;
                tracing::info!(
                    provider,
                    model = self.model,
                    tokens = window.tokens,
                    "context window"
                );
                Answer::Told(window)
            }
            // A server that is too busy to answer still has the window that it had.
            (_, Some(known)) => Answer::Told(known),
            (answer, None) => answer,
        };
        *lock(&self.inquiry.latest) = Some((answer, Instant::now()));
        self.known_window()
    }
}

type Reader = fn(&Value, &str) -> Answer;

async fn ask(server: &Endpoint, model: &str) -> Answer {
    let Some(operation) = server.operation_url() else { return Answer::Unreachable };
    let ask_one =
        async |(url, read): (Url, Reader)| match tokio::time::timeout(PATIENCE, server.get(url))
            .await
        {
            Ok(Ok(Some(body))) => read(&body, model),
            Ok(Ok(None)) | Err(_) => Answer::Nothing,
            Ok(Err(_)) => Answer::Unreachable,
        };
    let questions = questions(&operation, server.protocol, model);
    let answers = join_all(questions.into_iter().map(ask_one)).await;
    let rank = |answer: &Answer| match answer {
        Answer::Told(window) => (0, window.tokens),
        Answer::NotLoaded => (1, 0),
        Answer::Nothing => (2, 0),
        Answer::Unreachable => (3, 0),
    };
    answers.into_iter().min_by_key(rank).unwrap_or(Answer::Nothing)
}

/// Only the path of `operation` changes, and a gateway's prefix stays, so the key goes nowhere new.
pub(super) fn questions(
    operation: &Url,
    protocol: &dyn Protocol,
    model: &str,
) -> Vec<(Url, Reader)> {
    let operation_segments = protocol.operation().matches('/').count();
    let changed = |url: &Url, removed: usize, added: &[&str]| {
        let mut url = url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            for _ in 0..removed {
                segments.pop();
            }
            segments.extend(added);
        }
        url
    };
    let base = changed(operation, operation_segments, &[]);
    let beside_base = |path| changed(&base, base.path().ends_with("/v1").into(), path);
    let mut questions: Vec<(Url, Reader)> = vec![
        (changed(&base, 0, &["models"]), in_model_list),
        (beside_base(&["api", "ps"]), of_ollama),
        (beside_base(&["props"]), of_llama_cpp),
        (beside_base(&["api", "v1", "models"]), of_lm_studio),
    ];
    if protocol.describes_each_model() {
        questions.push((changed(&base, 0, &["models", model]), |entry, _| of_model(entry)));
    }
    questions
}

fn smallest<'a>(fields: impl IntoIterator<Item = &'a Value>, cuts_silently: bool) -> Answer {
    let plausible =
        fields.into_iter().map(count).filter(|tokens| PLAUSIBLE_TOKENS.contains(tokens));
    let window = |tokens| Answer::Told(Window { tokens: tokens as u32, cuts_silently });
    plausible.min().map_or(Answer::Nothing, window)
}

fn in_model_list(body: &Value, model: &str) -> Answer {
    list(&body["data"]).iter().find(|entry| entry["id"] == model).map_or(Answer::Nothing, of_model)
}

/// As vLLM, llama.cpp, OpenRouter and Anthropic describe a model.
fn of_model(entry: &Value) -> Answer {
    let fields = [
        &entry["max_model_len"],
        &entry["meta"]["n_ctx"],
        &entry["context_length"],
        &entry["top_provider"]["context_length"],
        &entry["max_input_tokens"],
    ];
    smallest(fields, false)
}

fn of_ollama(body: &Value, model: &str) -> Answer {
    let Some(loaded) = body["models"].as_array() else { return Answer::Nothing };
    let untagged = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_lowercase();
    let is_ours = |entry: &&Value| {
        ["name", "model"].iter().any(|key| untagged(text(&entry[key])) == untagged(model))
    };
    let window = |entry: &Value| smallest([&entry["context_length"]], true);
    loaded.iter().find(is_ours).map_or(Answer::NotLoaded, window)
}

fn of_llama_cpp(body: &Value, _: &str) -> Answer {
    smallest([&body["default_generation_settings"]["n_ctx"]], false)
}

fn of_lm_studio(body: &Value, model: &str) -> Answer {
    let mut windows = Vec::new();
    for entry in list(&body["models"]) {
        let instances = list(&entry["loaded_instances"]);
        if entry["key"] == model && instances.is_empty() {
            return Answer::NotLoaded;
        }
        let ours = instances.iter().filter(|one| entry["key"] == model || one["id"] == model);
        windows.extend(ours.map(|instance| &instance["config"]["context_length"]));
    }
    smallest(windows, true)
}
