//! Schemas in the forms that servers take.

use super::*;
use crate::provider::schema::{closed, for_tool};

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn flat(schema: &Value) -> Value {
    for_tool(schema).into()
}

#[test]
fn a_plain_tool_schema_is_sent_as_it_is() {
    let schema = object(json!({"n": {"anyOf": [{"type": "string"}, {"type": "null"}]}}), &["n"]);
    assert_eq!(flat(&schema), schema);
}

#[test]
fn alternatives_become_one_object_that_allows_each() {
    let text = json!({"type": "string"});
    for keyword in ["anyOf", "oneOf"] {
        let get = object(json!({"op": {"const": "get"}, "id": text}), &["op", "id"]);
        let find = object(json!({"op": {"const": "find"}, "name": text}), &["op"]);
        let schema = json!({keyword: [get, {"$ref": "#/$defs/find"}, {"type": "null"}], "$defs": {"find": find}});

        let sent = flat(&schema);

        let op = json!({"anyOf": [{"const": "get"}, {"const": "find"}]});
        assert_eq!(sent["properties"], json!({"op": op, "id": text, "name": text}));
        assert_eq!((&sent["type"], &sent["required"]), (&json!("object"), &json!(["op"])));
        assert_eq!(sent.get(keyword), None);
        assert_eq!(
            sent["description"],
            "Give the arguments in one of these forms:\n- op = \"get\", id\n- op = \"find\", name (optional)"
        );
    }
}

#[test]
fn a_reference_and_all_of_at_the_root_are_followed() {
    let node = object(json!({"next": {"$ref": "#/definitions/node"}}), &["next"]);
    let more = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let schema =
        json!({"$ref": "#/definitions/node", "allOf": [more], "definitions": {"node": node}});

    let sent = flat(&schema);

    assert_eq!(sent["required"], json!(["next", "n"]));
    assert_eq!(sent["properties"]["next"], node["properties"]["next"]);
    assert_eq!((sent.get("$ref"), &sent["definitions"]["node"]), (None, &node));
}

#[test]
fn a_reference_into_an_alternative_still_leads_to_its_schema() {
    let first = object(json!({"id": {"type": "integer"}}), &["id"]);
    let second = object(json!({"parent": {"$ref": "#/anyOf/0/properties/id"}}), &[]);

    let sent = Schema::unchecked(flat(&json!({"anyOf": [first, second]})));

    assert_eq!(sent.check(&json!({"parent": 1})), Ok(()));
    assert!(sent.check(&json!({"parent": "one"})).is_err());
}

#[test]
fn cycles_and_nonsense_give_an_object() {
    let doubling = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]});
    for schema in [doubling, json!({"$ref": "#"}), json!({"$ref": "x", "oneOf": 3}), json!(true)] {
        let sent = flat(&schema);
        assert_eq!((&sent["type"], sent.get("$ref")), (&json!("object"), None));
        assert!(sent.to_string().len() < 20_000);
    }
}

#[test]
fn structured_output_allows_all_that_the_schema_does() {
    let properties = json!({
        "kind": {"enum": ["bug", null]},
        "minimum": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "maxItems": 2, "items": {"oneOf": [{"const": "a"}, {"type": "number"}]}},
    });
    let choice = json!({"anyOf": [{"const": "a", "type": "string"}, {"type": "number"}]});
    let expected = json!({
        "kind": {"enum": ["bug", null], "type": ["string", "null"]},
        "minimum": {"type": "integer"},
        "tags": {"type": "array", "items": choice},
    });
    for (required, requires_all) in [(&["kind", "minimum", "tags"][..], true), (&["kind"], false)] {
        let sent = closed(&object(properties.clone(), required)).unwrap();
        assert_eq!(
            (sent.schema, sent.requires_all),
            (object(expected.clone(), required), requires_all)
        );
    }
}

