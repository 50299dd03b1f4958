//! Accepting connections. They are capped, since model and tool calls need descriptors too.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::peer::{Lookups, Peer};

/// The time for a request's headers, from the connection's start or the end of the last answer.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// A client may be silent for this long before it must make room for another.
const GRACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);

/// Returns at once, and serves until the process ends.
pub fn serve(listener: TcpListener, routes: Router) {
    let lookups = Lookups::start();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let place = free_place().await;
                    tokio::spawn(serve_connection(stream, routes.clone(), lookups.clone(), place));
                }
                // The client has gone already, or no descriptor is free.
                Err(_) => sleep(RETRY).await,
            }
        }
    });
}

/// A quarter of the process's descriptors, for all its listeners together.
static PLACES: LazyLock<Arc<Semaphore>> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Arc::new(Semaphore::new((descriptors / 4).clamp(1, 4096) as usize))
});

/// Tells the connections that someone waits for a place.
static CROWDED: Notify = Notify::const_new();

/// Returns when a connection whose client is silent should be closed, to make room for another.
pub async fn until_room_is_needed() {
    sleep(GRACE).await;
    CROWDED.notified().await;
}

async fn free_place() -> OwnedSemaphorePermit {
    loop {
        if let Ok(Ok(place)) = timeout(RETRY, PLACES.clone().acquire_owned()).await {
            return place;
        }
        CROWDED.notify_waiters();
    }
}

async fn serve_connection(
    stream: TcpStream,
    routes: Router,
    lookups: Lookups,
    _place: OwnedSemaphorePermit,
) {
    stream.set_nodelay(true).ok();
    let Ok(peer) = Peer::of(&stream, lookups) else { return };
    let routes = TowerToHyperService::new(routes);
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        has_asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(ConnectInfo(peer.clone()));
        routes.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        () = until_room_is_needed() => {}
    }
    // A request that is being answered still gets its answer.
    if has_asked.load(Ordering::Relaxed) {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
