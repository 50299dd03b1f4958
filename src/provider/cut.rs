//! Finding out that a server has shortened a prompt without saying so, as Ollama does.
//!
//! Only the reply's count of input tokens shows it, and a low count proves nothing: text can be very
//! compressible, and servers leave cached tokens out or make counts up. So a count only raises a
//! doubt, and the server settles it. It is sent the same text as one message, with some words added.
//! If it has cut the prompt, it now counts up to a ceiling, which more words do not raise.

use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Endpoint;
use super::fault::{Fault, Kind};
use super::lane::Lane;
use super::window::Window;
use crate::data::file::Load;
use crate::run::{BYTES_PER_TOKEN, Message, Reply, Request};
use crate::system::lock::lock;

/// No model has a window so small that it would be cut to less.
const LOWEST_CEILING: u64 = 250;
/// A cut prompt keeps a few tokens of its start, and leaves a few for the reply.
const SLACK: u64 = 5;
/// Enough to raise any honest count, and to stand for the framing of the messages that were joined.
const ADDED_WORDS: usize = 64;
/// Enough to raise a count that is rounded up to a block of tokens.
const MORE_WORDS: usize = 1100;
/// From this count on, the server is asked for its window even where one is configured.
const WORTH_ASKING: u64 = 1000;

/// What a model's counts have shown so far. It keeps a server that counts oddly from being asked twice.
#[derive(Default, Clone, Copy)]
pub struct Counts {
    /// Of the latest prompt that was taken for whole, and of the largest.
    latest: u64,
    largest: u64,
    /// The server gives this count whatever it is sent.
    constant: u64,
    /// The server has rounded a whole prompt's count up to this one.
    rounded: u64,
    /// Our estimate of the largest prompt that was doubted and found whole.
    largest_cleared: u64,
}

/// A request's size by our estimate, beside what the server counted.
pub(super) struct Evidence {
    counted: u64,
    /// Without earlier reasoning, which many servers leave out of the prompt, and without files,
    /// which each counts in its own way.
    estimated: u64,
    history: Option<History>,
}

/// Of a request that has earlier messages, which a server can drop whole.
struct History {
    /// The count of the request before this one.
    counted_before: u64,
    /// The most tokens that the messages since then can have, and that any one but the last can.
    most_added: u64,
    most_in_one: u64,
    /// Our estimate of the messages since the last reply.
    added: u64,
}

impl Evidence {
    pub(super) fn of(request: &Request, reply: &Reply) -> Option<Self> {
        let most = |message: &Message| (message.tokens() * BYTES_PER_TOKEN) as u64;
        let replies = || {
            request.messages.iter().enumerate().filter_map(|(position, message)| match message {
                Message::Assistant(reply) => Some((position, reply)),
                _ => None,
            })
        };
        let reasoning: usize = replies().map(|(_, reply)| reply.reasoning_bytes()).sum();
        let history = replies().next_back().map(|(position, before)| History {
            counted_before: before.usage.input_tokens,
            most_added: request.messages[position..].iter().map(most).sum(),
            most_in_one: request.messages.iter().rev().skip(1).map(most).max().unwrap_or_default(),
            added: request.messages[position + 1..].iter().map(Message::text_tokens).sum::<usize>()
                as u64,
        });
        let uncertain = reasoning / BYTES_PER_TOKEN + Load::of(request.files()).tokens;
        Some(Self {
            counted: counted(reply)?,
            estimated: request.input_tokens.saturating_sub(uncertain) as u64,
            history,
        })
    }

    /// Over six bytes to a token, where prose has four.
    fn is_low(&self) -> bool {
        self.counted < self.estimated / 2 && self.estimated > 2 * LOWEST_CEILING
    }

    /// The count rose by under half of what was added, as when older messages were dropped for it.
    fn lags(&self) -> bool {
        self.history.as_ref().is_some_and(|history| {
            history.added > 2 * LOWEST_CEILING
                && self.counted < history.counted_before + history.added / 2
        })
    }

