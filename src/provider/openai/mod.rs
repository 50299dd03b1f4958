//! OpenAI's chat completions format, as its many imitators speak it.

mod chunks;
mod reply;
mod request;

pub use self::{chunks::Chunks, reply::reply, request::body};
