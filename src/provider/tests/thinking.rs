//! Reasoning inside a reply's text.

use super::*;

/// The reply over both protocols, whole and streamed a character at a time.
fn every_way(text: &str) -> [Reply; 4] {
    let mut chunks: Vec<_> = text.chars().map(|letter| delta(json!({"content": letter}))).collect();
    chunks.push(finish("stop"));
    let mut blocks =
        vec![json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}})];
    blocks.extend(text.chars().map(
        |letter| json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": letter}}),
    ));
    blocks.push(json!({"type": "message_stop"}));
    [
        completion(json!({"content": text}), "stop"),
        streamed(Protocol::Openai, &events(&chunks)).unwrap(),
        whole(Protocol::Anthropic, &json!({"content": [{"type": "text", "text": text}]})).unwrap(),
        streamed(Protocol::Anthropic, &events(&blocks)).unwrap(),
    ]
}

#[test]
fn tagged_reasoning_is_not_the_answer() {
    for (text, reasoning, answer) in [
        (
            "They seem cross.\n</think>\n\n{\"team\":\"bugs\"}",
            "They seem cross.",
            r#"{"team":"bugs"}"#,
        ),
        ("They seem cross.</think>{\"team\":\"bugs\"}", "They seem cross.", r#"{"team":"bugs"}"#),
        ("They seem cross. </think>\nBugs.", "They seem cross.", "Bugs."),
        ("They seem cross.</think> the bugs team", "They seem cross.", "the bugs team"),
        ("hm\n</think> bugs", "hm", "bugs"),
        ("hm</think>42", "hm", "42"),
        ("</think>\n\n42", "", "42"),
        ("Only thought.\n</think>", "Only thought.", ""),
        ("hm\n</thought>\n42", "hm", "42"),
        ("A 5\" nail.</think>{\"a\":1}", "A 5\" nail.", r#"{"a":1}"#),
        ("Use ```json.\n</think>\n```json\n1\n```", "Use ```json.", "```json\n1\n```"),
        (
            "On `<think>` and `</think>`.\n</think>\nDrop `</think>`.",
            "On `<think>` and `</think>`.",
            "Drop `</think>`.",
        ),
        (
            "<thought>They seem cross.</thought>{\"team\":\"bugs\"}",
            "They seem cross.",
            r#"{"team":"bugs"}"#,
        ),
        ("\n<thinking>a</thinking>\n<thinking>b</thinking>42", "a\nb", "42"),
        ("[THINK]hm[/THINK]42", "hm", "42"),
        ("<think> let me see </think> it is 42", "let me see", "it is 42"),
        ("<think>\n\n</think>\n\n42", "", "42"),
        (
            "<think>Is `</think>` a tag?</think>Yes, </think> is.",
            "Is `</think>` a tag?",
            "Yes, </think> is.",
        ),
        ("So the answer is:\n</think>\n\nbugs", "So the answer is:", "bugs"),
        (
            "<think>\nIt chokes on </think> tags.\n</think>\n\nbugs",
            "It chokes on </think> tags.",
            "bugs",
        ),
        ("<thought>Cut off befo", "Cut off befo", ""),
    ] {
        for reply in every_way(text) {
            assert_eq!((&*reply.reasoning, &*reply.text), (reasoning, answer), "{text:?}");
        }
    }
}

#[test]
fn an_answer_that_mentions_a_tag_stays_whole() {
    for text in [
        r#"{"note":"strip `<think>` and `</think>`"}"#,
        r#"{"log":"Done.</think>{\"team\":1}"}"#,
        r#"{"log":"Done.\n</think>\n"}"#,
        "Strip the </think> tag from each reply.",
        "The stray tag is </think>",
        "The stray tag is </think>\nRemove it.",
        "Strip `</think>`, '</think>' and \"</think>\" (</think>).",
        "It printed:\n</think>\nand stopped.",
        "It printed this.\n```\nhm\n</think>\n```\nOdd.",
        "Two tags matter.\n</think> ends the reasoning.",
        "</think> is a closing tag.",
        "Qwen writes <think>hm</think> first.",
        "The form is this.\n<think>\nhm\n</think>\nThen the answer.",
        "<story><thought>I am late.</thought></story>",
        "<think> is the tag that Qwen uses.",
        "<think> and </think> enclose the reasoning.",
        "<think> tags hold reasoning, and </think> ends them.",
        "<thinking> is the tag; close it with </thinking> before you answer.",
        "模型在推理结束时输出</think>标签，然后给出答案。",
        "It must emit <code></think></code> before the answer.",
        "Split on /</think>/, [</think>] or |</think>|.",
        "It was this.\n~~~\nhm\n</think>\nso\n~~~\nStrip it.",
        "It was this.\n\n    hm\n    </think>\n    so\n\nStrip it.",
        "  Nothing of the kind. ",
    ] {
        for reply in every_way(text) {
            assert_eq!((&*reply.reasoning, &*reply.text), ("", text));
        }
    }
}

#[test]
fn an_open_tag_in_a_reply_that_was_cut_is_reasoning_however_it_reads() {
    let reply = completion(json!({"content": "<think> okay the user wants a team and"}), "length");
    assert_eq!((&*reply.reasoning, &*reply.text), ("okay the user wants a team and", ""));
}
