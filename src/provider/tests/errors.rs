//! What an error means.

use reqwest::header::HeaderMap;

use super::*;
use crate::provider::blame::is_always_throttled;
use crate::provider::fault::{self, Cause, Kind};

fn fault_of(status: u16, body: Value) -> Fault {
    fault::of_response(status, &HeaderMap::new(), body.to_string().as_bytes())
}

fn saying(status: u16, message: &str) -> Fault {
    fault_of(status, json!({"error": {"message": message}}))
}

#[test]
fn failure_inside_http_200() {
    for (body, kind) in [
        (json!({"error": {"code": 429, "message": "busy"}}), Kind::Throttled),
        (json!({"error": {"code": "401"}}), Kind::Outage(Cause::Unauthorized)),
        (
            json!({"choices": [{"message": {"content": "Hal"}, "error": {"code": 502}}]}),
            Kind::Failed,
        ),
        (
            json!({"choices": [{"message": {"content": "Hal"}, "finish_reason": "error"}]}),
            Kind::Failed,
        ),
        (json!({"choices": null}), Kind::Failed),
    ] {
        assert_eq!(whole(Protocol::Openai, &body).unwrap_err().kind, kind, "{body}");
    }
    for (data, kind) in [
        (r#"{"error":{"type":"overloaded_error"}}"#, Kind::Overloaded),
        (r#"{"code":429,"message":"busy"}"#, Kind::Throttled),
        ("upstream went away", Kind::Failed),
    ] {
        let begun = events(&[delta(json!({"content": "Hal"}))]);
        let stream = format!("{begun}event: error\ndata: {data}\n\ndata: [DONE]\n\n");
        for protocol in [Protocol::Openai, Protocol::Anthropic] {
            assert_eq!(streamed(protocol, &stream).unwrap_err().kind, kind, "{data}");
        }
    }
}

#[test]
fn a_429_that_sounds_like_billing_but_clears_in_a_minute() {
    let quota = |id: &str| {
        let details = json!([{"violations": [{"quotaId": id}]}, {"retryDelay": "12.5s"}]);
        let message =
            "You exceeded your current quota, please check your plan and billing details.";
        fault_of(
            429,
            json!([{"error": {"status": "RESOURCE_EXHAUSTED", "message": message, "details": details}}]),
        )
    };
    let minute = quota("RequestsPerMinutePerProject");
    assert_eq!(
        (minute.kind, minute.retry_after),
        (Kind::Throttled, Some(Duration::from_millis(12_500)))
    );
    assert_eq!(quota("RequestsPerDayPerProject").kind, Kind::Outage(Cause::NoCredit));
    assert_eq!(
        fault_of(429, json!({"error": {"code": "insufficient_quota"}})).kind,
        Kind::Outage(Cause::NoCredit)
    );
}

#[test]
fn context_overflow_has_many_wordings() {
    for (message, window) in [
        ("This model's maximum context length is 4096 tokens.", Some(4096)),
        ("Your input exceeds the context window of this model.", None),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", Some(8192)),
        ("prompt is too long: 210000 tokens > 200000 maximum", Some(200_000)),
        ("Prompt too long", None),
    ] {
        assert_eq!(saying(400, message).kind, Kind::Overflow(window), "{message}");
    }
    assert_eq!(
        saying(400, "Too many tokens, please wait before trying again.").kind,
        Kind::Throttled
    );
}

#[test]
fn the_pause_comes_from_a_header_or_the_body_and_has_a_ceiling() {
    let pause = |name: &'static str, value: &str| {
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        fault::of_response(429, &headers, b"Try again in 1m30s.").retry_after.unwrap().as_millis()
    };
    assert_eq!(pause("retry-after", "2"), 2000);
    assert_eq!(pause("retry-after-ms", "250"), 250);
    assert_eq!(pause("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), 0);
    assert_eq!(pause("retry-after", "999999"), 3_600_000);
    assert_eq!(pause("retry-after", "-1"), 90_000);
}

#[test]
fn overload_is_told_from_other_failures() {
    for fault in [saying(529, "Overloaded"), saying(503, "The model is overloaded.")] {
        assert_eq!(fault.kind, Kind::Overloaded);
    }
    assert_eq!(saying(503, "No.").kind, Kind::Failed);
}

#[test]
fn throttling_is_the_items_fault_only_after_minutes_of_it() {
    assert!(!is_always_throttled(60, None));
    assert!(!is_always_throttled(2, Some(Duration::from_secs(3600))));
    assert!(is_always_throttled(8, Some(Duration::from_secs(60))));
    assert!(is_always_throttled(300, None));
}

#[test]
fn an_empty_code_does_not_hide_the_type() {
    let fault = fault_of(400, json!({"error": {"code": "", "type": "bad_request"}}));
    assert_eq!(fault.summary, "HTTP 400 (bad_request)");
}

#[test]
fn a_spend_cap_is_a_lack_of_credit() {
    let details = json!({"error_code": "enforced_spend_limit_reached"});
    let enforced =
        json!({"error": {"type": "rate_limit_error", "message": "No.", "details": details}});
    for fault in [
        fault_of(429, enforced),
        saying(429, "You have reached your API usage limits: until the first."),
        saying(400, "You have reached your specified API usage limits."),
        saying(400, "You have reached your specified workspace API usage limits."),
    ] {
        assert_eq!(fault.kind, Kind::Outage(Cause::NoCredit), "{fault:?}");
    }
}

#[test]
fn an_invalid_prompt_is_a_refusal() {
    let kind = |said: &str| {
        fault_of(400, json!({"error": {"code": "invalid_prompt", "message": said}})).kind
    };
    assert_eq!(kind("Invalid prompt: your prompt was flagged."), Kind::Filtered);
    assert_eq!(kind("Invalid Responses API request"), Kind::Rejected);
    assert_eq!(kind("The prompt is too long."), Kind::Overflow(None));
}