    /// Whether the count is odd for any server, whatever its window.
    fn is_odd(&self, counts: Counts) -> bool {
        let counted = self.counted;
        // A ceiling is at least half of the window, so a count of over twice this one rules it out.
        let could_be_ceiling = counts.largest <= 2 * counted && counted != counts.rounded;
        if could_be_ceiling && (is_usual_ceiling(counted) || (is_round(counted) && self.is_low())) {
            return true;
        }
        let repeats = counted == counts.latest
            || self.history.as_ref().is_some_and(|history| history.counted_before == counted);
        (self.is_low() || self.lags())
            && !repeats
            && (counted >= LOWEST_CEILING || self.history.is_some())
            && self.estimated > 2 * counts.largest_cleared
    }

    /// Whether whole messages can have been dropped to fit `window`.
    fn allows_dropping(&self, window: u32) -> bool {
        self.history.as_ref().is_some_and(|history| {
            history.counted_before + history.most_added > window.into()
                && self.counted + history.most_in_one > window.into()
        })
    }

    /// The transcript has grown since the last request, so its count should have.
    fn has_shrunk(&self) -> bool {
        self.history.as_ref().is_some_and(|history| self.counted < history.counted_before)
    }
}

/// The tokens that the server says were in the prompt.
fn counted(reply: &Reply) -> Option<u64> {
    let usage = reply.usage;
    let left_out = if usage.cached_tokens > usage.input_tokens { usage.cached_tokens } else { 0 };
    Some(usage.input_tokens + left_out).filter(|tokens| *tokens > 0)
}

fn is_near(count: u64, mark: u64) -> bool {
    count.abs_diff(mark) <= SLACK
}

/// What Ollama's versions cut to in its usual windows. Dense text reaches these with no low count.
fn is_usual_ceiling(count: u64) -> bool {
    count > 2000 && [count + 1, count, count - 2].into_iter().any(u64::is_power_of_two)
}

/// Like a window that a person would choose, or half of one.
fn is_round(count: u64) -> bool {
    [256, 500]
        .into_iter()
        .any(|step| count >= LOWEST_CEILING && (count + SLACK) % step <= 2 * SLACK)
}

/// Ollama cuts a prompt to half of its window, and its older versions to the whole.
fn is_ceiling_of(window: u32, count: u64) -> bool {
    is_near(count, window.into()) || is_near(count, u64::from(window) / 2)
}

/// The window of a server that cuts to `ceiling`. Ollama's half has two tokens more than half.
fn window_with(ceiling: u64) -> u32 {
    let tokens = if ceiling % 256 == 2 { 2 * (ceiling - 2) } else { ceiling };
    tokens.try_into().unwrap_or(u32::MAX)
}

impl Lane {
    /// Fails with an overflow if the server cut the prompt of `request`.
    pub(super) async fn check_for_cut(
        &self,
        server: &Endpoint,
        request: &Request,
        evidence: Evidence,
        time_left: Duration,
    ) -> Result<(), Fault> {
        let counts = *lock(&self.counts);
        if evidence.counted == counts.constant {
            return Ok(());
        }
        let is_odd = evidence.is_odd(counts);
        // Nothing has asked a fallback for its window, or a server whose window is configured.
        let needs_window = is_odd
            || evidence.counted >= WORTH_ASKING
            || evidence.has_shrunk()
            || evidence.allows_dropping(request.model.context_window)
            || self.was_not_loaded()
            || (request.model.provider != self.upstream.name
                && self.upstream.settings.window_is_assumed);
        let window = if needs_window {
            Box::pin(self.window_after_reply(server, None)).await
        } else {
            self.known_window()
        };
        let cutting = window.filter(|window| window.cuts_silently).map(|window| window.tokens);
        let is_at_ceiling = cutting.is_some_and(|tokens| is_ceiling_of(tokens, evidence.counted));
        let ceiling = match cutting {
            Some(tokens) if is_at_ceiling && evidence.estimated > tokens.into() => {
                Some(evidence.counted)
            }
            _ if is_odd
                || is_at_ceiling
                || cutting.is_some_and(|tokens| evidence.allows_dropping(tokens)) =>
            {
                Box::pin(self.ceiling_reached(request, &evidence, cutting, time_left)).await
            }
            _ => None,
        };
        let Some(ceiling) = ceiling else {
            let mut counts = lock(&self.counts);
            counts.latest = evidence.counted;
            counts.largest = counts.largest.max(evidence.counted);
            return Ok(());
        };
        let explains = |window: &Window| is_ceiling_of(window.tokens, ceiling);
        let doubted = window.filter(|window| !explains(window));
        let told = Box::pin(self.window_after_reply(server, doubted)).await.filter(explains);
        // A smaller window than before makes the larger counts no guide.
        lock(&self.counts).largest = 0;
        let window = told.map_or_else(|| window_with(ceiling), |window| window.tokens);
        Err(Fault::new(Kind::Overflow(Some(window)), "a reply to a prompt that it had cut"))
    }

