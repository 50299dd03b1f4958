//! `sd_notify` messages. Outside systemd they go nowhere.

use std::time::Duration;

use sd_notify::NotifyState;

const EXTENSION: Duration = Duration::from_secs(30);

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("draining")]);
}

/// Keeps systemd from timing out a start or a stop while `work` goes on.
pub async fn extending_timeout<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(EXTENSION / 3, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => notify(&[NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32)]),
        }
    }
}

/// Feeds the watchdog for as long as `is_alive` keeps answering yes.
pub async fn feed_watchdog<F: Future<Output = bool>>(is_alive: impl Fn() -> F) {
    let Some(deadline) = sd_notify::watchdog_enabled() else { return };
    while is_alive().await {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(deadline / 2).await;
    }
}
