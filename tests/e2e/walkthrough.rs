//! A night on call, with nothing but the package: a tool breaks, an alert leads to the runbook, and
//! the runbook's own commands find the cause, reload and redrive.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

const SKILL: &str =
    "name: crm\ntools:\n  - {name: lookup, description: Find an order., http: {url: 'URL'}}\n";
const AGENT: &str =
    "---\nname: assistant\nskills: [crm]\nfail_on_tool_error: true\n---\nYou look orders up.\n";

struct Host {
    package: Package,
}

impl Host {
    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.package.path("/etc/currier").join(name), text).unwrap();
    }

    fn edit_settings(&self, from: &str, to: &str) {
        let settings = self.package.read("/etc/currier/currier.yaml");
        assert_contains(&settings, from);
        self.write("currier.yaml", &settings.replace(from, to));
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.package.command(&self.package.path("/"), arguments);
        command.env("CURRIER_CONFIG", self.package.path("/etc/currier/currier.yaml"));
        command
    }

    async fn run(&self, line: &str) -> Finished {
        let words: Vec<_> = line.split_whitespace().skip(1).collect();
        finish(&mut self.command(&words), b"").await
    }

    /// The text that an alert's link leads to.
    fn runbook_entry(&self, alert: &Value) -> String {
        let link = text(&alert["annotations"]["runbook_url"]).strip_prefix("file://").unwrap();
        let (page, anchor) = link.split_once('#').unwrap();
        let page = self.package.read(page);
        let is_it = |entry: &&str| entry.to_lowercase().starts_with(&format!("{anchor}\n"));
        page.split("\n### ").find(is_it).unwrap().to_owned()
    }

    /// Types the entry's first command that starts this way, with its variables filled in.
    async fn follow(&self, entry: &str, start: &str, variables: &[(&str, &str)]) -> Finished {
        let line = entry.lines().find(|line| line.starts_with(start));
        let line = line.unwrap_or_else(|| panic!("the runbook has no `{start}` in:\n{entry}"));
        let mut line = line.split('#').next().unwrap().replace('"', "");
        for (name, value) in variables {
            line = line.replace(name, value);
        }
        self.run(&line).await
    }
}

#[tokio::test]
async fn from_the_alert_to_the_redrive() {
    let host = Host { package: Package::unpack().await };
    let model = Model::start().await;
    let crm = Fake::start().await;
    model.script([call("lookup", json!({})), answer("It has shipped.")]);
    crm.reply_with(|request| match request.tool() {
        "orders" => Reply::new(200, "shipped"),
        _ => Reply::new(404, "no such page"),
    });
    let skill = |path: &str| SKILL.replace("URL", &format!("{}/{path}", crm.url));

    // Set it up, and keep it inside the scratch root.
    host.edit_settings("http://127.0.0.1:11434/v1", &model.url());
    host.edit_settings("/var/lib", host.package.path("/var/lib").to_str().unwrap());
    host.edit_settings("127.0.0.1:7750", "127.0.0.1:0");
    host.edit_settings("\napi:", "\nlog: {format: json}\napi:");
    host.write("assistant.agent.md", AGENT);
    host.write("crm.skill.yaml", &skill("orders"));
    let daemon = Daemon::start(&mut host.command(&["serve"])).await;
    host.edit_settings("127.0.0.1:0", &daemon.api.address);
    let shipped = host.package.path("/usr/share/currier/prometheus");
    let prometheus = Prometheus::watch(&daemon, &shipped).await;
    let answered = host.run("currier submit inbox --text A-0 --wait").await;
    assert_eq!(answered.success(), "It has shipped.");

    // A deploy breaks the tool.
    host.write("crm.skill.yaml", &skill("odrers"));
    host.run("currier reload").await.success();
    for order in 1..=3 {
        host.run(&format!("currier submit inbox --text A-{order} --wait")).await.failure(1);
    }

    // One alert fires at once, and another, which has yet to wait out its `for`, names the tool.
    let alert = async |name| eventually(name, async || prometheus.alert(name).await).await;
    let dead = alert("CurrierDeadLetters").await;
    assert_eq!(dead["state"], "firing");
    assert_eq!(alert("CurrierToolFailing").await["labels"]["tool"], "lookup");

    // Find the cause.
    let entry = host.runbook_entry(&dead);
    let queue = ("$QUEUE", text(&dead["labels"]["queue"]));
    let letters = host.follow(&entry, "currier dlq list", &[queue]).await.success();
    assert_eq!(letters.matches("tool_error").count(), 3, "{letters}");
    let run = letters.split_whitespace().find(|word| word.starts_with("run_")).unwrap();
    let timeline = host.follow(&entry, "currier dlq show", &[("$RUN", run)]).await.success();
    for clue in ["lookup", "404", "no such page"] {
        assert_contains(&timeline, clue);
    }

    // The first fix has a slip in it, which is refused by file and line.
    host.write("crm.skill.yaml", &skill("orders").replace("http: {", "htp: {"));
    let refusal = host.follow(&entry, "currier reload", &[]).await;
    assert_ne!(refusal.code, Some(0));
    assert_contains(&refusal.stderr, "crm.skill.yaml:3");
    alert("CurrierReloadFailed").await;
    host.write("crm.skill.yaml", &skill("orders"));
    host.follow(&entry, "currier reload", &[]).await.success();

    let variables = [queue, ("$REASON", "tool_error")];
    host.follow(&entry, "currier dlq redrive --queue", &variables).await.success();
    daemon.api.wait_for_metric("runs", &[("status", "completed")], 4).await;

    for name in ["CurrierDeadLetters", "CurrierReloadFailed"] {
        let cleared = async || prometheus.alert(name).await.is_none().then_some(());
        eventually(&format!("{name} to clear"), cleared).await;
    }
    assert_eq!(model.rounds_about("A-1"), [0, 1], "a recorded reply was asked for again");
}
