//! Tests of the loop, with the worker played by `player`.

mod calls;
mod context;
mod endings;
mod files;
mod injection;
mod people;
mod player;
mod repeats;
mod replies;
mod timeline;
mod turns;
mod waits;
