//! The Messages format.

use super::*;
use crate::provider::fault::Kind;
use crate::run::Finish;

fn blocks() -> Value {
    json!([
        {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {"type": "text", "text": "Løoking."},
        {"type": "tool_use", "id": "toolu_1", "name": "ping", "input": {"n": 1}},
    ])
}

fn reply() -> Reply {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 7});
    whole(
        Protocol::Anthropic,
        &json!({"content": blocks(), "stop_reason": "tool_use", "usage": usage}),
    )
    .unwrap()
}

/// `reply`, as a stream.
pub fn stream_events() -> Vec<Value> {
    let start = |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let add = |index: u32, field: &str, part: &str| json!({"type": "content_block_delta", "index": index, "delta": {field: part}});
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        add(0, "thinking", "hm"),
        add(0, "signature", "c2ln"),
        json!({"type": "ping"}),
        start(1, blocks()[1].clone()),
        start(2, json!({"type": "text", "text": ""})),
        add(2, "text", "Løo"),
        add(2, "text", "king."),
        start(3, json!({"type": "tool_use", "id": "toolu_1", "name": "ping", "input": {}})),
        add(3, "partial_json", "{\"n\""),
        add(3, "partial_json", ": 1}"),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_stop"}),
    ]
}

fn sent(request: &Request) -> Value {
    body(Protocol::Anthropic, "maker", request, Quirks::default())
}

#[test]
fn a_reply_has_text_thinking_calls_and_cached_usage() {
    let Reply { text, reasoning, calls, finish, usage, .. } = reply();
    assert_eq!((&*text, &*reasoning, finish), ("Løoking.", "hm", Finish::Stop));
    assert_eq!((&*calls[0].name, &*calls[0].arguments), ("ping", r#"{"n":1}"#));
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens), (125, 100, 20));
}

#[test]
fn a_stream_gives_the_same_reply_and_a_cut_one_gives_none() {
    let all = stream_events();
    assert_eq!(streamed(Protocol::Anthropic, &events(&all)).unwrap(), reply());
    for length in 0..all.len() - 1 {
        assert_eq!(
            streamed(Protocol::Anthropic, &events(&all[..length])).unwrap_err().kind,
            Kind::Failed
        );
    }
}

#[test]
fn thinking_blocks_go_back_in_order_and_only_to_their_maker() {
    let request = after(reply());
    assert_eq!(sent(&request)["messages"][1]["content"], blocks());
    for protocol in [Protocol::Anthropic, Protocol::Openai] {
        let foreign = body(protocol, "other", &request, Quirks::default()).to_string();
        assert!(
            foreign.contains("Løoking.")
                && !foreign.contains("c2ln")
                && !foreign.contains("b3BhcXVl"),
            "{foreign}"
        );
    }
}

#[test]
fn results_and_the_text_after_them_are_one_message_that_ends_in_a_cache_point() {
    let mut request = after(reply());
    request.messages.push(Message::user("Finish now."));
    let body = sent(&request);
    let point = json!({"type": "ephemeral"});

    assert_eq!(
        body["messages"][2]["content"],
        json!([
            {"type": "tool_result", "tool_use_id": "toolu_1", "content": "done", "is_error": false},
            {"type": "text", "text": "Finish now.", "cache_control": point},
        ])
    );
    assert_eq!(body["system"][0]["cache_control"], point);
    assert_eq!(body.to_string().matches("cache_control").count(), 2);
}

#[test]
fn a_required_tool_is_forced_unless_the_model_thinks() {
    let mut request = after(reply());
    request.required_tools = vec!["ping".into()];
    request.model.temperature = Some(0.5);
    assert_eq!(sent(&request)["tool_choice"], json!({"type": "any"}));
    assert_eq!(sent(&request)["tools"][0]["input_schema"], json!({"type": "object"}));

    request.model.thinking = Some(true);
    let body = sent(&request);
    assert_eq!(body["thinking"], json!({"type": "enabled", "budget_tokens": 2048}));
    assert_eq!((body.get("tool_choice"), body.get("temperature")), (None, None));
}

#[test]
fn withheld_tools_stay_defined_for_the_history() {
    let body = sent(&Request { tools: Vec::new(), ..after(reply()) });
    assert_eq!(
        (&body["tools"][0]["name"], &body["tool_choice"]["type"]),
        (&json!("ping"), &json!("none"))
    );
}

#[test]
fn thinking_tokens_are_counted_and_cache_reads_take_nothing_of_the_limit() {
    let mut all = stream_events();
    let ending = all.iter_mut().find(|event| event["type"] == "message_delta").unwrap();
    ending["usage"]["output_tokens_details"] = json!({"thinking_tokens": 4});
    let usage = streamed(Protocol::Anthropic, &events(&all)).unwrap().usage;

    assert_eq!((usage.output_tokens, usage.reasoning_tokens), (7, 4));
    assert_eq!(named(Protocol::Anthropic).limited_tokens(&usage), 32);
    assert_eq!(named(Protocol::Responses).limited_tokens(&usage), 132);
}

#[test]
fn a_model_that_refuses_a_forced_call_can_still_be_forbidden_one() {
    let request = Request { required_tools: vec!["ping".into()], ..after(reply()) };
    let said = r#"tool_choice: type "tool" and "any" are not supported for this model."#;
    let quirks = learned(Protocol::Anthropic, &request, &[said]).unwrap();
    let choice = |request: &Request| {
        body(Protocol::Anthropic, "maker", request, quirks)["tool_choice"].clone()
    };

    assert_eq!(choice(&request), Value::Null);
    assert_eq!(choice(&Request { tools: Vec::new(), ..after(reply()) }), json!({"type": "none"}));
}

#[test]
fn a_refused_temperature_is_left_out_but_one_out_of_range_shows() {
    let mut request = after(reply());
    request.model.temperature = Some(1.5);
    let drops = |said| learned(Protocol::Anthropic, &request, &[said]).map(|to| to.no_temperature);

    assert_eq!(drops("`temperature` is deprecated for this model."), Some(true));
    assert_eq!(drops("`temperature` may only be set to 1 when thinking is enabled"), Some(true));
    assert_eq!(drops("temperature: range: 0..1"), None);
}

#[test]
fn no_echo_sends_no_thinking_and_asks_for_none_amid_calls() {
    let mut request = after(reply());
    request.model.thinking = Some(true);
    let quirks = Quirks { no_echo: true, ..Quirks::default() };

    let amid_calls = body(Protocol::Anthropic, "maker", &request, quirks);
    assert_eq!(amid_calls["messages"][1]["content"], json!([blocks()[2], blocks()[3]]));
    assert_eq!(amid_calls.get("thinking"), None);

    request.messages.truncate(1);
    assert_eq!(body(Protocol::Anthropic, "maker", &request, quirks)["thinking"]["type"], "enabled");
}

#[test]
fn a_note_in_place_of_the_text_is_sent_beside_the_thinking() {
    let mut expected = blocks();
    expected[2]["text"] = "[left out]".into();
    let request = after(Reply { text: "[left out]".into(), ..reply() });
    assert_eq!(sent(&request)["messages"][1]["content"], expected);
}

#[test]
fn thinking_that_is_not_shown_still_takes_room() {
    let mut thought = Reply { protocol: Some(Protocol::Anthropic), ..reply() };
    thought.usage.reasoning_tokens = 5000;
    assert!(thought.tokens() > 5000);
    assert!(Reply { echo: Default::default(), ..thought }.tokens() < 100);
}
