//! `currier serve`: the daemon's start and its stop.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::signals::{on_hangup, on_signal};
use super::{Failure, Result, cannot_open, invalid, load};
use crate::api;
use crate::harness;
use crate::sandbox::{Kernel, Part};
use crate::store::{OpenError, Postgres, Redb, Store};
use crate::system::in_flight;
use crate::telemetry::{logs, metrics, systemd};
use crate::worker::{RequestError, Worker};

/// A command such as `runs list` may have the store open for a moment.
const STORE_PATIENCE: Duration = Duration::from_secs(5);

pub async fn main(path: &Path) -> Result {
    let (mut config, findings) = load(path)?;
    if !findings.absent.is_empty() {
        return Err(invalid(&findings.absent));
    }
    let settings = config.settings.clone();
    logs::install(settings.log);
    for warning in &findings.warnings {
        tracing::warn!(%warning, "definitions");
    }
    super::open_files::make_room(&config);
    metrics::install()?;
    report_sandbox();
    let limits = &settings.limits;
    in_flight::set_limit(limits.in_flight_bytes, limits.files_in_flight_bytes, &settings.runs_dir);
    give_back_memory_when_idle();
    let stop = on_signal()?;
    let hangups = on_hangup()?;

    let store: Arc<dyn Store> = match settings.postgres.clone() {
        Some(postgres) => Arc::new(Postgres::new(postgres, true)),
        None => Arc::new(systemd::extending_timeout(open_store(&settings.store_path)).await?),
    };
    harness::move_old_folders(&settings).map_err(|error| {
        Failure::Other(format!("cannot move `runs` from `work_dir` to `runs_dir`: {error}"))
    })?;
    let api_listener = listen(settings.api.listen).await?;
    // Callbacks name the port, which may have been left to the kernel.
    config.settings.api.listen = api_listener.local_addr()?;
    let metrics_listener = match settings.metrics_listen {
        Some(address) => Some(listen(address).await?),
        None => None,
    };
    let worker = Worker::new(config, store);
    let mut starting =
        std::pin::pin!(async { worker.start().await.map(|()| worker.upkeep.start_retention()) });
    // While the database is away, the daemon listens all the same, and says that it is not ready.
    let started = tokio::select! {
        started = &mut starting => Some(started?),
        () = worker.health.until_store_outage() => None,
    };
    if let Some(listener) = metrics_listener {
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        api::serve(listener, api::monitoring_only(worker.clone()));
    }
    tracing::info!(address = %api_listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    api::serve(api_listener, api::full(worker.clone()));
    systemd::ready();

    let lifetime = async {
        let serving = async {
            if started.is_none() {
                starting.await.unwrap_or_else(|error| worker.lifecycle.fail(&error));
            }
            tokio::select! {
                () = worker.until_draining() => {}
                () = reload_on(&hangups, &worker) => {}
            }
        };
        stop.run_until_cancelled(serving).await;
        systemd::stopping();
        tracing::info!("draining");
        systemd::extending_timeout(worker.drain()).await;
    };
    let watchdog = async {
        systemd::feed_watchdog(|| worker.health.is_alive()).await;
        std::future::pending().await
    };
    tokio::select! {
        () = lifetime => {}
        () = watchdog => {}
    }
    worker.close().await?;
    tracing::info!("stopped");
    Ok(())
}

/// Without its own thread, the allocator returns memory to the system only as it allocates more.
fn give_back_memory_when_idle() {
    if let Err(error) = tikv_jemalloc_ctl::background_thread::write(true) {
        tracing::warn!(%error, "an idle daemon will keep the memory that it has freed");
    }
}

fn report_sandbox() {
    let kernel = Kernel::here();
    for part in Part::ALL {
        metrics::SANDBOX_UNENFORCED.set([part.as_str()], (!kernel.enforces(part)).into());
    }
    for part in kernel.unenforced() {
        tracing::warn!(
            part = part.as_str(),
            effect = part.lack(),
            "a part of the sandbox is not enforced"
        );
    }
}

async fn reload_on(hangups: &Notify, worker: &Arc<Worker>) {
    loop {
        hangups.notified().await;
        // The reload logs its own outcome.
        if let Err(RequestError::Store(error)) = worker.reload("SIGHUP").await {
            worker.lifecycle.fail(&error);
        }
    }
}

async fn open_store(path: &Path) -> Result<Redb> {
    let start = Instant::now();
    loop {
        match Redb::open(path).await {
            Err(OpenError::InUse) if start.elapsed() < STORE_PATIENCE => {
                tokio::time::sleep(Duration::from_millis(50)).await
            }
            opened => return opened.map_err(|error| cannot_open(path, &error)),
        }
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Failure::Other(format!("cannot listen on {address}: {error}")))
}
