//! Whole chat completions.

use super::*;
use crate::provider::fault::Kind;
use crate::run::Finish;

#[test]
fn arguments_as_an_object_or_an_empty_string() {
    let oslo = r#"{"city":"Oslo"}"#;
    for (given, echoed) in [
        (json!({"city": "Oslo"}), oslo),
        (json!(oslo), oslo),
        (json!(""), "{}"),
        (json!(" "), "{}"),
        (Value::Null, "{}"),
    ] {
        let reply = completion(calling("ping", given), "tool_calls");
        assert_eq!(json!(reply.calls[0].parsed_arguments().unwrap()).to_string(), echoed);
        let sent = body(Protocol::Openai, "maker", &after(reply), Quirks::default());
        assert_eq!(sent["messages"][2]["tool_calls"][0]["function"]["arguments"], echoed);
    }
}

#[test]
fn content_is_a_list_of_parts() {
    let parts = json!([
        {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
        {"type": "text", "text": "4"},
        {"type": "reference", "ids": [1]},
        {"type": "text", "text": "2"},
    ]);
    let message = json!({"content": parts, "tool_calls": null});
    let stream = events(&[delta(message.clone()), finish("stop")]);
    for reply in [completion(message, "stop"), streamed(Protocol::Openai, &stream).unwrap()] {
        assert_eq!((&*reply.text, &*reply.reasoning, reply.calls.len()), ("42", "hm", 0));
    }
    assert_eq!(completion(json!({"content": null}), "stop").text, "");
}

#[test]
fn reasoning_is_kept_out_of_the_answer() {
    for message in [
        json!({"content": "<think>hm</think>\n42"}),
        json!({"content": "42", "reasoning": "hm"}),
        json!({"content": "42", "reasoning_content": "hm"}),
    ] {
        let reply = completion(message, "stop");
        assert_eq!((&*reply.text, &*reply.reasoning), ("42", "hm"));
    }
}

#[test]
fn a_refusal_is_one_with_or_without_text() {
    assert_eq!(completion(json!({"refusal": "No."}), "stop").finish, Finish::Refused);
    assert_eq!(completion(Value::Null, "content_filter").finish, Finish::Refused);
}

#[test]
fn thinking_that_the_completion_count_leaves_out_is_output() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42});
    let body = json!({"choices": [{"message": {"content": "Hi"}}], "usage": usage});
    let usage = whole(Protocol::Openai, &body).unwrap().usage;
    assert_eq!((usage.output_tokens, usage.reasoning_tokens), (32, 30));
}

#[test]
fn the_reserved_key_is_never_parsed() {
    let hiding = json!({"a": {crate::data::json::RESERVED_KEY: "[[1]]"}});
    let body = json!({"choices": [{"message": hiding}]});
    assert_eq!(whole(Protocol::Openai, &body).unwrap_err().kind, Kind::Item);

    let reply = completion(calling("ping", hiding.to_string().into()), "tool_calls");
    assert!(reply.calls[0].parsed_arguments().unwrap_err().contains("is reserved"));

    let input = json!({"partial_json": hiding.to_string()});
    let stream = events(&[
        json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "ping"}}),
        json!({"type": "content_block_delta", "delta": input}),
        json!({"type": "message_stop"}),
    ]);
    assert_eq!(
        streamed(Protocol::Anthropic, &stream).unwrap().calls[0].arguments,
        hiding.to_string()
    );
}
