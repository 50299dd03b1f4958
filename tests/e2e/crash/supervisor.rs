//! Starts a daemon that kills itself at one crash point, and starts another when it has.

use std::os::unix::process::ExitStatusExt;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;

use super::sweep;
use crate::support::*;

pub struct Supervisor<'a> {
    pub daemon: Daemon,
    /// The second daemon is as if on another host.
    pub loses_folders: bool,
    project: &'a Project,
    database: Option<Database>,
    crash_is_due: bool,
}

impl<'a> Supervisor<'a> {
    pub async fn start(project: &'a Project, crash_at: Option<&str>) -> Self {
        Self::start_on(project, sweep::set_up_store(project).await, crash_at).await
    }

    /// For a story that fills the store first.
    pub async fn start_on(
        project: &'a Project,
        database: Option<Database>,
        crash_at: Option<&str>,
    ) -> Self {
        let mut command = project.command(&["serve"]);
        command.env("CURRIER_CRASH_TRACE", project.path("trace"));
        command.envs(crash_at.map(|point| ("CURRIER_CRASH_AT", point)));
        Self {
            daemon: Daemon::start_or_die(&mut command).await,
            loses_folders: false,
            project,
            database,
            crash_is_due: crash_at.is_some(),
        }
    }

    /// Like `eventually`, across the crash. `probe` may find the daemon gone.
    pub async fn until<T>(&mut self, what: &str, probe: impl AsyncFn(&Api) -> Option<T>) -> T {
        eventually(what, async || {
            if self.daemon.exit_status().is_some() {
                self.restart().await;
            }
            probe(&self.daemon.api).await
        })
        .await
    }

    /// Posts again until the daemon has said that it accepts.
    pub async fn post(&mut self, path: &str, body: &Value) {
        let accepted = async |api: &Api| {
            Some(Response::try_to(api.request(Method::POST, path).json(body)).await?.expect(202))
        };
        self.until("a request to be accepted", accepted).await;
    }

    /// Submits an item, and waits until the run that it starts or joins has this status.
    pub async fn run_until(&mut self, project: &Project, item: &Value, status: &str) -> Value {
        self.post(&format!("/v1/queues/{}/items", project.queue_name("tickets")), item).await;
        self.wait_for_run(text(&item["id"]), status).await
    }

    pub async fn wait_for_run(&mut self, item_id: &str, status: &str) -> Value {
        let path = format!("/v1/runs?item_id={item_id}&status={status}");
        let found = async |api: &Api| {
            let page = Response::try_to(api.request(Method::GET, &path)).await?.expect(200).json();
            page["runs"].get(0).cloned()
        };
        self.until(&format!("item {item_id} to be {status}"), found).await
    }

    /// The points that the first daemon passed. Waits for the crash, if that is still to come.
    pub async fn trace(&mut self) -> Vec<String> {
        if self.crash_is_due {
            self.restart().await;
        }
        self.project.read("trace").lines().map(String::from).collect()
    }

    async fn restart(&mut self) {
        let exit = self.daemon.wait_for_exit().await;
        let planned = self.crash_is_due && exit.signal() == Some(Signal::KILL.as_raw());
        assert!(planned, "the daemon ended by itself: {exit}");
        self.crash_is_due = false;
        if let Some(database) = &self.database {
            database.end_leases().await;
        }
        if self.loses_folders {
            std::fs::remove_dir_all(self.project.path("state/currier.runs")).ok();
        }
        self.daemon = self.project.serve().await;
    }
}
