//! What went wrong with a request, read from its status, headers and body.
//!
//! Structured fields outrank prose: a per-minute limit may talk of billing, and a 400 may hold "500".

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;
use reqwest::header::HeaderMap;
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};

use crate::data::text::pattern;
use crate::data::{json, text};
use crate::run::SAID;
use crate::system::http::LONGEST_RETRY_AFTER;

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// In our words, and safe to log.
    pub summary: String,
    /// In the server's words, which may quote the prompt.
    pub said: String,
    pub retry_after: Option<Duration>,
    /// The HTTP status, if the server gave one.
    pub status: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Too long for a window, whose size the server may have given.
    Overflow(Option<u32>),
    Filtered,
    /// The server rejected what its own model wrote.
    BadGeneration,
    Throttled,
    Overloaded,
    /// Surely the provider's.
    Outage(Cause),
    /// The server would not take the request: it may be wrong, or the provider's settings may be.
    Rejected,
    /// The model takes no tools in the provider's protocol.
    Unfit,
    /// The server failed: on this request, or on all.
    Failed,
    /// The run's own time ran out first.
    OutOfTime,
    /// Surely the item's.
    Item,
    /// A recording has no reply to it, and no further try will find one.
    Unrecorded,
}

#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Unreachable,
    Failing,
    Rejecting,
    Throttled,
    Unauthorized,
    NoCredit,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Fault {
    pub fn new(kind: Kind, summary: impl Into<String>) -> Self {
        Self { kind, summary: summary.into(), said: String::new(), retry_after: None, status: None }
    }

    /// The cause to report if this fault turns out to be the provider's.
    pub fn cause(&self) -> Cause {
        match self.kind {
            Kind::Outage(cause) => cause,
            Kind::Throttled => Cause::Throttled,
            Kind::Failed | Kind::Overloaded | Kind::OutOfTime => Cause::Failing,
            _ => Cause::Rejecting,
        }
    }

    pub fn detail(&self) -> String {
        match self.said.trim() {
            "" => self.summary.clone(),
            said => format!("{}{SAID}{}", self.summary, text::line(said, 300)),
        }
    }
}

/// The error that a body holds in spite of HTTP 200, or that a stream's event holds.
pub fn inside(body: &Value) -> Option<Fault> {
    let body = body.get(0).unwrap_or(body);
    let is_error = |error: &&Value| {
        error.as_object().is_some_and(|error| !error.is_empty())
            || error.as_str().is_some_and(|error| !error.is_empty())
    };
    let error = [&body["error"], &body["choices"][0]["error"], &body["response"]["error"]]
        .into_iter()
        .find(is_error)
        .or((body["object"] == "error" || body["type"] == "error").then_some(body))?;
    let status = ["code", "status", "status_code"]
        .iter()
        .find_map(|key| error[key].as_u64().or_else(|| error[key].as_str()?.parse().ok()));
    Some(classify(
        status.filter(|status| (400..600).contains(status)).map(|status| status as u16),
        &HeaderMap::new(),
        error,
    ))
}

/// A stream's event named `error`, whatever the shape of its data.
pub fn of_event(data: &[u8]) -> Fault {
    let error = json_or_text(data);
    let wrapped = || inside(&serde_json::json!({"error": error}));
    inside(&error).or_else(wrapped).unwrap_or_else(|| classify(None, &HeaderMap::new(), &error))
}

fn json_or_text(body: &[u8]) -> Value {
    json::parse_untrusted(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)))
}

/// A response whose status is not a success.
pub fn of_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Fault {
    let body = json_or_text(body);
    let body = body.get(0).unwrap_or(&body);
    classify(
        Some(status),
        headers,
        body.get("error")
            .filter(|error| error.is_object() || body.get("message").is_none())
            .unwrap_or(body),
    )
}

fn classify(status: Option<u16>, headers: &HeaderMap, error: &Value) -> Fault {
    let codes: Vec<_> =
        ["code", "type", "status"].iter().filter_map(|key| error[key].as_str()).collect();
    let message = error
        .as_str()
        .or(error["message"].as_str())
        .map_or_else(|| error.to_string(), str::to_owned);
    let everything = text::head(&error.to_string(), 16 * 1024).to_lowercase();
    // A code is a single word, so it cannot be the prompt.
    let code = codes.iter().find(|code| {
        (1..=40).contains(&code.len())
            && code.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
    });
    let summary = match (status, code) {
        (Some(status), Some(code)) => format!("HTTP {status} ({code})"),
        (Some(status), None) => format!("HTTP {status}"),
        (None, code) => format!("an error inside its reply ({})", code.unwrap_or(&"no code")),
    };
    let mut said = text::head(&message, 4096).to_owned();
    // A gateway keeps the real server's words apart, and some servers name the field at fault apart.
    for more in [&error["metadata"]["raw"], &error["param"]].into_iter().filter_map(Value::as_str) {
        said = format!("{said} ({})", text::head(more, 4096));
    }
    let retry_after = delay(headers, &everything).map(|delay| delay.min(LONGEST_RETRY_AFTER));
    Fault {
        kind: kind(status, &codes.join(" ").to_lowercase(), &said.to_lowercase(), &everything),
        summary,
        said,
        retry_after,
        status,
    }
}

