use serde_json::json;

use crate::data::json::{parse_trusted, to_bytes};
use crate::run::{Event, State, Usage};

#[test]
fn each_event_is_told_in_the_light_of_those_before_it() {
    let started = json!({"type": "started", "owner": "host-0123456789"});
    let reply = json!({"calls": [{"name": "look"}, {"name": "pay", "arguments": "{}"}]});
    let journal = [
        (
            started.clone(),
            "started|on daemon 23456789",
            json!({"title": "Started", "tone": "plain"}),
        ),
        (
            json!({"type": "awaiting_tools", "reply": reply}),
            "awaiting_tools|look, pay {}",
            json!({"title": "The model asks for tools", "tone": "busy", "usage": Usage::default()}),
        ),
        (
            json!({"type": "tool_started", "index": 0, "effect": "read_only"}),
            "tool_started|read_only",
            json!({"title": "Calling look", "tone": "plain", "note": "read_only"}),
        ),
        (
            started.clone(),
            "resumed|on daemon 23456789",
            json!({"title": "Resumed after a crash", "tone": "warn"}),
        ),
        (
            json!({"type": "approval_denied", "index": 1, "timed_out": true}),
            "approval_denied|the deadline passed",
            json!({"title": "Denied pay", "tone": "bad", "note": "the deadline passed"}),
        ),
        (started, "resumed|on daemon 23456789", json!({"title": "Started", "tone": "plain"})),
        (
            json!({"type": "attempt_failed", "reason": "error", "detail": "a\nb"}),
            "attempt_failed|error: a b",
            json!({"title": "Attempt failed: error", "tone": "bad", "note": "a\nb"}),
        ),
        (
            json!({"type": "retry_scheduled", "until": 1000}),
            "retry_scheduled|until 1970-01-01T00:00:01Z",
            json!({"title": "Retry scheduled", "tone": "warn", "retry_at": 1000}),
        ),
        (
            json!({"type": "hook_finished", "hook": "pre_run"}),
            "hook_finished|pre_run",
            json!({"title": "Hook finished", "tone": "plain", "is_generic": true}),
        ),
    ];
    let mut state = State::default();
    for (event, on_command_line, in_console) in journal {
        let event: Event = parse_trusted(&to_bytes(&event)).unwrap();
        let words = event.words(&state);
        assert_eq!(format!("{}|{}", words.label, words.gist), on_command_line);
        assert_eq!(json!(words), in_console);
        state.apply(&event.at(0));
    }
}
