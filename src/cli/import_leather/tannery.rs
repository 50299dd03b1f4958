//! leather's `tannery.yaml`: queues, webhooks and their routes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::project::{Project, SecretKeys, given, secret};
use crate::cli::Result;
use crate::config::TextOr;

pub struct Tannery {
    pub curing_dir: Option<String>,
    pub queues: Value,
    pub webhooks: Value,
}

#[derive(Default, Deserialize)]
struct TanneryFile {
    curing_dir: Option<String>,
    queues: Option<BTreeMap<String, Option<QueueKeys>>>,
    routes: Option<Vec<RouteKeys>>,
    webhooks: Option<Vec<WebhookKeys>>,
}

#[derive(Default, Deserialize)]
struct QueueKeys {
    concurrency: Option<u32>,
    max_depth: Option<u32>,
    poll_interval: Option<IgnoredAny>,
    max_attempts: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct RouteKeys {
    name: String,
    #[serde(default, rename = "match")]
    matches: MatchKeys,
    hide_kind: Option<String>,
    queue: Option<String>,
    queue_pattern: Option<String>,
}

#[derive(Default, Deserialize)]
struct MatchKeys {
    source: Option<String>,
    event_type: Option<String>,
}

#[derive(Deserialize)]
struct WebhookKeys {
    name: String,
    source: String,
    path: Option<String>,
    secret: Option<TextOr<SecretKeys>>,
    max_body_bytes: Option<u64>,
}

pub fn convert(project: &mut Project, written: Option<&str>) -> Result<Tannery> {
    let name = project.locate(written.unwrap_or("tannery.yaml"));
    if written.is_some() && !project.path(&name).exists() {
        project.left_out.push(format!("{name}, which does not exist"));
    }
    let file: TanneryFile = project.read(&name, &["curing_dir", "queues", "routes", "webhooks"])?;
    let routes = file.routes.unwrap_or_default();
    let webhooks = file.webhooks.unwrap_or_default();
    for route in routes.iter().filter(|route| !webhooks.iter().any(|webhook| route.serves(webhook)))
    {
        project.left_out.push(format!(
            "{name}: the route `{}`: no webhook has its source; `currier submit` its input to the queue `{}`",
            route.name,
            route.queue().unwrap_or_default(),
        ));
    }
    let curing_dir = given(&file.curing_dir).map(|folder| {
        if folder.starts_with("~/") {
            folder.to_owned()
        } else {
            Path::new(&name).with_file_name(folder).display().to_string()
        }
    });
    Ok(Tannery {
        curing_dir,
        queues: queues(project, &name, file.queues.unwrap_or_default()),
        webhooks: webhooks.iter().map(|keys| (keys.name.clone(), keys.convert(&routes))).collect(),
    })
}

fn queues(project: &mut Project, file: &str, all: BTreeMap<String, Option<QueueKeys>>) -> Value {
    if all.values().flatten().any(|keys| keys.poll_interval.is_some()) {
        project
            .left_out
            .push(format!("{file}: `poll_interval`: an item starts as soon as a slot is free"));
    }
    if all.values().flatten().any(|keys| keys.max_attempts.is_some()) {
        project
            .left_out
            .push(format!("{file}: `max_attempts`: as in leather, only the curing's counts"));
    }
    let convert = |(name, keys): (String, Option<QueueKeys>)| {
        let QueueKeys { concurrency, max_depth, .. } = keys.unwrap_or_default();
        let concurrency = concurrency.unwrap_or(1).max(1);
        let max_depth = max_depth.filter(|depth| *depth > 0);
        (
            name.trim_end_matches('/').to_owned(),
            json!({"concurrency": concurrency, "max_depth": max_depth}),
        )
    };
    all.into_iter().map(convert).collect()
}

impl RouteKeys {
    fn serves(&self, webhook: &WebhookKeys) -> bool {
        self.matches.source.as_ref() == Some(&webhook.source)
    }

    fn queue(&self) -> Option<&str> {
        given(&self.queue_pattern).or(given(&self.queue))
    }
}

impl WebhookKeys {
    fn convert(&self, routes: &[RouteKeys]) -> Value {
        let convert = |route: &RouteKeys| {
            json!({
                "name": route.name,
                "event_type": given(&route.matches.event_type),
                "queue": route.queue(),
                "hide_kind": given(&route.hide_kind),
            })
        };
        json!({
            "source": self.source,
            "path": given(&self.path),
            "secret": secret(self.secret.as_ref()).unwrap_or_default(),
            "max_body_bytes": self.max_body_bytes.filter(|bytes| *bytes > 0),
            "routes": routes.iter().filter(|route| route.serves(self)).map(convert).collect::<Value>(),
        })
    }
}
