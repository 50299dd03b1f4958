//! One simulation: producers send items while the daemon lives and dies, and then all is calm
//! until the work is done.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::broker::{Message, SimulatedBroker};
use super::disk::{Loss, Mishap, SimulatedDisk};
use super::operator::Operator;
use super::world::{Fault, World, delay, world};
use crate::config::{self, Config, Findings};
use crate::run::{Stamped, State};
use crate::store::{self, Redb, RunQuery, Scrutiny, Store};
use crate::worker::Worker;

/// Simulated time costs little, and work that takes this long is stuck.
const PATIENCE: Duration = Duration::from_secs(900);

static CONFIG: LazyLock<Config> = LazyLock::new(|| load("project"));
static OPERATED_CONFIG: LazyLock<Config> = LazyLock::new(|| load("operated"));

/// The project in this folder of `src/simulation/`.
pub fn load(folder: &str) -> Config {
    #[expect(deprecated, reason = "ring is the only TLS provider that is built")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/simulation/{folder}/currier.yaml"));
    let mut findings = Findings::default();
    config::load(&path, &mut findings).unwrap_or_else(|| panic!("{:?}", findings.errors))
}

/// One start of the daemon, and how it ends.
#[derive(Debug, Clone, Copy)]
pub struct Life {
    pub lasts: Duration,
    /// Otherwise it is killed.
    pub is_drained: bool,
    /// At which of this life's writes and syncs. That ends it early.
    pub mishap: Option<(u64, Mishap)>,
    /// Follows its end.
    pub power_loss: Option<Loss>,
}

pub struct Story {
    /// Not yet sent.
    items: VecDeque<Message>,
    pub lives: Vec<Life>,
    has_operator: bool,
}

pub struct Run {
    pub state: State,
    pub journal: Vec<Stamped>,
}

pub struct Ending {
    pub world: World,
    pub lives: Vec<Life>,
    pub has_operator: bool,
    /// Those that came from items.
    pub runs: Vec<Run>,
    pub forks: Vec<Run>,
}

pub fn item(queue: &str, id: &str, mut body: Value) -> Message {
    body["id"] = id.into();
    if body.get("hide_id").is_none() {
        body["hide"] = json!({"text": format!("[{id}]")});
    }
    Message { queue: queue.into(), id: id.into(), body: body.to_string().into_bytes() }
}

impl Story {
    /// Pairs of orders whose answers are joined, and a conversation. Each seed has about half of the
    /// kinds of fault, so that none always hides another.
    pub fn of_seed(seed: u64) -> Self {
        World::begin(seed);
        world(|world| {
            world.faults = Fault::ALL.into_iter().filter(|_| world.rng.bool()).collect();
            world.platter.wal_bytes =
                if world.rng.u8(..20) == 0 { 0 } else { 16 << world.rng.u32(10..15) };
            let mut items = Vec::new();
            for number in 0..2 * world.rng.usize(1..3) {
                let pair = json!({"correlation_id": format!("pair-{}", number / 2)});
                items.push(item("orders", &format!("order-{number}"), pair));
            }
            for number in 0..world.rng.usize(..5) {
                items.push(item(
                    "chats",
                    &format!("chat-{number}"),
                    json!({"conversation_id": "c"}),
                ));
            }
            if world.strikes(Fault::BadItem, 2) {
                items.push(item("orders", "lost", json!({"hide_id": "missing"})));
                items.push(Message { body: b"{".to_vec(), ..item("chats", "cut", json!({})) });
            }
            world.rng.shuffle(&mut items);
            let rng = &mut world.rng;
            let lives = (0..rng.usize(1..7)).map(|_| Life {
                lasts: Duration::from_millis(rng.u64(..300) << rng.u32(..5)),
                is_drained: rng.u8(..4) == 0,
                mishap: (rng.u8(..3) == 0).then(|| {
                    (rng.u64(1..150), if rng.bool() { Mishap::Death } else { Mishap::Error })
                }),
                power_loss: rng
                    .choice([None, None, Some(Loss::Dropped), Some(Loss::Torn)])
                    .unwrap(),
            });
            Self { items: items.into(), lives: lives.collect(), has_operator: false }
        })
    }

    /// `charge` needs approval, and a person gives orders throughout.
    pub fn with_operator(self) -> Self {
        // An approval's deadline is a time of day, and orders are judged by the journal's times.
        world(|world| world.faults.retain(|fault| *fault != Fault::ClockStep));
        Self { has_operator: true, ..self }
    }

    /// One pair of orders, and no fault but those of `lives`.
    pub fn of_lives(lives: Vec<Life>) -> Self {
        World::begin(1);
        let order = |id| item("orders", id, json!({"correlation_id": "pair"}));
        Self { items: [order("order-0"), order("order-1")].into(), lives, has_operator: false }
    }

