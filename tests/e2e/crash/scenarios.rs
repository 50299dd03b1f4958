//! The stories that the sweep interrupts at every crash point.

use serde_json::json;

use super::scenario::{ExpectedRun, Queues, Scenario, sweep_scenario};
use crate::support::*;

fn several_rounds(queues: Queues) -> Scenario {
    Scenario {
        queues,
        define: |project| {
            project.model.script([
                calls(&[("lookup", json!({"n": 1})), ("tag", json!({"n": 2}))]),
                calls(&[("refund", json!({"n": 3})), ("lookup", json!({"n": 4}))]),
                answer("Refunded."),
            ]);
        },
        items: vec![item("t-1", "Help")],
        repair: None,
        once_tools: &["refund"],
        steps: &[
            "model",
            "tool:lookup",
            "tool:tag",
            "model",
            "tool:refund",
            "tool:lookup",
            "model",
        ],
        runs: &[ExpectedRun { queue: "tickets", tool_rounds: 2, output: "Refunded." }],
        last_queue: "replies",
    }
}

#[tokio::test]
async fn several_rounds_on_rabbitmq() {
    sweep_scenario(several_rounds(Queues::RabbitMq)).await;
}

#[tokio::test]
async fn several_rounds_on_embedded_queues() {
    sweep_scenario(several_rounds(Queues::Embedded)).await;
}

fn a_chain(queues: Queues) -> Scenario {
    Scenario {
        queues,
        define: |project| {
            project.agent("writer", "", "You write replies.");
            project.curing("writer", "replies", "outgoing", "");
        },
        items: vec![item("t-1", "Help")],
        repair: None,
        once_tools: &[],
        steps: &["model", "model"],
        runs: &[
            ExpectedRun { queue: "tickets", tool_rounds: 0, output: "Re: Help" },
            ExpectedRun { queue: "replies", tool_rounds: 0, output: "Re: Re: Help" },
        ],
        last_queue: "outgoing",
    }
}

#[tokio::test]
async fn a_chain_on_rabbitmq() {
    sweep_scenario(a_chain(Queues::RabbitMq)).await;
}

#[tokio::test]
async fn a_chain_on_embedded_queues() {
    sweep_scenario(a_chain(Queues::Embedded)).await;
}

#[tokio::test]
async fn a_retry_a_dead_letter_and_a_redrive() {
    sweep_scenario(Scenario {
        queues: Queues::RabbitMq,
        define: |project| {
            project.curing("triage", "tickets", "replies", "max_attempts: 2");
            project.model.fail_after(call("refund", json!({})), "Help");
        },
        items: vec![item("t-1", "Help")],
        repair: Some(|project| project.model.script([answer("Refunded.")])),
        once_tools: &["refund"],
        steps: &["model", "tool:refund", "model", "model", "model"],
        runs: &[ExpectedRun { queue: "tickets", tool_rounds: 1, output: "Refunded." }],
        last_queue: "replies",
    })
    .await;
}
