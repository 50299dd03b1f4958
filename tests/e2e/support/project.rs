//! A project folder with its own fakes and its own queues.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Daemon, Fake, Model, Proxy, Queue, Rabbit, Topic, within_deadline};

pub const BINARY: &str = env!("CARGO_BIN_EXE_currier");

/// Stands in for the system's root certificates, which each of the daemon's HTTP clients would
/// otherwise parse, unoptimised. Its key was never kept.
const ONE_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/unused-ca.pem");

const SKILL: &str = r#"name: crm
tools:
  - name: lookup
    description: Find an order.
    effect: read_only
    http: {method: POST, url: "$TOOLS/lookup"}
  - name: tag
    description: Label an order.
    effect: idempotent
    http: {method: POST, url: "$TOOLS/tag"}
  - name: refund
    description: Refund an order.
    effect: once
    http: {method: POST, url: "$TOOLS/refund"}
"#;

/// A QueueItem with its hide inline.
pub fn item(id: &str, text: &str) -> Value {
    json!({"id": id, "hide": {"text": text}})
}

/// Starts with one agent, `triage`, that reads the queue `tickets` and writes to `replies`. Its
/// skill `crm` has a tool of each effect: `lookup` (read_only), `tag` (idempotent), `refund` (once).
pub struct Project {
    pub model: Model,
    pub tools: Fake,
    /// The binary's `PATH`, if it is to have one.
    pub search_path: Option<std::ffi::OsString>,
    /// Starts every queue name, since all tests share one broker.
    prefix: String,
    folder: TempDir,
    rabbit: Option<Rabbit>,
}

impl Project {
    pub async fn embedded() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let project = Self {
            model: Model::start().await,
            tools: Fake::start().await,
            search_path: None,
            prefix: format!("p{}", COUNT.fetch_add(1, Ordering::Relaxed)),
            folder: TempDir::with_prefix("currier-test.").unwrap(),
            rabbit: None,
        };
        let settings = json!({
            "api": {"listen": "127.0.0.1:0"},
            "log": {"format": "json"},
            "providers": {"default": {"kind": "openai", "base_url": "$MODEL", "model": "fake"}},
        });
        project.write("currier.yaml", &settings.to_string());
        project.write("crm.skill.yaml", SKILL);
        project.agent("triage", "skills: [crm]", "You sort tickets.");
        project.curing("triage", "tickets", "replies", "");
        project
    }

    pub async fn on_rabbitmq() -> Self {
        Self::on_broker(Rabbit::url()).await
    }

    pub async fn on_broker(url: &str) -> Self {
        let rabbit = Rabbit::connect_to(url).await;
        let mut project = Self::embedded().await;
        project.rabbit = Some(rabbit);
        project.set("broker.url", url);
        project
    }

    /// Routes the daemon's broker connections, but not the test's, through a proxy.
    pub async fn proxy_broker(&self) -> Proxy {
        let proxy = Proxy::to(Rabbit::url()).await;
        self.set("broker.url", proxy.url.as_str());
        proxy
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a file. `$MODEL` and `$TOOLS` become the fakes' URLs, and `$PROJECT-name` a queue name.
    pub fn write(&self, name: &str, text: &str) {
        let text = text
            .replace("$MODEL", &self.model.url())
            .replace("$TOOLS", &self.tools.url)
            .replace("$PROJECT", &self.prefix);
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Changes one setting, named by a dotted path.
    pub fn set(&self, path: &str, value: impl Into<Value>) {
        let mut settings: Value = serde_json::from_str(&self.read("currier.yaml")).unwrap();
        *path.split('.').fold(&mut settings, |at, key| &mut at[key]) = value.into();
        self.write("currier.yaml", &settings.to_string());
    }

    /// Defines or replaces an agent. `keys` are more lines of front matter.
    pub fn agent(&self, name: &str, keys: &str, body: &str) {
        let text = format!("---\nname: {name}\n{keys}\n---\n{body}\n");
        self.write(&format!("{name}.agent.md"), &text);
    }

    /// Defines or replaces the curing that runs `agent`. `keys` are more lines of YAML.
    pub fn curing(&self, agent: &str, from: &str, to: &str, keys: &str) {
        let text = format!(
            "name: {agent}\nagent: {agent}\nqueue: $PROJECT-{from}\n\
             output: {{queue: $PROJECT-{to}}}\nretry_delay: 10ms\n{keys}\n"
        );
        self.write(&format!("{agent}.curing.yaml"), &text);
    }

    /// Leaves `triage` with one tool. `keys` are lines of YAML.
    pub fn only_tool(&self, name: &str, keys: &str) {
        let keys = keys.replace('\n', "\n    ");
        let text =
            format!("name: crm\ntools:\n  - name: {name}\n    description: A tool.\n    {keys}\n");
        self.write("crm.skill.yaml", &text);
    }

    pub fn queue_name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    pub fn queue(&self, name: &str) -> Queue {
        let rabbit = self.rabbit.as_ref().expect("the project has no broker");
        rabbit.queue(&self.queue_name(name))
    }

    pub fn exchange(&self, name: &str) -> Topic {
        self.rabbit.as_ref().expect("the project has no broker").exchange(self.queue_name(name))
    }

    pub fn tickets(&self) -> Queue {
        self.queue("tickets")
    }

    pub fn replies(&self) -> Queue {
        self.queue("replies")
    }

    pub fn dead_letters(&self) -> Queue {
        self.queue("tickets-dlq")
    }

    /// The binary, in the project's folder, with none of the caller's environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(&self.folder);
        command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
        command.env("SSL_CERT_FILE", ONE_ROOT);
        command.envs(self.search_path.iter().map(|path| ("PATH", path)));
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments), b"").await
    }

    /// Starts the daemon and waits until it listens.
    pub async fn start(&self) -> Daemon {
        Daemon::start(&mut self.command(&["serve"])).await
    }

    /// Starts the daemon and waits until it is ready.
    pub async fn serve(&self) -> Daemon {
        self.serve_with(&[]).await
    }

    pub async fn serve_with(&self, environment: &[(&str, &str)]) -> Daemon {
        let mut command = self.command(&["serve"]);
        let daemon = Daemon::start(command.envs(environment.iter().copied())).await;
        daemon.api.wait_for_readyz(200).await;
        daemon
    }

    /// Records the port that the daemon picked, so that the command line finds it.
    pub fn point_cli_at(&self, daemon: &Daemon) {
        self.set("api.listen", daemon.api.address.as_str());
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Expects exit code 0 and returns standard output, without its last line break.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }

    /// Expects this exit code and returns standard error.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.success().lines().map(parse).collect()
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub async fn finish(command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let what = format!("{:?}", command.as_std());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {what}: {error}"));
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = within_deadline(&what, child.wait_with_output()).await;
    let output = output.unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
