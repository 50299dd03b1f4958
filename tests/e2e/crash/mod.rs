//! Killing the daemon. To put a feature under the sweep, add a test to `scenarios`.

mod back_ends;
mod control;
mod crash_loop;
mod fallback;
mod guarantees;
mod loop_scenarios;
mod pipelines;
mod routes;
mod runner;
mod scenarios;
mod steps;
mod stories;
mod story;
mod supervisor;
mod sweep;
mod under_load;
mod window;
