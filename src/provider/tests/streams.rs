//! Streamed chat completions.

use super::*;
use crate::provider::fault::Kind;

fn calls_of(fragments: Value) -> Vec<String> {
    let chunks: Vec<_> =
        wire::list(&fragments).iter().map(|one| delta(json!({"tool_calls": [one]}))).collect();
    let reply = streamed(Protocol::Openai, &(events(&chunks) + &events(&[finish("tool_calls")])));
    reply.unwrap().calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
}

#[test]
fn parallel_streamed_calls_share_index_0() {
    let part = |index: Option<u32>, id: &str, name: &str, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let zero = Some(0);
    let one = Some(1);
    for fragments in [
        json!([part(zero, "a", "f", "{}"), part(zero, "b", "g", "{"), part(zero, "", "", "}")]),
        json!([part(None, "a", "f", "{}"), part(None, "b", "g", "{"), part(None, "", "", "}")]),
        json!([part(zero, "", "f", "{}"), part(zero, "", "g", ""), part(zero, "", "", "{}")]),
        json!([part(zero, "a", "f", "{"), part(one, "b", "g", "{}"), part(zero, "", "", "}")]),
        json!([part(zero, "a", "f", "{"), part(zero, "a", "f", "}"), part(one, "a", "g", "{}")]),
    ] {
        assert_eq!(calls_of(fragments.clone()), ["f{}", "g{}"], "{fragments}");
    }
}

#[test]
fn keep_alives_and_streams_that_just_stop() {
    let noise = ": waiting\n\ndata: : keepalive\n\ndata:\n\nping\nx-gateway: 1\nretry: soon\n\n";
    let begun = format!("{noise}{}{noise}", events(&[delta(json!({"content": "Hal"}))]));

    assert_eq!(streamed(Protocol::Openai, &begun).unwrap_err().kind, Kind::Failed);
    for ending in [events(&[finish("stop")]), "data: [DONE]".into()] {
        assert_eq!(streamed(Protocol::Openai, &format!("{begun}{ending}")).unwrap().text, "Hal");
    }
}

#[test]
fn usage_missing_empty_or_late_and_chunks_with_no_choices() {
    let answer = events(&[
        json!({"choices": [], "usage": {}}),
        json!({"choices": [{"index": 0}], "usage": null}),
        delta(json!({"content": "Hi"})),
        finish("stop"),
    ]);
    let late = events(&[
        json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}),
        json!({"usage": {"prompt_tokens": null}}),
    ]);
    for (rest, tokens) in [(&*late, 11), ("", 0), (&late[..30], 0)] {
        let reply = streamed(Protocol::Openai, &format!("{answer}{rest}")).unwrap();
        assert_eq!((&*reply.text, reply.usage.tokens()), ("Hi", tokens));
    }
}

#[test]
fn a_signed_reasoning_block_is_put_together_from_its_fragments() {
    let part = |field: &str, value: &str| {
        delta(json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, field: value}]}))
    };
    let stream =
        events(&[part("text", "h"), part("text", "m"), part("signature", "c2ln"), finish("stop")]);
    assert_eq!(
        streamed(Protocol::Openai, &stream).unwrap().echo["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "hm", "signature": "c2ln"}])
    );
}

#[test]
fn braces_inside_arguments_do_not_end_a_call_whose_name_is_repeated() {
    let parts = [r#"{"a":{}"#, r#","b":"\"}"#, r#""}"#, " ", "{}"];
    let part = |arguments: &str| json!({"function": {"name": "f", "arguments": arguments}});
    assert_eq!(
        calls_of(parts[..3].iter().map(|one| part(one)).collect()),
        [r#"f{"a":{},"b":"\"}"}"#]
    );
    assert_eq!(calls_of(parts.map(part).into()).len(), 2);
}

/// If each fragment had all that came before it parsed again, this would take many minutes.
#[test]
fn a_long_call_in_many_fragments_is_read_once() {
    let part = |arguments: &str| json!({"function": {"name": "f", "arguments": arguments}});
    let start = part(&format!("[{}{{}}", "0,".repeat(500_000)));
    let fragments = [start].into_iter().chain(std::iter::repeat_n(part(",{}"), 10_000));
    let chunk = delta(json!({"tool_calls": Value::from_iter(fragments)}));
    let reply = streamed(Protocol::Openai, &events(&[chunk, finish("tool_calls")])).unwrap();
    assert_eq!((reply.calls.len(), reply.calls[0].arguments.len()), (1, 1_030_003));
}
