//! Where servers tell their window, and how.

use super::*;
use crate::provider::window::{Answer, questions};

fn urls(base: &str, protocol: Protocol) -> Vec<String> {
    let operation = crate::provider::endpoint::url(base, named(protocol)).unwrap();
    questions(&operation, named(protocol), "a/b")
        .into_iter()
        .map(|(url, _)| url.to_string())
        .collect()
}

#[test]
fn questions_stay_within_the_providers_origin_and_prefix() {
    let paths = ["v1/models", "api/ps", "props", "api/v1/models"];
    for base in ["http://h:1", "http://h:1/v1/", "http://h:1/v1/chat/completions"] {
        assert_eq!(urls(base, Protocol::Openai), paths.map(|path| format!("http://h:1/{path}")));
    }
    assert_eq!(
        urls("https://h/gate/v1?team=a", Protocol::Openai),
        paths.map(|path| format!("https://h/gate/{path}?team=a"))
    );
    assert_eq!(urls("https://h", Protocol::Anthropic)[4], "https://h/v1/models/a%2Fb");
}

/// The window in `body`, if it came from `path`.
fn read(path: &str, body: Value) -> Result<u32, Answer> {
    let operation = "http://h/v1/messages".parse().unwrap();
    let questions = questions(&operation, named(Protocol::Anthropic), "m");
    let (_, read) = questions.iter().find(|(url, _)| url.path() == path).unwrap();
    match read(&body, "m") {
        Answer::Told(window) => Ok(window.tokens),
        other => Err(other),
    }
}

#[test]
fn each_kind_of_server_is_understood() {
    let other = json!({"id": "x", "name": "m:8b", "max_model_len": 999, "context_length": 999});
    let instance = json!({"id": "m", "config": {"context_length": 4096}});
    for (path, body) in [
        ("/api/ps", json!({"models": [other, {"name": "M:latest", "context_length": 4096}]})),
        ("/props", json!({"default_generation_settings": {"n_ctx": 4096}})),
        ("/v1/models", json!({"data": [other, {"id": "m", "max_model_len": 4096}]})),
        ("/v1/models", json!({"data": [{"id": "m", "meta": {"n_ctx": 4096, "n_ctx_train": 999}}]})),
        (
            "/v1/models",
            json!({"data": [{"id": "m", "context_length": 8192, "top_provider": {"context_length": 4096}}]}),
        ),
        ("/v1/models/m", json!({"id": "m-2026", "max_input_tokens": 4096})),
        (
            "/api/v1/models",
            json!({"models": [{"key": "m", "max_context_length": 999, "loaded_instances": [instance]}]}),
        ),
    ] {
        assert_eq!(read(path, body.clone()), Ok(4096), "{body}");
    }
}

#[test]
fn what_is_no_window_is_not_taken_for_one() {
    assert_eq!(read("/api/ps", json!({"models": []})), Err(Answer::NotLoaded));
    assert_eq!(read("/api/ps", json!({"models": [{"name": "m"}]})), Err(Answer::Nothing));
    assert_eq!(read("/api/ps", json!("Welcome")), Err(Answer::Nothing));
    for tokens in [json!(0), json!(-1), json!(null), json!("many"), json!(1e30), json!([4096])] {
        let body = json!({"data": [{"id": "m", "max_model_len": tokens}]});
        assert_eq!(read("/v1/models", body), Err(Answer::Nothing));
    }
}