fn kind(status: Option<u16>, codes: &str, prose: &str, everything: &str) -> Kind {
    let has = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_throttled = status == Some(429)
        || has(codes, &["rate_limit", "resource_exhausted", "throttl", "too_many_requests"]);
    let is_spent = has(
        codes,
        &["insufficient_quota", "billing", "insufficient_balance", "insufficient_credit"],
    );
    // These two come as a plain 400, so only their exact words give them away.
    let is_spent = is_spent || prose.starts_with("your credit balance is too low");
    // Anthropic's spend caps come as a 429 or a 400.
    let is_spent = is_spent
        || everything.contains("\"enforced_spend_limit_reached\"")
        || SPEND_CAP.is_match(prose);
    let is_bad_key = prose.starts_with("api key not valid")
        || prose.starts_with("api key expired")
        || everything.contains("\"api_key_invalid\"");
    match status {
        _ if status == Some(402) || is_spent => Kind::Outage(Cause::NoCredit),
        // No pause would let this one through: it is larger than a whole minute's allowance.
        _ if is_throttled && prose.starts_with("request too large") => Kind::Overflow(None),
        _ if is_throttled && QUOTA_PER_DAY.is_match(everything) => Kind::Outage(Cause::NoCredit),
        _ if is_throttled || prose.starts_with("too many tokens") => Kind::Throttled,
        _ if status == Some(401)
            || is_bad_key
            || has(codes, &["authentication", "invalid_api_key", "unauthenticated"]) =>
        {
            Kind::Outage(Cause::Unauthorized)
        }
        _ if has(codes, &["tool_use_failed", "output_parse_failed", "json_validate_failed"]) => {
            Kind::BadGeneration
        }
        _ if has(codes, &["content_filter", "content_policy"])
            || everything.contains("\"flagged_input\"") =>
        {
            Kind::Filtered
        }
        _ if status == Some(413)
            || has(codes, &["context_length", "context_size", "request_too_large"])
            || OVERFLOW.is_match(prose) =>
        {
            Kind::Overflow(
                WINDOW
                    .captures(everything)
                    .and_then(|found| found.iter().skip(1).flatten().next()?.as_str().parse().ok()),
            )
        }
        // OpenRouter gives this code to a request of the wrong shape too.
        _ if has(codes, &["invalid_prompt"]) && !prose.starts_with("invalid responses api") => {
            Kind::Filtered
        }
        _ if status == Some(529)
            || has(codes, &["overloaded"])
            || (status == Some(503) && prose.contains("overloaded")) =>
        {
            Kind::Overloaded
        }
        Some(408 | 409 | 500..) => Kind::Failed,
        Some(_) => Kind::Rejected,
        None if has(codes, &["invalid_request"]) => Kind::Rejected,
        None => Kind::Failed,
    }
}

static QUOTA_PER_DAY: LazyLock<Regex> = LazyLock::new(|| pattern(r#""quotaid":"[^"]*perday"#));
static SPEND_CAP: LazyLock<Regex> =
    LazyLock::new(|| pattern("^you have reached your (specified )?(workspace )?api usage limit"));
static OVERFLOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "maximum context length|exceed[a-z ']* context (window|size|length|limit)|(prompt|input) (is )?too long\
         |input token count.*exceeds|context length of only|reduce the length of the messages|maximum (model|prompt) length",
    )
});
static WINDOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#""n_ctx":([0-9]+)|context length (?:is|of only) ([0-9]+)|context size \(([0-9]+)|> ([0-9]+) maximum|with ([0-9]+) maximum context"#,
    )
});
static DELAY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:"retrydelay":"|(?:try again|retry) (?:in|after) )((?:[0-9.]+ ?(?:milliseconds?|ms|minutes?|m|seconds?|s|hours?|h))+)"#,
    )
});
static DELAY_PART: LazyLock<Regex> = LazyLock::new(|| pattern("([0-9.]+) ?([a-z]+)"));

/// How long the server asks us to wait: by header, and else in its body.
fn delay(headers: &HeaderMap, body: &str) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |number: &str, unit: f64| {
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok()
    };
    let as_date = |date: &str| {
        Some(
            httpdate::parse_http_date(date)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let in_body = || {
        let parts = DELAY_PART.captures_iter(DELAY.captures(body)?.get(1)?.as_str());
        let each = parts.map(|part| match &part[2] {
            unit if unit == "ms" || unit.starts_with("milli") => seconds(&part[1], 0.001),
            unit if unit.starts_with('m') => seconds(&part[1], 60.0),
            unit if unit.starts_with('h') => seconds(&part[1], 3600.0),
            _ => seconds(&part[1], 1.0),
        });
        each.into_iter().try_fold(Duration::ZERO, |sum, part| sum.checked_add(part?))
    };
    header("retry-after-ms")
        .and_then(|millis| seconds(millis, 0.001))
        .or_else(|| {
            header("retry-after").and_then(|value| seconds(value, 1.0).or_else(|| as_date(value)))
        })
        .or_else(in_body)
}
