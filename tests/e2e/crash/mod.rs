//! Killing the daemon. To put a feature under the sweep, add a test to `scenarios`.

mod crash_loop;
mod guarantees;
mod scenarios;
mod steps;
mod supervisor;
mod sweep;
mod under_load;
