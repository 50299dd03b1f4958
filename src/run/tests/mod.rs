//! Tests of the loop, with the worker played by `simulation`.

mod calls;
mod context;
mod endings;
mod injection;
mod replies;
mod simulation;
mod turns;
