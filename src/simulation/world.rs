//! All that outlives the daemon, the clock, and which faults a seed has.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use uuid::Uuid;

use super::broker::Queues;
use super::disk::Platter;
use super::operator::Order;
use super::services::Exchange;
use crate::system::clock::{self, Millis};
use crate::system::simulated::{MACHINE, Machine};
use crate::system::steady::Jumps;

const EPOCH: Millis = 1_800_000_000_000;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    DuplicateDelivery,
    LostAcknowledgement,
    LostConfirm,
    LostPublication,
    BrokerOutage,
    /// Refused connections and throttling, which can never be an item's fault.
    ProviderOutage,
    ModelFailure,
    ToolFailure,
    BadItem,
    ClockStep,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::DuplicateDelivery,
        Self::LostAcknowledgement,
        Self::LostConfirm,
        Self::LostPublication,
        Self::BrokerOutage,
        Self::ProviderOutage,
        Self::ModelFailure,
        Self::ToolFailure,
        Self::BadItem,
        Self::ClockStep,
    ];
}

pub struct World {
    pub rng: Rng,
    pub faults: Vec<Fault>,
    pub struck: Vec<Fault>,
    pub queues: Queues,
    pub platter: Platter,
    pub exchanges: Vec<Exchange>,
    pub orders: Vec<Order>,
    pub provider_down_until: Millis,
    /// Those that this life of the daemon has seen.
    jumps: Jumps,
    clock_error_millis: i64,
    /// Each life of the daemon has a runtime, and so a clock, of its own.
    life_began: Option<Instant>,
    before_this_life: Millis,
    ids: u64,
}

impl World {
    pub fn begin(seed: u64) {
        MACHINE.set(Some(Machine {
            now: || world(|world| world.wall_clock()),
            jumps: || world(|world| world.jumps),
            fresh_id: || world(fresh_id),
            serve: |request| Box::pin(super::services::serve(request)),
        }));
        let mut rng = Rng::with_seed(seed);
        WORLD.set(Some(Self {
            platter: Platter::new(rng.fork()),
            rng,
            faults: Vec::new(),
            struck: Vec::new(),
            queues: Queues::default(),
            exchanges: Vec::new(),
            orders: Vec::new(),
            provider_down_until: 0,
            jumps: Jumps::default(),
            clock_error_millis: 0,
            life_began: None,
            before_this_life: EPOCH,
            ids: 0,
        }));
    }

    pub fn end() -> Self {
        MACHINE.set(None);
        WORLD.take().unwrap()
    }

    /// The true time, which no step moves.
    pub fn now(&self) -> Millis {
        self.before_this_life + self.life_began.map_or(0, |start| clock::millis(start.elapsed()))
    }

    fn wall_clock(&self) -> Millis {
        self.now().saturating_add_signed(self.clock_error_millis)
    }

    pub fn step_clock(&mut self, millis: i64) {
        self.clock_error_millis += millis;
        self.jumps.count += 1;
        self.jumps.stepped_millis += millis;
    }

    pub fn start_clock(&mut self) {
        self.jumps = Jumps::default();
        self.life_began = Some(Instant::now());
    }

    pub fn stop_clock(&mut self) {
        self.before_this_life = self.now() + self.rng.u64(1..500);
        self.life_began = None;
    }

    pub fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let strikes = self.faults.contains(&fault) && self.rng.u32(..one_in) == 0;
        if strikes {
            self.struck.push(fault);
        }
        strikes
    }
}

pub fn world<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| act(world.as_mut().unwrap()))
}

fn fresh_id(world: &mut World) -> Uuid {
    world.ids += 1;
    Uuid::from_u64_pair(world.now() << 16, world.ids)
}

pub async fn delay(millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(world(|world| world.rng.u64(millis)))).await;
}
