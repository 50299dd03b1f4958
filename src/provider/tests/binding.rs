//! Which of Claude's thinking goes back.

use super::*;

const BOUND: &str = "messages.1.content.0: Invalid `signature` in `thinking` block. \
    The block is bound to a different conversation.";

fn bound() -> Quirks {
    Quirks { bound_thinking: true, ..Quirks::default() }
}

/// Adds a reply that is signed `name`, with a call and its result.
fn add_round(request: &mut Request, name: &str, quirks: Quirks) {
    let content = json!([
        {"type": "thinking", "thinking": "", "signature": name},
        {"type": "tool_use", "id": name, "name": "ping", "input": {}},
    ]);
    let protocol = Protocol::Anthropic;
    let mut reply = whole(protocol, &json!({"content": content})).unwrap();
    let outgoing =
        Outgoing { request, protocol, provider: "maker", model: "m", stream: false, quirks };
    named(protocol).relate(&mut reply, &outgoing);
    reply.restarts_echo = quirks.no_echo;
    request.messages.extend(after(reply).messages.drain(1..));
}

fn after_three_rounds() -> Request {
    let mut request = after(Reply::default());
    request.messages.truncate(1);
    for name in ["a", "b", "c"] {
        add_round(&mut request, name, Quirks::default());
    }
    request
}

fn signatures(request: &Request, quirks: Quirks) -> String {
    let body = body(Protocol::Anthropic, "maker", request, quirks);
    let blocks = wire::list(&body["messages"]).iter().flat_map(|one| wire::list(&one["content"]));
    blocks.map(|block| wire::text(&block["signature"])).collect()
}

#[test]
fn a_change_voids_the_thinking_so_far_and_none_made_since() {
    type Change = fn(&mut Request);
    let changes: [(Change, &str); 7] = [
        (|request| request.max_tokens = 99, "abc"),
        (|request| request.withheld_tools = std::mem::take(&mut request.tools), "abc"),
        (|request| request.tools.clear(), ""),
        (|request| request.system = "You file.".into(), ""),
        (|request| request.tools[0].description = "Pongs.".into(), ""),
        (|request| _ = request.messages.drain(3..5), ""),
        (
            |request| {
                let text = "left out".into();
                request.messages[4] =
                    Message::Tool { call_id: "b".into(), text, failed: false, files: vec![] };
            },
            "",
        ),
    ];
    for (change, kept) in changes {
        let mut request = after_three_rounds();
        change(&mut request);
        assert_eq!(signatures(&request, bound()), kept);

        add_round(&mut request, "d", bound());
        assert_eq!(signatures(&request, bound()), format!("{kept}d"));
    }
}

#[test]
fn a_server_that_binds_nothing_gets_it_all() {
    let request = Request { system: "You file.".into(), ..after_three_rounds() };
    assert_eq!(signatures(&request, Quirks::default()), "abc");
}

#[test]
fn thinking_that_is_still_refused_is_dropped_for_good() {
    let mut request = after_three_rounds();
    let remedy = |quirks, said| remedy(Protocol::Anthropic, &request, quirks, said);
    assert_eq!(remedy(Quirks::default(), BOUND), Some(Remedy::Quirks(bound())));
    assert_eq!(remedy(bound(), BOUND), Some(Remedy::DropEcho));
    let corrupt = "Invalid `signature` in `thinking` block.";
    assert_eq!(remedy(Quirks::default(), corrupt), Some(Remedy::DropEcho));

    add_round(&mut request, "d", Quirks { no_echo: true, ..bound() });

    assert_eq!(signatures(&request, bound()), "d");
    assert_eq!(signatures(&request, Quirks::default()), "d");
}

#[test]
fn tools_that_change_and_change_back_leave_no_gap() {
    let mut request = after_three_rounds();
    for (description, name) in [("Pongs.", "d"), ("Pings.", "e"), ("Pongs.", "f")] {
        request.tools[0].description = description.into();
        assert_eq!(signatures(&request, bound()), "");
        add_round(&mut request, name, bound());
        assert_eq!(signatures(&request, bound()), name);
    }
    add_round(&mut request, "g", bound());
    assert_eq!(signatures(&request, bound()), "fg");
}
