//! The Responses format.

use super::*;
use crate::provider::fault::Kind;
use crate::run::Finish;

fn message(phase: &str, text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": phase, "content": content})
}

pub fn items() -> Vec<Value> {
    let summary = json!([{"type": "summary_text", "text": "hm"}]);
    vec![
        json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"}),
        message("commentary", "Løoking."),
        json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "ping", "arguments": "{}"}),
    ]
}

fn reply_of(output: &[Value]) -> Reply {
    whole(Protocol::Responses, &json!({"status": "completed", "output": output})).unwrap()
}

/// What goes back of the reply.
fn echoed(reply: Reply, quirks: Quirks) -> Vec<Value> {
    let body = body(Protocol::Responses, "maker", &after(reply), quirks);
    let items = wire::list(&body["input"])[1..].iter();
    items.filter(|item| item["type"] != "function_call_output").cloned().collect()
}

fn without_ids() -> [Value; 2] {
    [
        json!({"type": "message", "role": "assistant", "content": "Løoking.", "phase": "commentary"}),
        json!({"type": "function_call", "call_id": "call_1", "name": "ping", "arguments": "{}"}),
    ]
}

#[test]
fn commentary_is_reasoning_and_never_the_answer() {
    let calling = reply_of(&items());
    assert_eq!((&*calling.text, &*calling.reasoning), ("", "hm\nLøoking."));
    let answering = reply_of(&[message("commentary", "Well."), message("final_answer", "42")]);
    assert_eq!(answering.text, "42");
}

#[test]
fn items_go_back_unchanged_or_else_without_ids() {
    assert_eq!(echoed(reply_of(&items()), Quirks::default()), items());
    assert_eq!(
        echoed(reply_of(&items()), Quirks { no_echo: true, ..Quirks::default() }),
        without_ids()
    );

    let mut unsealed = items();
    unsealed[0]["encrypted_content"] = Value::Null;
    assert_eq!(echoed(reply_of(&unsealed), Quirks::default()), without_ids());

    let shed = Reply { echo: Default::default(), ..reply_of(&items()) };
    assert_eq!(echoed(shed, Quirks::default()), without_ids()[1..]);
}

#[test]
fn a_note_in_place_of_the_text_is_sent_and_trailing_reasoning_is_not() {
    let output = [message("final_answer", "Long."), items().remove(0)];
    assert_eq!(echoed(reply_of(&output), Quirks::default()), output[..1]);

    let paged = Reply { text: "[left out]".into(), ..reply_of(&output) };
    assert_eq!(
        echoed(paged, Quirks::default()),
        [json!({"type": "message", "role": "assistant", "content": "[left out]"})]
    );
}

#[test]
fn a_server_without_encryption_gets_the_reasoning_as_text() {
    let mut output = items();
    output[0]["content"] = json!([{"type": "reasoning_text", "text": "hm"}]);
    let request = after(reply_of(&output));
    let said = "Encrypted content is not supported with this model.";
    let quirks = learned(Protocol::Responses, &request, &[said]).unwrap();

    let body = body(Protocol::Responses, "maker", &request, quirks);

    assert!(!body.to_string().contains("encrypted"), "{body}");
    assert_eq!(body["input"][1]["content"], output[0]["content"]);
}

#[test]
fn each_ending_has_its_meaning() {
    let finish = |status: &str, reason: &str, output: Value| {
        let body =
            json!({"status": status, "incomplete_details": {"reason": reason}, "output": output});
        whole(Protocol::Responses, &body).map(|reply| reply.finish).map_err(|fault| fault.kind)
    };
    let refusal = json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]);
    assert_eq!(finish("completed", "", refusal), Ok(Finish::Refused));
    assert_eq!(finish("incomplete", "content_filter", json!([])), Ok(Finish::Refused));
    for reason in ["max_output_tokens", "reasoning_deadline_exceeded", "steered"] {
        assert_eq!(finish("incomplete", reason, json!([])), Ok(Finish::Length));
    }
    for status in ["failed", "cancelled", "queued", "in_progress"] {
        assert_eq!(finish(status, "", json!([])), Err(Kind::Failed));
    }
}

#[test]
fn a_stream_gives_the_same_reply_and_a_cut_one_gives_none() {
    let mut all = vec![json!({"type": "response.created", "response": {"error": null}})];
    for item in items() {
        all.push(json!({"type": "response.output_item.added", "item": {"phase": item["phase"]}}));
        if item["type"] == "message" {
            all.push(json!({"type": "response.output_text.delta", "delta": "Løoking."}));
        }
        all.push(json!({"type": "response.output_item.done", "item": item}));
    }
    all.push(json!({"type": "response.completed", "response": {"output": []}}));

    let (reply, deltas) = streamed_in(Protocol::Responses, &[events(&all).as_bytes()]);

    assert_eq!(reply.unwrap(), reply_of(&items()));
    assert_eq!(deltas, [Delta::Reasoning("Løoking.".into())]);
    for length in 0..all.len() {
        for ending in ["", "data: [DONE]\n\n"] {
            let cut = events(&all[..length]) + ending;
            assert_eq!(streamed(Protocol::Responses, &cut).unwrap_err().kind, Kind::Failed);
        }
    }
}

#[test]
fn an_error_in_a_stream_counts_by_its_code_in_each_shape() {
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code}}});
    for (event, kind) in [
        (json!({"type": "error", "code": "rate_limit_exceeded"}), Kind::Throttled),
        (json!({"type": "error", "error": {"code": "server_is_overloaded"}}), Kind::Overloaded),
        (failed("server_error"), Kind::Failed),
        (failed("context_length_exceeded"), Kind::Overflow(None)),
        (failed("invalid_prompt"), Kind::Filtered),
    ] {
        assert_eq!(streamed(Protocol::Responses, &events(&[event])).unwrap_err().kind, kind);
    }
}

#[test]
fn final_messages_are_paragraphs_and_go_back_as_they_came() {
    for (texts, answer) in
        [(&["First.", "Second."][..], "First.\n\nSecond."), (&["<think>Hm.</think>Two."], "Two.")]
    {
        let mut output = vec![items().remove(0)];
        output.extend(texts.iter().map(|text| message("final_answer", text)));

        assert_eq!(reply_of(&output).text, answer);
        assert_eq!(echoed(reply_of(&output), Quirks::default()), output);
    }
}
