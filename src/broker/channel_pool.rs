//! Channels that are kept between calls, each used by one caller at a time.

use std::sync::Mutex;

use lapin::Channel;
use tokio::sync::Semaphore;

use crate::system::lock::lock;

pub(super) struct ChannelPool {
    idle: Mutex<Vec<Channel>>,
    /// A caller holds a permit while it has a channel.
    pub in_use: Semaphore,
}

impl ChannelPool {
    pub fn new(size: usize) -> Self {
        Self { idle: Mutex::default(), in_use: Semaphore::new(size) }
    }

    /// Drops those that have closed meanwhile.
    pub fn take_idle(&self) -> Option<Channel> {
        std::iter::from_fn(|| lock(&self.idle).pop()).find(|channel| channel.status().connected())
    }

    pub fn give_back(&self, channel: Channel) {
        lock(&self.idle).push(channel);
    }
}
