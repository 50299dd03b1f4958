//! Turns and paging, under the sweep.

use serde_json::json;

use super::scenario::{ExpectedRun, Queues, Scenario, sweep_scenario};
use crate::support::*;

#[tokio::test]
async fn turns_with_a_required_tool_an_extracted_variable_and_a_clear() {
    sweep_scenario(Scenario {
        queues: Queues::Embedded,
        define: |project| {
            let extract = r"extract: [{tool: lookup, pattern: 'lookup (\w+)', store: state}]";
            project.write("states.skill.yaml", &format!("name: states\n{extract}"));
            let turns = [
                "You sort tickets.",
                "require_tool: [lookup]\nLook.",
                "clear: true\ntools: [refund]\nIt is {{state}}.",
            ];
            project.agent("triage", "skills: [crm]", &turns.join("\n---\n"));
            project.model.reply_with(|chat| match (chat.input(), chat.round()) {
                ("It is done.", 0) => call("refund", json!({})),
                ("It is done.", _) => answer("Refunded."),
                (_, 1) => call("lookup", json!({})),
                _ => answer("Looked."),
            });
        },
        items: vec![item("t-1", "Help")],
        repair: None,
        once_tools: &["refund"],
        steps: &["model", "model", "tool:lookup", "model", "model", "tool:refund", "model"],
        runs: &[ExpectedRun { queue: "tickets", tool_rounds: 2, output: "Refunded." }],
        last_queue: "replies",
    })
    .await;
}

#[tokio::test]
async fn paging_through_an_input_and_a_large_result() {
    sweep_scenario(Scenario {
        queues: Queues::Embedded,
        define: |project| {
            project.agent("triage", "skills: [crm]\nreflection: false", "You sort tickets.");
            project.curing("triage", "tickets", "replies", "page_size_bytes: 100");
            project.tools.reply_with(|_| Reply::new(200, pages_of(&["north", "south"])));
            project.model.reply_with(|chat| {
                let page = Page::of(chat.newest());
                match chat.round() {
                    0 => call("hide_search", json!({"hide_id": page.hide_id, "query": "blue"})),
                    1 => call("lookup", json!({"page": page.number})),
                    2 => page.read_on(),
                    _ => answer(&page.text[..5]),
                }
            });
        },
        items: vec![item("t-1", &pages_of(&["red", "green", "blue"]))],
        repair: None,
        once_tools: &[],
        steps: &["model", "model", "tool:lookup", "model", "model"],
        runs: &[ExpectedRun { queue: "tickets", tool_rounds: 3, output: "south" }],
        last_queue: "replies",
    })
    .await;
}
