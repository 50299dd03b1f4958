//! What operators see: logs, metrics, and systemd's notifications.

pub mod logs;
pub mod metrics;
pub mod systemd;