    /// The count that the server stops at, if the text of `request` reaches it.
    async fn ceiling_reached(
        &self,
        request: &Request,
        evidence: &Evidence,
        window: Option<u32>,
        time_left: Duration,
    ) -> Option<u64> {
        match self.recount(request, evidence.counted, window, time_left).await {
            Ok(Some(ceiling)) => Some(ceiling),
            // A server that refuses a longer prompt has not cut this one.
            Ok(None) | Err(Fault { kind: Kind::Overflow(_), .. }) => {
                let mut counts = lock(&self.counts);
                counts.largest_cleared = counts.largest_cleared.max(evidence.estimated);
                None
            }
            // With no second opinion, only the plainest sign counts.
            Err(_) => (evidence.is_low() && is_round(evidence.counted)).then_some(evidence.counted),
        }
    }

    async fn recount(
        &self,
        request: &Request,
        first_count: u64,
        window: Option<u32>,
        time_left: Duration,
    ) -> Result<Option<u64>, Fault> {
        let probe = || Request::probe(&request.model, self.model.clone(), &self.upstream.name);
        let count = async |request: Request| {
            let reply = self.send(&request, time_left).await?;
            counted(&reply).ok_or_else(|| Fault::new(Kind::Failed, "a reply without a count"))
        };
        let ceiling = count(in_one_message(request, ADDED_WORDS, probe())).await?;
        let could_be_ceiling = ceiling == first_count
            || is_round(ceiling)
            || window.is_some_and(|tokens| is_ceiling_of(tokens, ceiling));
        if !could_be_ceiling || ceiling < LOWEST_CEILING {
            return Ok(None);
        }
        let more_words = MORE_WORDS + request.input_tokens / 16;
        if count(in_one_message(request, more_words, probe())).await? != ceiling {
            if ceiling == first_count {
                lock(&self.counts).rounded = ceiling;
            }
            return Ok(None);
        }
        if count(probe()).await? == ceiling {
            lock(&self.counts).constant = ceiling;
            return Ok(None);
        }
        Ok(Some(ceiling))
    }
}

/// `probe` with all the text of `request`. It starts as no other prompt does, so none of it is cached.
fn in_one_message(request: &Request, added_words: usize, probe: Request) -> Request {
    let mut text = format!("{}{}", crate::system::id::fresh(), " word".repeat(added_words));
    for message in &request.messages {
        text += "\n\n-- Here one more message begins. --\n";
        match message {
            Message::User(said, _) | Message::Tool { text: said, .. } => text += said,
            Message::Assistant(reply) => {
                text += &reply.reasoning;
                text += &reply.text;
                for call in &reply.calls {
                    let _ = write!(text, "\n{} {}", call.name, call.arguments);
                }
            }
        }
    }
    Request {
        system: Arc::clone(&request.system),
        messages: vec![Message::user(text)],
        tools: request.tools.clone(),
        input_tokens: request.input_tokens + 2 * added_words,
        ..probe
    }
}
