//! `thinking: false`, which each server takes in its own way.

use super::*;

fn unthinking() -> Request {
    let mut request = after(Reply { text: "Hello.".into(), ..Reply::default() });
    request.model.thinking = Some(false);
    request
}

/// The switches that are left after these rejections.
fn switches(rejections: &[&str]) -> Vec<&'static str> {
    let quirks = learned(Protocol::Openai, &unthinking(), rejections).unwrap();
    let body = body(Protocol::Openai, "maker", &unthinking(), quirks);
    let all = ["reasoning_effort", "chat_template_kwargs", "reasoning"];
    all.into_iter().filter(|field| body.get(field).is_some()).collect()
}

#[test]
fn every_servers_switch_is_sent_at_first() {
    let body = body(Protocol::Openai, "maker", &unthinking(), Quirks::default());
    assert_eq!(body["reasoning_effort"], "none");
    assert_eq!(body["chat_template_kwargs"], json!({"enable_thinking": false}));
    assert_eq!(body["reasoning"], json!({"enabled": false, "effort": "none"}));
}

#[test]
fn a_server_keeps_its_own_switch_when_it_refuses_the_others() {
    let gemini = [
        r#"Unknown name "chat_template_kwargs": Cannot find field. Unknown name "reasoning""#,
        r#"Unknown name "reasoning": Cannot find field."#,
    ];
    assert_eq!(switches(&gemini), ["reasoning_effort"]);
    let older_vllm = "('body', 'reasoning_effort'): Input should be 'low', 'medium' or 'high'";
    assert_eq!(switches(&[older_vllm]), ["chat_template_kwargs", "reasoning"]);
    let openrouter = r#"Only one of "reasoning" and "reasoning_effort" may be provided"#;
    assert_eq!(switches(&[openrouter]), ["chat_template_kwargs", "reasoning"]);
}

#[test]
fn a_model_that_must_think_is_left_to() {
    for said in ["Reasoning is mandatory for this endpoint", "It only works in thinking mode."] {
        assert_eq!(switches(&[said, said]), ["chat_template_kwargs"]);
    }
}

#[test]
fn claude_is_asked_in_the_way_that_its_model_takes() {
    let asked = |rejections: &[&str]| {
        let quirks = learned(Protocol::Anthropic, &unthinking(), rejections).unwrap();
        body(Protocol::Anthropic, "maker", &unthinking(), quirks)["thinking"]["type"].clone()
    };
    assert_eq!(asked(&[]), "disabled");
    assert_eq!(asked(&["thinking.type: use `between_tools`"]), "between_tools");
    assert_eq!(asked(&["thinking.type.disabled is not supported. Use adaptive."]), Value::Null);
}

#[test]
fn a_call_of_an_earlier_release_is_shown_without_what_it_never_sent() {
    let mut request = Request { tools: Vec::new(), ..unthinking() };
    let closed = json!({"type": "object", "properties": {}, "additionalProperties": false});
    request.output_schema = Some(Schema::unchecked(closed));

    let shown = crate::provider::body(&request, "maker", "m", &Default::default());

    let fields: Vec<_> = shown.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["model", "messages", "max_tokens", "chat_template_kwargs"]);
}
