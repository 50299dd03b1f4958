//! Wall-clock time as the journal stores it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// 0 outside a fleet.
static IN_FLEET: AtomicU64 = AtomicU64::new(0);

pub fn now() -> Millis {
    #[cfg(test)]
    if let Some(machine) = super::simulated::MACHINE.get() {
        return (machine.now)();
    }
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The database's time when this daemon last renewed its lease. The hosts' own clocks may disagree.
pub fn in_fleet() -> Option<Millis> {
    Some(IN_FLEET.load(Ordering::Relaxed)).filter(|moment| *moment > 0)
}

pub fn set_in_fleet(moment: Millis) {
    IN_FLEET.store(moment, Ordering::Relaxed);
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn until(moment: Millis) -> Duration {
    Duration::from_millis(moment.saturating_sub(now()))
}

pub fn since(moment: Millis) -> Duration {
    Duration::from_millis(now().saturating_sub(moment))
}

/// Resolves at `moment`, or never.
pub async fn sleep_until(moment: Option<Millis>) {
    match moment {
        Some(moment) => tokio::time::sleep(until(moment)).await,
        None => std::future::pending().await,
    }
}

pub fn timestamp(moment: Millis) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(moment as i64).unwrap_or_default()
}
