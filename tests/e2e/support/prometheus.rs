//! A private Prometheus on loopback, which scrapes one daemon.

use std::path::Path;
use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Api, Daemon, Response, eventually};

pub struct Prometheus {
    api: Api,
    _child: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// Uses the `prometheus.yml` and the rules in `shipped`, at a faster pace. Returns after the first scrape.
    pub async fn watch(daemon: &Daemon, shipped: &Path) -> Self {
        super::need("prometheus");
        let folder = tempfile::tempdir().unwrap();
        let settings = std::fs::read_to_string(shipped.join("prometheus.yml")).unwrap();
        let settings = settings
            .replace("127.0.0.1:7750", &daemon.api.address)
            .replace("15s", "1s")
            .replace("alerts.yml", &json!(shipped.join("alerts.yml")).to_string());
        std::fs::write(folder.path().join("prometheus.yml"), settings).unwrap();
        let log = folder.path().join("log");
        let mut child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .args(["--web.listen-address=127.0.0.1:0", "--log.format=json"])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let api = eventually("Prometheus to listen", async || {
            let log = std::fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "Prometheus has exited:\n{log}");
            let mut lines = log.lines().flat_map(serde_json::from_str::<Value>);
            Some(Api::at(lines.find(|line| line["msg"] == "Listening on")?["address"].as_str()?))
        })
        .await;
        let ready = async || (api.get("/-/ready").await.status == 200).then_some(());
        eventually("Prometheus to be ready", ready).await;
        let prometheus = Self { api, _child: child, _folder: folder };
        prometheus.wait_for("currier_ready == 1").await;
        prometheus
    }

    /// The `data` of an answer under `/api/v1`.
    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> Value {
        let request = self.api.request(Method::GET, &format!("/api/v1/{path}")).query(query);
        let mut answer = Response::to(request).await.json();
        assert_eq!(answer["status"], "success", "{query:?}: {answer}");
        answer["data"].take()
    }

    pub async fn query(&self, query: &str) -> Vec<Value> {
        self.get("query", &[("query", query)]).await["result"].as_array().unwrap().clone()
    }

    pub async fn wait_for(&self, query: &str) -> Value {
        eventually(query, async || self.query(query).await.pop()).await
    }

    /// The alert, if it is pending or firing.
    pub async fn alert(&self, name: &str) -> Option<Value> {
        let alerts = self.get("alerts", &[]).await;
        let mut alerts = alerts["alerts"].as_array().unwrap().iter();
        alerts.find(|alert| alert["labels"]["alertname"] == name).cloned()
    }
}
