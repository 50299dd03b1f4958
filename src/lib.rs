//! currier runs LLM agents off RabbitMQ queues, and survives being killed at any instant.
//!
//! The product is the `currier` binary. `docs/architecture.md` explains the modules.

mod access;
mod api;
mod broker;
mod cli;
mod config;
mod data;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod harness;
mod process;
mod provider;
mod route;
mod run;
mod sandbox;
#[cfg(test)]
mod simulation;
mod store;
mod system;
mod telemetry;
mod tool;
mod trial;
mod worker;
mod workspace;

/// Runs the command line of the current process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
