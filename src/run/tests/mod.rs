//! Tests of the loop, with the worker played by `player`.

mod calls;
mod context;
mod endings;
mod injection;
mod player;
mod replies;
mod turns;
