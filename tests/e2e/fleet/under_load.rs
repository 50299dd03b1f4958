//! Three daemons and 2,000 items, through a death, a freeze and a crash of PostgreSQL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

/// The items come in waves, so that each fault meets a busy fleet however fast the machine is.
const WAVE: usize = 500;
const ITEMS: usize = 4 * WAVE;
const SLOTS: usize = 16;

struct Load {
    project: Project,
    sent: usize,
    /// By item.
    outputs: BTreeMap<String, Message>,
}

impl Load {
    async fn new() -> Self {
        let project = Project::on_rabbitmq().await;
        set_concurrency(&project, SLOTS);
        project.curing("triage", "tickets", "replies", "max_attempts: 1");
        project.model.reply_with(|chat| match chat.round() {
            0 => call("refund", json!({"item": chat.input()})),
            _ => answer(chat.newest()),
        });
        Self { project, sent: 0, outputs: BTreeMap::new() }
    }

    async fn send_wave(&mut self) {
        let tickets = self.project.tickets();
        let send = async |number| {
            let id = format!("t-{number}");
            tickets.send(&item(&id, &id)).await;
        };
        join_all((self.sent..self.sent + WAVE).map(send)).await;
        self.sent += WAVE;
    }

    /// Sends a wave, and does `fault` while every slot of the fleet is in a `once` call.
    async fn send_wave_into(&mut self, daemons: usize, fault: impl FnOnce()) {
        let held = Arc::new(AtomicUsize::new(0));
        let counter = held.clone();
        let _tools = self.project.tools.hold(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            true
        });
        self.send_wave().await;
        let is_full = async || (held.load(Ordering::Relaxed) >= daemons * SLOTS).then_some(());
        eventually("every slot to be in a call", is_full).await;
        fault();
    }

    async fn collect_outputs(&mut self) {
        while self.outputs.len() < self.sent {
            let output = self.project.replies().take().await;
            self.note(output);
        }
    }

    fn note(&mut self, output: Message) {
        let id = text(&output.json()["source"]["item_id"]).to_owned();
        let first = self.outputs.entry(id).or_insert_with(|| output.clone());
        assert_eq!(first.body, output.body, "an item has two distinct outputs");
    }
}

#[tokio::test]
async fn nothing_is_lost_no_once_call_is_repeated_and_each_item_has_one_output() {
    let (mut load, mut server) = tokio::join!(Load::new(), OwnPostgres::start());
    load.project.use_store(&server.url, "3s");
    let [dead, mut sleeper, mut steady] = fleet_of(&load.project).await;

    load.send_wave().await;
    load.collect_outputs().await;

    load.send_wave_into(3, || dead.signal(Signal::KILL)).await;
    load.collect_outputs().await;

    let [lapses, resumed] = [LEASE_RAN_OUT, "resumed"].map(|line| steady.logged(line).len());
    load.send_wave_into(2, || sleeper.signal(Signal::STOP)).await;
    steady.wait_for_logs(LEASE_RAN_OUT, lapses + 1).await;
    steady.wait_for_logs("resumed", resumed + 1).await;
    sleeper.signal(Signal::CONT);
    load.collect_outputs().await;

    let calls = load.project.tools.count();
    let last_item = format!("t-{}", ITEMS - 1);
    let unfinished = load.project.model.hold(move |chat| chat.input() == last_item);
    load.send_wave().await;
    load.project.tools.wait_for_requests(calls + WAVE / 5).await;
    server.restart().await;
    unfinished.release();
    load.collect_outputs().await;

    wait_for_sum(&[&sleeper, &steady], "runs", &[("status", "completed")], ITEMS).await;
    wait_for_sum(&[&sleeper, &steady], "runs", &[], ITEMS).await;
    tokio::join!(sleeper.stop(), steady.stop());
    let copies = load.project.replies().drain().await;
    for copy in copies {
        load.note(copy);
    }
    assert_eq!(load.project.dead_letters().depth().await, Some(0));

    let mut refunds = BTreeMap::<_, usize>::new();
    for request in load.project.tools.requests() {
        *refunds.entry(text(&request.json()["item"]).to_owned()).or_default() += 1;
    }
    let mut unknown = 0;
    for (id, output) in &load.outputs {
        let sent = refunds.get(id).copied().unwrap_or_default();
        match output.answer().as_str() {
            "refund done" => assert_eq!(sent, 1, "{id}"),
            notice => {
                assert!(notice.contains("unknown") && sent <= 1, "{id}, sent {sent}: {notice}");
                unknown += 1;
            }
        }
    }
    assert!(unknown > 0, "no fault landed during a call");
}
