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

pub struct Project {
    folder: tempfile::TempDir,
    pub api: SocketAddr,
    environment: Vec<(&'static str, String)>,
}

impl Project {
    pub fn unpack(services: SocketAddr, model: &str, broker: Option<&str>) -> Result<Self> {
        let (folder, api) =
            (tempfile::tempdir()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?);
        let mut added = format!(
            "api: {{listen: \"{api}\"}}\nstore: {{path: state/currier.redb}}\nlog: {{level: warn}}\n"
        );
        if broker.is_some() {
            added += "broker: {url: \"{{env:AMQP_URL}}\"}\n";
        }
        for (name, text) in FILES {
            std::fs::write(
                folder.path().join(name),
                if name == "currier.yaml" {
                    text.replace("kind: openai", GIVES_UP) + &added
                } else {
                    text.to_owned()
                },
            )?;
        }
        let environment = vec![
            ("MODEL_URL", format!("http://{services}/v1")),
            ("MODEL", model.to_owned()),
            ("SHOP_URL", format!("http://{services}")),
            ("AMQP_URL", broker.unwrap_or_default().to_owned()),
            ("NO_PROXY", services.ip().to_string()),
        ];
        Ok(Self { folder, api, environment })
    }

    pub fn start_daemon(&self) -> Result<Child> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("serve")
            .arg("--config")
            .arg(self.folder.path().join("currier.yaml"))
            .envs(self.environment.clone());
        Ok(command.stdin(Stdio::null()).kill_on_drop(true).spawn()?)
    }
}