    pub fn play(mut self) -> Ending {
        SimulatedDisk::make_database();
        for life in self.lives.clone() {
            world(|World { platter, .. }| {
                platter.mishap = life.mishap.map(|(at, what)| (platter.operations + at, what));
            });
            live(self.produce_and_serve(life), life.power_loss);
        }
        world(|world| {
            world.faults = Vec::new();
            world.platter.mishap = None;
            for item in self.items.drain(..) {
                send(world, item);
            }
        });
        live(finish_work(self.has_operator), Some(Loss::Dropped));
        let runs = live(read_runs(), None).unwrap();
        let (forks, runs) = runs.into_iter().partition(|run| run.state.fork.is_some());
        Ending {
            world: World::end(),
            lives: self.lives,
            has_operator: self.has_operator,
            runs,
            forks,
        }
    }

    async fn produce_and_serve(&mut self, life: Life) {
        let has_operator = self.has_operator;
        let produce = async {
            loop {
                delay(0..250).await;
                let Some(item) = self.items.pop_front() else { break };
                world(|world| send(world, item));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = serve(life, has_operator) => {}
            () = produce => {}
        }
    }
}

fn send(world: &mut World, item: Message) {
    world.queues.sent.push(item.clone());
    world.queues.push(item);
}

/// Kills the daemon when `life` ends, or where the disk says. That is a `None`.
pub fn live<T>(life: impl Future<Output = T>, power_loss: Option<Loss>) -> Option<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // With this interval, no task is polled between the disk's word and the kill.
    let runtime = builder.enable_time().start_paused(true).event_interval(1).build().unwrap();
    let died = world(|world| {
        world.platter.is_cut_off = false;
        world.platter.died = Arc::default();
        world.platter.died.clone()
    });
    let outcome = runtime.block_on(async {
        world(World::start_clock);
        let mut life = std::pin::pin!(life);
        let outcome = tokio::select! {
            biased;
            () = died.notified() => None,
            outcome = &mut life => Some(outcome),
        };
        world(|world| {
            world.platter.is_cut_off = true;
            world.stop_clock();
        });
        outcome
    });
    drop(runtime);
    if let Some(loss) = power_loss {
        world(|world| world.platter.lose_power(loss));
    }
    outcome
}

pub fn open(scrutiny: Scrutiny) -> Result<Arc<Redb>, store::OpenError> {
    Redb::open_on(Arc::new(SimulatedDisk), scrutiny).map(Arc::new)
}

pub async fn start(config: &Config, store: Arc<Redb>) -> Arc<Worker> {
    let worker = Worker::new(config.clone(), store);
    worker.queues.use_broker(Arc::new(SimulatedBroker));
    worker.start().await.unwrap_or_else(|error| worker.lifecycle.fail(&error));
    worker.upkeep.start_retention();
    worker
}

fn config_for(has_operator: bool) -> &'static Config {
    if has_operator { &OPERATED_CONFIG } else { &CONFIG }
}

/// As `currier serve` does, it drains and exits when the store fails.
async fn serve(life: Life, has_operator: bool) {
    let has_met_mishap = || life.mishap.is_some() && world(|world| world.platter.mishap.is_none());
    let store = match open(Scrutiny::Format) {
        Ok(store) => store,
        Err(error) => return assert!(has_met_mishap(), "the store does not open: {error}"),
    };
    let worker = start(config_for(has_operator), store.clone()).await;
    if has_operator {
        tokio::spawn(Operator { worker: worker.clone(), store }.work());
    }
    let has_failed = tokio::time::timeout(life.lasts, worker.until_draining()).await.is_ok();
    if has_failed || life.is_drained {
        worker.drain().await;
        if let Err(error) = worker.close().await {
            assert!(has_met_mishap(), "{error}");
        }
    } else {
        // Or else dropping the store would close it.
        world(|world| world.platter.is_cut_off = true);
    }
}

async fn finish_work(has_operator: bool) {
    let store = open(Scrutiny::Format).expect("the store does not open");
    let worker = start(config_for(has_operator), store.clone()).await;
    let operator = Operator { worker, store: store.clone() };
    if has_operator {
        operator.resume_all().await;
    }
    let is_done = async || {
        let had_no_input = world(|world| world.queues.have_no_input());
        let stats = store.stats().await.unwrap();
        let has_runs = stats.runs.iter().any(|runs| runs.count > 0 && !runs.status.has_ended());
        had_no_input
            && !has_runs
            && stats.outbox_pending + stats.outbox_failed == 0
            && world(|world| world.queues.have_no_input())
    };
    let done = async {
        // Twice running, since work can pass between the broker and the store during one look.
        while !(is_done().await && is_done().await) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, done).await.expect("G1: the work does not finish");
    world(|world| world.platter.is_cut_off = true);
}

pub async fn read_runs() -> Vec<Run> {
    let store = open(Scrutiny::Pages).expect("the store is damaged");
    assert_eq!(store::check(&*store).await.faults, [""; 0]);
    let heads = store.find_runs(RunQuery { limit: 1000, ..RunQuery::default() }).await.unwrap();
    let mut runs = Vec::new();
    for id in heads.runs.iter().rev().map(|head| head.id) {
        let journal = store.journal(id, 0).await.unwrap();
        runs.push(Run { state: State::fold(id, &journal), journal });
    }
    runs
}
