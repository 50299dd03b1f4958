//! Anthropic's Messages format.

mod blocks;
mod reply;
mod request;

pub use self::{blocks::Blocks, reply::reply, request::body};
