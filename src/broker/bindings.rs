//! Binding queues to exchanges that belong to someone else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions};
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};
use tokio::sync::{Notify, watch};

use super::link::Link;
use super::topology::{DECLARING_PATIENCE, NOT_FOUND, short};
use super::{BrokerError, RabbitMq, call};
use crate::config::{Binding, BrokerSettings};
use crate::system::retry;

/// The broker deletes an exchange's bindings with it, and tells nobody.
const RENEW_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
enum Standing {
    Untried,
    Bound,
    Refused(String),
}

#[derive(Default)]
pub(super) struct Bindings {
    wanted: watch::Sender<BTreeMap<Binding, Standing>>,
    doubted: Notify,
}

impl Bindings {
    pub fn replace(&self, bindings: BTreeSet<Binding>) {
        self.wanted.send_modify(|wanted| {
            wanted.retain(|binding, _| bindings.contains(binding));
            for binding in bindings {
                wanted.entry(binding).or_insert(Standing::Untried);
            }
        });
        self.doubted.notify_one();
    }

    pub fn doubt(&self, is_doubted: impl Fn(&Binding) -> bool) {
        self.wanted.send_modify(|wanted| {
            for (_, standing) in wanted.iter_mut().filter(|(binding, _)| is_doubted(binding)) {
                *standing = Standing::Untried;
            }
        });
        self.doubted.notify_one();
    }

    pub async fn until_tried(&self) {
        let mut wanted = self.wanted.subscribe();
        let tried = wanted.wait_for(|all| all.values().all(|it| *it != Standing::Untried));
        let _ = tokio::time::timeout(DECLARING_PATIENCE, tried).await;
    }

    pub fn trouble(&self) -> Option<String> {
        self.wanted.borrow().iter().find_map(|(Binding { queue, exchange, .. }, standing)| {
            let cause = match standing {
                Standing::Bound => return None,
                Standing::Untried => " yet".into(),
                Standing::Refused(cause) => format!(": {cause}"),
            };
            Some(format!("the queue {queue} is not bound to the exchange {exchange}{cause}"))
        })
    }

    fn note(&self, binding: &Binding, now: Standing) {
        self.wanted.send_if_modified(|wanted| {
            let Some(standing) = wanted.get_mut(binding).filter(|was| **was != now) else {
                return false;
            };
            let Binding { queue, exchange, key } = binding;
            match &now {
                Standing::Refused(cause) => {
                    tracing::warn!(queue, exchange, key, cause, "cannot bind the queue");
                }
                _ => tracing::info!(queue, exchange, key, "queue bound"),
            }
            *standing = now;
            true
        });
    }
}

impl RabbitMq {
    /// Never returns. With nothing to bind, it only waits.
    pub(super) async fn keep_bound(&self) {
        let mut failures = 0;
        loop {
            let wanted = self.bindings.wanted.borrow().clone();
            let attempt = async |(binding, standing): (&Binding, &Standing)| {
                let now = match self.bind(binding, standing).await {
                    Ok(()) => Standing::Bound,
                    Err(cause) => Standing::Refused(cause),
                };
                self.bindings.note(binding, now);
            };
            join_all(wanted.iter().map(attempt)).await;
            failures = if self.bindings.trouble().is_some() { failures + 1 } else { 0 };
            let delay = if failures == 0 { RENEW_AFTER } else { retry::reconnect_delay(failures) };
            let doubted = self.bindings.doubted.notified();
            if wanted.is_empty() {
                doubted.await;
            } else {
                let _ = tokio::time::timeout(delay.min(RENEW_AFTER), doubted).await;
            }
        }
    }

    async fn bind(&self, binding: &Binding, standing: &Standing) -> Result<(), String> {
        if *standing != Standing::Bound {
            self.declare(&binding.queue).await.map_err(|error| error.to_string())?;
        }
        let bind = async |channel: Channel| {
            let queue = short(&binding.queue)?;
            let exchange = short(&binding.exchange)?;
            let key = short(&binding.key)?;
            let options = QueueBindOptions::default();
            call(channel.queue_bind(queue, exchange, key, options, FieldTable::default())).await
        };
        self.on_own_channel(bind).await.map_err(|error| cause_of(&error))
    }

    /// Asks the first broker that answers, for `doctor`.
    pub async fn find_exchange(settings: &BrokerSettings, name: &str) -> Result<String, String> {
        let link = Link::new("doctor");
        for url in &settings.urls {
            let Ok((connection, host)) = link.connect(url, settings.ca_file.as_deref()).await
            else {
                continue;
            };
            let look = async {
                let channel = call(connection.create_channel()).await?;
                let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
                // A passive declaration ignores the kind.
                let kind = ExchangeKind::Topic;
                call(channel.exchange_declare(short(name)?, kind, options, FieldTable::default()))
                    .await
            };
            let found = look.await;
            let _ = call(connection.close(200, "done".into())).await;
            return found.map(|()| format!("{host} has it")).map_err(|error| cause_of(&error));
        }
        Err("no broker can be reached".into())
    }
}

fn cause_of(error: &BrokerError) -> String {
    let cause = error.to_string();
    if error.has_code(NOT_FOUND) && cause.contains("no exchange") {
        return "there is no such exchange".into();
    }
    cause
}
