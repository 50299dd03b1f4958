//! Any split of a stream gives the same reply, and no input panics.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use reqwest::header::HeaderMap;

use super::*;

const PROTOCOLS: [Protocol; 3] = [Protocol::Openai, Protocol::Anthropic, Protocol::Responses];

/// The keys and values that the parsers look for, so that random JSON gets deep into them.
const WORDS: &str = "choices message delta content tool_calls function function_call name arguments id index \
    type text thinking reasoning_content reasoning_details finish_reason stop usage prompt_tokens total_tokens \
    error code content_block content_block_start content_block_delta message_delta tool_use input partial_json <think>";

fn openai_events() -> Vec<Value> {
    let fragment = |arguments: &str| {
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}))
    };
    vec![
        delta(json!({"reasoning_content": "hm"})),
        delta(json!({"content": "Grüße, 世界 🦀"})),
        delta(calling("ping", json!(""))),
        fragment("{\"n\":"),
        fragment("1}"),
        finish("tool_calls"),
        json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}),
    ]
}

fn valid_streams() -> [(Protocol, Vec<Value>); 2] {
    [(Protocol::Openai, openai_events()), (Protocol::Anthropic, anthropic::stream_events())]
}

fn split<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut ends: Vec<_> =
        cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    ends.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()
}

fn any_json() -> impl Strategy<Value = Value> {
    let word = || select(WORDS.split(' ').collect::<Vec<_>>());
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        word().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((word(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// The JSON pointer of every node.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, child)| (name.clone(), child)).collect(),
        _ => {
            wire::list(value).iter().enumerate().map(|(n, child)| (n.to_string(), child)).collect()
        }
    };
    let below = children.iter().flat_map(|(name, child)| places(child, &format!("{at}/{name}")));
    below.chain([at.to_owned()]).collect()
}

fn damaged(mut value: Value, changes: &[(Index, Value)]) -> Value {
    for (place, replacement) in changes {
        let place = place.get(&places(&value, "")).clone();
        *value.pointer_mut(&place).unwrap() = replacement.clone();
    }
    value
}

/// Whatever was accepted must also be fit to send back.
fn send_back(outcome: Result<Reply, Fault>) {
    let Ok(reply) = outcome else { return };
    let request = after(reply);
    for protocol in PROTOCOLS {
        let history = if protocol == Protocol::Responses { "input" } else { "messages" };
        assert!(body(protocol, "maker", &request, Quirks::default())[history].is_array());
    }
}

proptest! {
    #![proptest_config(crate::system::seeded(256))]

    #[test]
    fn any_split_of_a_stream_gives_the_same_reply(
        cuts in prop::collection::vec(any::<Index>(), 0..300),
        line_end in select(&["\n", "\r\n", "\r"][..]),
    ) {
        for (protocol, all) in valid_streams() {
            let expected = streamed_in(protocol, &[events(&all).as_bytes()]);
            prop_assert_eq!(expected.0.as_ref().unwrap().calls.len(), 1);
            let text = format!("\u{feff}{}", events(&all)).replace('\n', line_end);
            prop_assert_eq!(streamed_in(protocol, &split(text.as_bytes(), &cuts)), expected);
        }
    }

    #[test]
    fn any_split_of_a_damaged_stream_gives_the_same_outcome(
        cuts in prop::collection::vec(any::<Index>(), 0..40),
        place: Index,
        noise in prop::collection::vec(prop_oneof![any::<u8>(), select(&b"\r\n:"[..])], 0..12),
    ) {
        for (protocol, all) in valid_streams() {
            let mut bytes = events(&all).into_bytes();
            let at = place.index(bytes.len() + 1);
            bytes.splice(at..at, noise.iter().copied());
            prop_assert_eq!(streamed_in(protocol, &split(&bytes, &cuts)), streamed_in(protocol, &[&bytes]));
        }
    }

    #[test]
    fn no_json_panics_the_reply_or_stream_parsers(changes in prop::collection::vec((any::<Index>(), any_json()), 1..4)) {
        for (protocol, all) in valid_streams() {
            send_back(streamed(protocol, &events(wire::list(&damaged(all.into(), &changes)))));
        }
        let completion = json!({"choices": [{"message": calling("ping", json!("{}")), "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}});
        send_back(whole(Protocol::Openai, &damaged(completion, &changes)));
        let message = json!({"content": [{"type": "thinking"}, {"type": "tool_use", "name": "ping", "input": {}}], "usage": {"input_tokens": 1}});
        send_back(whole(Protocol::Anthropic, &damaged(message, &changes)));
        let response = json!({"output": super::responses::items(), "usage": {"input_tokens": 1}});
        send_back(whole(Protocol::Responses, &damaged(response, &changes)));
    }

    #[test]
    fn no_input_panics_the_error_parser(
        status in 100..600_u16,
        error in any_json(),
        bytes: Vec<u8>,
        number in "[0-9.]{1,30}|1e[0-9]{1,3}|NaN|inf|-1",
    ) {
        let mut headers = HeaderMap::new();
        headers.insert("retry-after", number.parse().unwrap());
        let prose = format!("try again in {number}h{number}s; maximum context length is {number}");
        for body in [json!({"error": error}).to_string().into_bytes(), bytes, prose.into_bytes()] {
            for fault in [fault::of_response(status, &headers, &body), fault::of_response(status, &HeaderMap::new(), &body), fault::of_event(&body)] {
                prop_assert!(fault.retry_after <= Some(Duration::from_secs(3600)));
                prop_assert!(fault.detail().starts_with(&fault.summary));
                for protocol in PROTOCOLS {
                    remedy(protocol, &after(Reply::default()), Quirks::default(), &fault.said);
                }
            }
            for protocol in PROTOCOLS {
                send_back(wire::parse(&body, 128).and_then(|body| wire::reply(named(protocol), &body)));
                send_back(streamed_in(protocol, &[b"data: ", &body]).0);
            }
        }
    }
}
