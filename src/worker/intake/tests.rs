//! What messages of other systems come to, under an `item` block and without one.

use serde_json::{Value, json};

use super::{Opened, Reader, WebhookEvent, webhook_message};
use crate::broker::Inbound;
use crate::config::Config;
use crate::config::tests::project;
use crate::data::json::{self, RESERVED_KEY};

fn load(curing_keys: &str, settings: &str) -> Config {
    let settings =
        format!("providers: {{default: {{base_url: 'http://127.0.0.1:1', model: m}}}}\n{settings}");
    let curing = format!("name: c\nagent: a\nqueue: q\n{curing_keys}\n");
    let agent = "---\nname: a\n---\nHi";
    project(&[("currier.yaml", &settings), ("a.agent.md", agent), ("c.curing.yaml", &curing)])
        .unwrap()
}

fn message(body: impl AsRef<[u8]>, named: &[(&str, &str)], headers: &[(&str, &str)]) -> Inbound {
    let owned = |pairs: &[(&str, &str)]| -> Vec<_> {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    };
    let origin = ["events", "ticket.created"];
    Inbound::composed(body.as_ref().to_vec(), origin, &owned(named), &owned(headers)).unwrap()
}

/// The item with its `text`, `null` for a rejected message, or `dead` with the refusal.
fn outcome(config: &Config, message: Inbound) -> Value {
    let limits = &config.settings.limits;
    let mapping = config.curings["q"].inlet.mapping.as_ref();
    let reader = Reader { queue: "q", curing: "c", mapping, webhooks: &config.webhooks, limits };
    match reader.read(&Opened::new(message, limits), Some("spare")) {
        Ok(None) => Value::Null,
        Ok(Some(parsed)) => {
            let mut item = json!(parsed.item);
            item["text"] = json!(parsed.inline_hide);
            item
        }
        Err(refusal) => {
            let dead = format!("{}: {}", refusal.failure.reason.as_str(), refusal.failure.detail);
            json!({"id": refusal.id, "dead": dead})
        }
    }
}

fn mapped(block: &str, body: impl AsRef<[u8]>) -> Value {
    outcome(&load(&format!("item: {block}"), ""), message(body, &[], &[]))
}

#[track_caller]
fn assert_dead(outcome: &Value, start: &str) {
    assert!(outcome["dead"].as_str().is_some_and(|dead| dead.starts_with(start)), "{outcome}");
}

