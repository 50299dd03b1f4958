//! Faults that users of other RabbitMQ workers have reported, each under its number. Every test
//! ends by checking G1 to G6. `scripts/soak` runs them on RabbitMQ 4.2 too.

mod connections;
mod guarantees;
mod hoarding;
mod poison;
mod repeats;
mod strict_broker;

use serde_json::{Value, json};

use self::guarantees::{check, check_rounds, check_with_repeats};
use crate::support::*;

/// The frame that acknowledges a channel's first delivery, from its size to its end.
const FIRST_ACK: &[u8] = b"\0\0\0\x0d\0\x3c\0\x50\0\0\0\0\0\0\0\x01\x01\xce";

/// Every run makes one `once` call and then answers.
fn refund_and_answer(chat: &Chat) -> Reply {
    match chat.round() {
        0 => call("refund", json!({"ticket": chat.input()})),
        _ => answer(&format!("Re: {}", chat.input())),
    }
}

async fn project_on(broker_url: &str) -> Project {
    let project = Project::on_broker(broker_url).await;
    project.model.reply_with(refund_and_answer);
    project
}

async fn project() -> Project {
    project_on(Rabbit::url()).await
}

/// An item whose text is its id.
fn ticket(id: &str) -> Value {
    item(id, id)
}

fn is_refund_for(request: &Request, id: &str) -> bool {
    request.json()["ticket"] == id
}

fn set_concurrency(project: &Project, queue: &str, slots: usize) {
    project.set(&format!("queues.{}.concurrency", project.queue_name(queue)), slots);
}

/// Sends the first item, and keeps its acknowledgement from the broker.
async fn send_and_lose_the_ack(project: &Project, proxy: &Proxy, id: &str) {
    // No output yet, since a publisher confirm is a basic.ack too.
    let _model = project.model.hold(|_| true);
    proxy.lose_frame(FIRST_ACK);
    project.tickets().send(&ticket(id)).await;
    proxy.wait_for_rewrite().await;
}

async fn wait_for_consumers(queue: &Queue, count: u32) {
    let reached = async || (queue.consumers().await? == count).then_some(());
    eventually(&format!("{} to have {count} consumers", queue.name), reached).await;
}
