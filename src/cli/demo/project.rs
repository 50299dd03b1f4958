//! The example in `config/`, unpacked into a temporary folder, and the daemon that runs it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::cli::Result;

macro_rules! example {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../config/", $name)))),*]
    };
}

const FILES: [(&str, &str); 6] = example![
    "currier.yaml",
    "resolve.agent.md",
    "resolve.curing.yaml",
    "reply.agent.md",
    "reply.curing.yaml",
    "shop.skill.yaml"
];

/// With a wrong `--model-url`, the demo should say so and not wait for the server.
const GIVES_UP: &str = "kind: openai\n    retry: standard";

/// Those that the example's curings read and write, and their dead-letter queues.
const QUEUES: [&str; 5] = ["tickets", "tickets-dlq", "replies", "replies-dlq", "outgoing"];

pub struct Project {
    folder: tempfile::TempDir,
    pub api: SocketAddr,
    /// Starts every queue's name. On a broker, the plain names may be a real project's.
    pub prefix: String,
    environment: Vec<(&'static str, String)>,
    daemon: Option<Child>,
}

impl Project {
    pub fn unpack(services: SocketAddr, model: &str, broker: Option<&str>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let api = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut added = format!(
            "api: {{listen: \"{api}\"}}\nstore: {{path: state/currier.redb}}\nlog: {{level: warn}}\n"
        );
        let mut prefix = String::new();
        if broker.is_some() {
            added += "broker: {url: \"{{env:AMQP_URL}}\"}\n";
            prefix = format!("currier-demo-{:016x}-", crate::system::id::fresh().as_u64_pair().1);
        }
        for (name, text) in FILES {
            let text = match name {
                "currier.yaml" => {
                    let text = text.replace("kind: openai", GIVES_UP);
                    text.replace("  tickets:", &format!("  {prefix}tickets:")) + &added
                }
                _ => text.replace("queue: ", &format!("queue: {prefix}")),
            };
            std::fs::write(folder.path().join(name), text)?;
        }
        let environment = vec![
            ("MODEL_URL", format!("http://{services}/v1")),
            ("MODEL", model.to_owned()),
            ("SHOP_URL", format!("http://{services}")),
            ("AMQP_URL", broker.unwrap_or_default().to_owned()),
            ("NO_PROXY", services.ip().to_string()),
        ];
        Ok(Self { folder, api, prefix, environment, daemon: None })
    }

    pub fn queue(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn queues(&self) -> Vec<String> {
        QUEUES.map(|name| self.queue(name)).into()
    }

    pub fn start_daemon(&mut self) -> Result {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("serve")
            .arg("--config")
            .arg(self.folder.path().join("currier.yaml"))
            .envs(self.environment.clone());
        self.daemon = Some(command.stdin(Stdio::null()).kill_on_drop(true).spawn()?);
        Ok(())
    }

    pub fn has_daemon(&mut self) -> bool {
        self.daemon.as_mut().is_some_and(|daemon| matches!(daemon.try_wait(), Ok(None)))
    }

    /// Returns once it is gone.
    pub async fn kill_daemon(&mut self) -> Result {
        if let Some(daemon) = &mut self.daemon {
            daemon.kill().await?;
        }
        Ok(())
    }
}