#[test]
fn each_producers_message_is_refused_without_a_block_and_mapped_with_one() {
    let plain = load("", "");
    for (body, block, id) in [
        (r#"{"id":"m","text":"Help"}"#, "id: '{{ body.id }}', text: '{{ body.text }}'", "m"),
        (r#"{"pattern":"t","data":{"text":"Help"}}"#, "text: '{{ body.data.text }}'", "spare"),
        (
            r#"{"specversion":"1.0","id":"1","source":"/desk","data":"Help"}"#,
            "id: '{{ body.source }}:{{ body.id }}', text: '{{ body.data }}'",
            "/desk:1",
        ),
        (r#"{"EventName":"s3:Put","Key":"Help","Records":[]}"#, "text: '{{ body.Key }}'", "spare"),
        (r#"[[], {"text":"Help"}, {}]"#, "id: '{{ headers.id }}', text: '{{ body[1].text }}'", "h"),
        (
            r#"{"messageId":90071992547409930001,"message":{"text":"Help"}}"#,
            "id: '{{ body.messageId }}', text: '{{ body.message.text }}'",
            "90071992547409930001",
        ),
        ("Help", "", "spare"),
    ] {
        let sent = || message(body, &[], &[("id", "h")]);
        let refused = outcome(&plain, sent());
        assert_dead(&refused, "malformed");
        assert!(refused["dead"].as_str().unwrap().ends_with("an `item` block"), "{refused}");

        let item = outcome(&load(&format!("item: {{{block}}}"), ""), sent());
        assert_eq!([&item["id"], &item["text"]], [id, "Help"], "{item}");
    }
}

#[test]
fn every_field_is_set_from_every_variable_and_the_payload_keeps_its_types() {
    let block = r#"item:
  id: "{{ exchange }}/{{ routing_key }}/{{ properties.message_id }}"
  text: "{{ body.data }}"
  payload: {seats: "{{ body.data.seats }}", note: "For {{ headers['x-org'] }}", gone: "{{ body.gone }}", dry: false}
  correlation_id: "{{ properties.priority }}"
  conversation_id: "{{ body.ticket }}"
  group_key: "{{ body.gone | default('all') }}""#;
    let body = r#"{"ticket": 7, "data": {"seats": 19.90}}"#;
    let sent = message(body, &[("message_id", "m"), ("priority", "3")], &[("x-org", "{{ 1 }}")]);

    let item = outcome(&load(block, ""), sent);

    assert_eq!(item["payload"].to_string(), r#"{"seats":19.90,"note":"For {{ 1 }}","dry":false}"#);
    assert_eq!(
        ["id", "text", "correlation_id", "conversation_id", "group_key"].map(|key| &item[key]),
        ["events/ticket.created/m", r#"{"seats":19.90}"#, "3", "7", "all"]
    );
}

#[test]
fn the_properties_stand_in_for_ids_that_are_absent_or_empty() {
    for block in ["{}", "{id: '{{ body.id }}', correlation_id: '{{ body.id }}'}"] {
        let sent = message(r#"{"id": null}"#, &[("message_id", "m"), ("correlation_id", "c")], &[]);
        let item = outcome(&load(&format!("item: {block}"), ""), sent);
        assert_eq!([&item["id"], &item["correlation_id"]], ["m", "c"]);
    }
}

#[test]
fn only_the_mark_tells_an_item_from_a_message() {
    let config = load("item: {}", "");
    let body = r#"{"id": "t-1", "hide": {"text": "Help"}}"#;

    let unmarked = outcome(&config, message(body, &[], &[]));
    let marked = outcome(&config, message(body, &[], &[("x-currier-format", "item")]));

    assert_eq!([&unmarked["id"], &unmarked["text"]], ["spare", body]);
    assert_eq!([&marked["id"], &marked["text"]], ["t-1", "Help"]);
}

#[test]
fn when_rejects_only_what_it_could_judge() {
    let by_type = "{when: body.type == 'a'}";
    assert_eq!(mapped(by_type, r#"{"type": "b"}"#), Value::Null);
    assert_eq!(mapped(by_type, "{}"), Value::Null);
    assert_eq!(mapped("{when: routing_key == 'x', text: '{{ body.a }}'}", b"\xff"), Value::Null);
    assert_eq!(mapped(r#"{when: "'urgent' in body"}"#, "calm"), Value::Null);
    assert_eq!(mapped(r#"{when: "'urgent' in body"}"#, "is urgent")["text"], "is urgent");

    let unread = "template_error: `when` reads a field of a body that is no JSON object; the body is not JSON";
    for body in ["<type>a</type>", r#"{"type": "a""#, r#"{"type": "a", "b": "\ud800"}"#, ""] {
        assert_dead(&mapped(by_type, body), unread);
        assert_dead(&mapped("{when: body.type != 'a'}", body), unread);
    }
    assert_dead(
        &mapped("{when: body.n + 1 > 2}", r#"{"n": "x"}"#),
        "template_error: `when` failed",
    );
    assert_dead(&mapped(by_type, b"\xff"), "malformed: the body is not UTF-8");
}

#[test]
fn when_reads_a_lists_items_but_no_field_of_it() {
    let list = r#"[{"type": "a"}]"#;
    assert_dead(&mapped("{when: body.type == 'a'}", list), "template_error: `when` reads a field");
    assert_eq!(mapped("{when: body is mapping and body.type == 'a'}", list), Value::Null);
    assert_eq!(mapped(r#"{when: "body[0].type == 'b'"}"#, list), Value::Null);
    assert_eq!(mapped(r#"{when: "body[0].type == 'a'"}"#, list)["text"], list);
    assert_eq!(mapped(r#"{when: "body[1:] == []"}"#, list)["text"], list);
}

#[test]
fn a_message_that_cannot_be_mapped_names_the_template_and_keeps_its_id() {
    let block = "{id: '{{ body.id }}', text: '{{ body.data.text }}'}";
    assert_eq!(
        mapped(block, r#"{"id": "m", "data": {}}"#),
        json!({"id": "m", "dead": "template_error: `item.text`: `body.data.text` is not defined"})
    );
    assert_dead(&mapped(block, "{}"), "template_error: `item.id`: `body.id` is not defined");
    let gap = mapped("{payload: {note: 'For {{ body.org }}'}}", "{}");
    assert_eq!(gap["dead"], "template_error: `item.payload`: `body.org` is not defined");
    let whole = "{payload: '{{ body.data }}'}";
    assert_eq!(mapped(whole, r#"{"data": {"a": 1}}"#)["payload"], json!({"a": 1}));
    for body in [r#"{"data": [1]}"#, "{}"] {
        assert_dead(&mapped(whole, body), "template_error: `item.payload`");
    }
}

#[test]
fn the_limits_hold_for_the_message_and_for_what_is_made_of_it() {
    let deep = "[".repeat(100_000);
    let by_id = "{id: '{{ body.id }}'}";
    assert_dead(&mapped(by_id, deep.clone() + &"]".repeat(100_000)), "too_large: the item's JSON");
    assert_eq!(mapped("{text: '{{ body }}'}", &deep)["text"], deep);
    assert_dead(
        &mapped(by_id, json!({"id": "x".repeat(256)}).to_string()),
        "too_large: the length",
    );
    assert_dead(&mapped(by_id, json!({RESERVED_KEY: 1}).to_string()), "malformed: the key");

    let small = load("item: {}", "limits: {item_bytes: 1024}");
    let quotes = |count| outcome(&small, message("\"".repeat(count), &[], &[]));
    assert_eq!(quotes(1024)["text"], "\"".repeat(1024));
    assert_dead(&quotes(1025), "too_large: the item's size");
}

#[test]
fn a_large_body_is_mapped_as_a_small_one_is() {
    let body = json!({"type": "a", "rows": vec![json!({"note": "x".repeat(1000)}); 300]});
    let block = "{when: body.type == 'a', text: '{{ body.rows | length }}', payload: '{{ body }}'}";

    let item = mapped(block, format!(" {body}\n"));

    assert_eq!((&item["text"], &item["payload"]), (&json!("300"), &body));
}

#[test]
fn text_is_read_in_the_charset_that_the_message_names() {
    let config = load("item: {}", "");
    for (body, property) in [
        (&b"Gr\xfc\xdfe"[..], ("content_encoding", "ISO-8859-1")),
        (b"Gr\xfc\xdfe", ("content_type", "text/plain; charset=\"latin1\"")),
        (b"\0G\0r\0\xfc\0\xdf\0e", ("content_encoding", "UTF-16BE")),
        ("Grüße".as_bytes(), ("content_encoding", "us-ascii")),
    ] {
        assert_eq!(outcome(&config, message(body, &[property], &[]))["text"], "Grüße");
    }
    assert_dead(&outcome(&config, message(b"Gr\xfc\xdfe", &[], &[])), "malformed");
}

#[test]
fn each_mark_of_compression_is_heeded_with_a_block_and_without() {
    let plain = &br#"{"id": "m", "hide": {"text": "Help"}}"#[..];
    let mut body = Vec::new();
    let mut encoder = flate2::bufread::GzEncoder::new(plain, flate2::Compression::fast());
    std::io::copy(&mut encoder, &mut body).unwrap();
    for config in [load("", ""), load("item: {text: '{{ body.hide.text }}'}", "")] {
        for mark in ["gzip", "gzip, UTF-8", "gzip:UTF-8", "GZIP"] {
            let sent = message(&body, &[("content_encoding", mark)], &[]);
            assert_eq!(outcome(&config, sent)["text"], "Help", "{mark}");
        }
        let sent = message(&body, &[], &[("compression", "application/x-gzip")]);
        assert_eq!(outcome(&config, sent)["text"], "Help");
        assert_dead(&outcome(&config, message(&body, &[], &[])), "malformed");
    }
}

fn through_webhook(block: &str, delivery_id: &str) -> Value {
    let config =
        load("", &format!("webhooks: {{w: {{secret: s, routes: [{{queue: q, item: {block}}}]}}}}"));
    let event = WebhookEvent {
        event_type: "paid".into(),
        delivery_id: delivery_id.into(),
        headers: [("x-shop".to_owned(), json!("acme"))].into_iter().collect(),
        ..WebhookEvent::default()
    };
    let route = &config.webhooks[0].routes[0];
    outcome(&config, webhook_message("w", route, &event, br#"{"order": 7}"#))
}

#[test]
fn a_routes_block_adds_to_the_usual_item() {
    let block = r#"{text: "{{ event_type }} at {{ headers['X-Shop'] }}", payload: {n: "{{ body.order }}"}}"#;

    let item = through_webhook(block, "d-1");

    assert_eq!([&item["id"], &item["text"]], ["w:d-1", "paid at acme"]);
    assert_eq!(
        (&item["payload"]["n"], &item["payload"]["delivery_id"]),
        (&json!(7), &json!("d-1"))
    );
    assert_eq!(item["correlation_id"], item["payload"]["hide_id"]);
}

#[test]
fn a_routes_own_id_makes_one_item_of_two_deliveries() {
    let [first, second] = ["d-1", "d-2"].map(|id| through_webhook("{id: '{{ body.order }}'}", id));
    assert_eq!(first["id"], "7");
    assert_eq!(first, second);
}

fn load_curing(keys: &str) -> Result<Config, String> {
    let curing = format!("name: c\nagent: a\nqueue: q\n{keys}\n");
    project(&[("a.agent.md", "---\nname: a\n---\nHi"), ("c.curing.yaml", &curing)])
}

#[test]
fn each_fault_of_bind_or_item_names_its_line_and_key() {
    for (keys, fault) in [
        ("item:", "`item`"),
        ("item: {txt: x}", "unknown key `txt`; did you mean `text`?"),
        ("item: {when: type == 'a'}", "`when`: `type` is not defined"),
        ("item: {when: 'body.a =='}", "`when`: the expression is not valid"),
        ("item: {text: '{{ data.text }}'}", "`text`: `data` is not defined"),
        ("item: {id: '{{ headers.ce-id }}'}", r#"headers["a-name"]"#),
        ("item: {id: body.id}", "`id`: would be the same for every message"),
        ("item: {text: '{{env:HOME}}'}", "`text`: this text is stored"),
        ("item: {payload: {a: ['{{env:HOME}}']}}", "`payload`: is stored"),
        ("item: {payload: {a: '{{ org }}'}}", "`payload`: `org` is not defined"),
        ("item: {payload: [1]}", "`payload`: must be a mapping"),
        ("bind: [{exchange: ''}]", "`exchange`: must have 1 to 255 bytes"),
        ("bind: [{exchange: e, key: []}]", "`key`: must be one or more"),
        ("bind: [{exchange: '{{env:HOME}}'}]", "cannot be a template"),
    ] {
        let error = load_curing(keys).err().unwrap_or_else(|| panic!("{keys} is accepted"));
        assert!(error.starts_with("c.curing.yaml:4: ") && error.contains(fault), "{error}");
    }
}

#[test]
fn each_key_is_a_binding_and_none_means_all() {
    let config = load_curing("bind: [{exchange: e, key: [a, b]}, {exchange: f}]").unwrap();
    let bindings = config.curings["q"].inlet.bindings.iter();
    let bound: Vec<_> = bindings.map(|it| [&*it.queue, &it.exchange, &it.key]).collect();
    assert_eq!(bound, [["q", "e", "a"], ["q", "e", "b"], ["q", "f", "#"]]);
}

#[test]
fn bind_and_item_leave_the_stored_plan_as_it_is() {
    let stored = |keys| json::to_bytes(&load_curing(keys).unwrap().curings["q"]);
    assert_eq!(stored("bind: {exchange: e}\nitem: {}"), stored(""));
}

#[test]
fn a_null_in_a_key_or_as_the_text_and_an_event_encoded_twice_are_refused() {
    let body = r#"{"source": "s", "id": null}"#;
    assert_dead(&mapped("{id: '{{ body.source }}:{{ body.id }}'}", body), "template_error");
    assert_dead(&mapped("{text: '{{ body.id }}'}", body), "template_error");
    assert_eq!(mapped("{conversation_id: '{{ body.id }}'}", body)["text"], body);
    assert_dead(&mapped("{when: body.source == 's'}", json!(body).to_string()), "template_error");
}
