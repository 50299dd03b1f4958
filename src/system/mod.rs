//! What the daemon takes from its machine: time, fresh ids, files and outgoing HTTP. A simulation
//! stands in for the machine here.

pub mod clock;
pub mod crash_point;
pub mod errors;
pub mod file;
pub mod http;
pub mod id;
pub mod in_flight;
pub mod lock;
pub mod retry;
#[cfg(test)]
mod seeded;
#[cfg(test)]
pub mod simulated;
pub mod spool;
pub mod steady;
pub mod user;

#[cfg(test)]
pub use self::seeded::seeded;
