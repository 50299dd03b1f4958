//! When the allocator returns freed memory to the system.

use std::ffi::c_long;
use std::time::Duration;

use tokio::sync::Notify;

/// mimalloc waits four times this. With its default of 1,000, a busy daemon keeps about as much
/// freed memory as it has in use. With 0, it spends a tenth more time, on page faults.
const PURGE_DELAY_MS: c_long = 25;

const GIVE_BACK_AFTER: Duration = Duration::from_secs(2);

static FREED: Notify = Notify::const_new();

pub fn shorten_purge_delay() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
}

/// Lets other threads use what this one has freed.
pub fn share_what_is_freed() {
    mimalloc::collect(false);
}

/// For work that has freed a great deal.
pub fn give_back_soon() {
    FREED.notify_one();
}

/// The allocator returns memory to the system only as it allocates more, and so never when idle.
pub async fn give_back_what_is_freed() {
    loop {
        FREED.notified().await;
        tokio::time::sleep(GIVE_BACK_AFTER).await;
        mimalloc::collect(true);
    }
}