#[test]
fn a_schema_that_a_server_would_narrow_is_not_sent() {
    for schema in [
        json!({"type": "array", "items": {"type": "string"}}),
        json!({"type": "object", "properties": {"a": {"type": "string"}}}),
        object(json!({"a": {}}), &["a"]),
        object(json!({"a": {"type": "array"}}), &["a"]),
        object(json!({"a": {"type": ["object", "null"]}}), &["a"]),
        object(json!({"a": {"$ref": "#/properties/b"}, "b": {"type": "string"}}), &[]),
    ] {
        assert!(closed(&schema).is_none(), "{schema}");
    }
}

fn with_schema() -> Request {
    let output_schema = Some(Schema::unchecked(object(json!({}), &[])));
    Request { output_schema, ..after(Reply::default()) }
}

#[test]
fn beside_tools_it_is_sent_only_where_calls_still_work_or_as_a_correction() {
    for (protocol, host, field) in [
        (Protocol::Openai, "api.openai.com", "response_format"),
        (Protocol::Responses, "acme.openai.azure.com", "text"),
        (Protocol::Anthropic, "api.anthropic.com", "output_config"),
    ] {
        let is_sent = |host: &str, request: Request| {
            let url = format!("https://{host}").parse().unwrap();
            let quirks = named(protocol).known_quirks(&url, Quirks::default());
            body(protocol, "maker", &request, quirks).get(field).is_some()
        };
        assert!(is_sent(host, with_schema()));
        assert!(!is_sent("localhost", with_schema()));
        assert!(is_sent("localhost", Request { tools: Vec::new(), ..with_schema() }));
        assert!(is_sent("localhost", Request { is_correction: true, ..with_schema() }));
    }
}

#[test]
fn a_rejection_that_nothing_else_explains_drops_it_and_spares_the_effort() {
    let mut request = Request { tools: Vec::new(), ..with_schema() };
    request.model.reasoning_effort = Some("low".into());
    for protocol in [Protocol::Openai, Protocol::Responses, Protocol::Anthropic] {
        for said in ["Bad request", "output_config.format: Extra inputs are not permitted"] {
            assert_eq!(
                remedy(protocol, &request, Quirks::default(), said),
                Some(Remedy::DropSchema)
            );
        }
    }
}

#[test]
fn each_definition_of_a_property_is_kept() {
    let with = |name: &str, schema: Value| json!({"properties": {name: schema}});
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let mut based = with("x", json!({"description": "The value."}));
    based["oneOf"] = json!([with("x", text.clone()), with("x", number.clone())]);
    assert_eq!(
        flat(&based)["properties"]["x"],
        json!({"description": "The value.", "anyOf": [text, number]})
    );

    let parts = [with("a", text.clone()), with("b", text.clone())];
    let both = json!({"allOf": parts.clone().map(|part| with("o", part))});
    assert_eq!(flat(&both)["properties"]["o"], json!({"allOf": parts}));

    // The second alternative allows any text.
    let mut partly = with("x", text.clone());
    partly["anyOf"] = json!([with("x", json!({"const": "a"})), with("y", number)]);
    assert_eq!(flat(&partly)["properties"]["x"], json!({"anyOf": [text, {"const": "a"}]}));
}

#[test]
fn a_reference_by_anchor_or_id_is_followed() {
    let properties = json!({"x": {"type": "string"}});
    for (reference, key, name) in [
        ("#args", "$anchor", "args"),
        ("#args", "$id", "#args"),
        ("urn:x:t#/$defs/A", "title", "A"),
        ("urn:x:args", "$id", "urn:x:args"),
    ] {
        let arguments = json!({key: name, "properties": properties});
        let schema = json!({"$id": "urn:x:t", "$ref": reference, "$defs": {"A": arguments}});
        assert_eq!(flat(&schema)["properties"], properties, "{reference}");
    }
}

#[test]
fn a_cycle_adds_nothing() {
    let only = object(json!({"x": {"type": "string"}}), &["x"]);
    let sent = flat(&json!({"description": "Finds.", "anyOf": [{"$ref": "#"}, only]}));
    assert_eq!((&sent["description"], &sent["required"]), (&json!("Finds."), &json!(["x"])));
}
