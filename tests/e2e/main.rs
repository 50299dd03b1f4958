//! End-to-end tests of the real binary, on real redb and a real RabbitMQ node. Only the model and
//! the tools' servers are fakes. They are one program so that they share one node and one link step.

mod support;

mod api;
mod cli;
mod config;
mod crash;
mod dead_letters;
mod demo;
mod hides;
mod intake;
mod producer;
mod reconnect;
mod redrive;
mod retries;
mod runs;
mod shutdown;
mod systemd;
mod telemetry;
mod tool_effects;
mod tool_requests;
