//! Chat completion requests, and the quirks that change them.

use super::*;
use crate::config::EmptyContent;
use crate::provider::endpoint;

fn sent(request: &Request, quirks: Quirks) -> Value {
    body(Protocol::Openai, "maker", request, quirks)
}

#[test]
fn null_or_empty_content_beside_calls() {
    let request = after(completion(calling("ping", json!("{}")), "tool_calls"));
    for (empty_content, expected) in [
        (EmptyContent::Null, Some(Value::Null)),
        (EmptyContent::Empty, Some(json!(""))),
        (EmptyContent::Omitted, None),
    ] {
        let body = sent(&request, Quirks { empty_content, ..Quirks::default() });
        assert_eq!(body["messages"][2].get("content"), expected.as_ref());
    }
}

#[test]
fn reasoning_content_must_be_sent_back() {
    for given in [Some(json!("need the clock")), Some(json!("")), None] {
        let mut message = calling("ping", json!("{}"));
        if let Some(text) = &given {
            message["reasoning_content"] = text.clone();
        }
        let request = after(completion(message, "tool_calls"));
        assert_eq!(
            sent(&request, Quirks::default())["messages"][2].get("reasoning_content"),
            given.as_ref()
        );
        let always = Quirks { always_reasoning_content: true, ..Quirks::default() };
        assert_eq!(
            sent(&request, always)["messages"][2]["reasoning_content"],
            given.unwrap_or(json!(""))
        );
    }
}

#[test]
fn rules_for_ids_role_order_and_tool_names() {
    let mut request = after(completion(calling("crm.find", json!("{}")), "tool_calls"));
    request.messages.push(Message::user("Finish now."));
    let strict = Quirks { short_call_ids: true, no_user_after_tool: true, ..Quirks::default() };

    let body = sent(&request, strict);

    let roles: Vec<_> = wire::list(&body["messages"]).iter().map(|one| &one["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
    let call = &body["messages"][2]["tool_calls"][0];
    let id = wire::text(&call["id"]);
    assert!(id.len() == 9 && id.chars().all(|letter| letter.is_ascii_alphanumeric()), "{id}");
    assert_eq!(body["messages"][3]["tool_call_id"], id);
    assert_eq!(call["function"]["name"], "crm_find");
}

#[test]
fn a_field_that_the_server_rejects_is_left_out() {
    let mut request = after(completion(calling("ping", json!("{}")), "tool_calls"));
    request.required_tools = vec!["ping".into()];
    request.model.temperature = Some(0.5);
    request.model.reasoning_effort = Some("low".into());
    request.model.thinking = Some(false);
    let first = sent(&request, Quirks::default());
    let learn = |said: &str| learned(Protocol::Openai, &request, &[said]);
    for field in ["tool_choice", "temperature", "reasoning_effort", "chat_template_kwargs"] {
        let learned = learn(&format!("Unrecognized request argument supplied: {field}"));
        let mut expected = first.clone();
        expected.as_object_mut().unwrap().shift_remove(field).unwrap();
        assert_eq!(sent(&request, learned.expect(field)), expected);
    }
    assert_eq!(learn("Unsupported value: 'reasoning_effort' does not support 'lwo'"), None);
    assert_eq!(learn("Invalid schema for function 'ping'"), None);
}

#[test]
fn an_azure_host_gets_azures_key_header() {
    let url =
        endpoint::url("https://acme.openai.azure.com/openai/v1", named(Protocol::Openai)).unwrap();
    assert_eq!(named(Protocol::Openai).usual_key_header(&url), "api-key");
}

#[test]
fn a_gateway_with_a_version_in_mid_path_gets_what_the_makers_clients_send() {
    for (protocol, base, path) in [
        (Protocol::Anthropic, "/v1/acme/gate/anthropic", "/v1/acme/gate/anthropic/v1/messages"),
        (Protocol::Anthropic, "/v1/acme/anthropic/v1/", "/v1/acme/anthropic/v1/messages"),
        (Protocol::Anthropic, "/v1/acme/messages", "/v1/acme/messages"),
        (Protocol::Openai, "/v1/acme/gate/openai", "/v1/acme/gate/openai/chat/completions"),
        (Protocol::Responses, "/v1/acme/gate/openai", "/v1/acme/gate/openai/responses"),
        (Protocol::Responses, "", "/v1/responses"),
    ] {
        let url = endpoint::url(&format!("https://h{base}"), named(protocol)).unwrap();
        assert_eq!(url.path(), path);
    }
}
