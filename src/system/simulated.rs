//! Where a simulation takes the machine's place, on its own thread.

use std::cell::Cell;

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::clock::Millis;
use super::http::SendError;
use super::steady::Jumps;

#[derive(Clone, Copy)]
pub struct Machine {
    pub now: fn() -> Millis,
    pub jumps: fn() -> Jumps,
    pub fresh_id: fn() -> Uuid,
    pub serve: fn(reqwest::Request) -> BoxFuture<'static, Result<reqwest::Response, SendError>>,
}

thread_local! {
    /// `None` outside a simulation.
    pub static MACHINE: Cell<Option<Machine>> = const { Cell::new(None) };
}
