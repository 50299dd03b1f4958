//! `test`, `compare` and `runs export`.

mod cases;
mod comparing;
mod examples;
mod export;
mod files;
mod no_effects;
mod recording;
mod rerunning;
mod waits;

use serde_json::{Value, json};

use crate::support::*;

const ROUTES: &str = r#"name: triage
agent: triage
queue: $PROJECT-tickets
output:
  - {name: finance, when: answer.team == "finance", queue: $PROJECT-finance}
  - {name: all, queue: $PROJECT-replies}
"#;

/// The input is a list of steps, one for each round: `[tool, arguments]`, or an answer. After the
/// last, the model answers with all that the tools returned.
fn obey(chat: &Chat) -> Reply {
    let steps: Vec<Value> = serde_json::from_str(chat.input()).unwrap_or_default();
    match steps.get(chat.round()) {
        Some(Value::Array(order)) => call(text(&order[0]), order[1].clone()),
        Some(Value::String(said)) => answer(said),
        Some(said) => answer(&said.to_string()),
        None => answer(&format!("Got: {}", chat.said_by("tool").join("|"))),
    }
}

fn system(chat: &Chat) -> &str {
    chat.said_by("system")[0]
}

impl Project {
    async fn obedient() -> Self {
        let project = Self::embedded().await;
        project.model.reply_with(obey);
        project
    }

    /// Writes `triage.test.yaml`, for the queue `tickets`.
    fn cases(&self, cases: Value) {
        let file = json!({"queue": self.queue_name("tickets"), "cases": cases});
        self.write("triage.test.yaml", &file.to_string());
    }

    /// For each case, its failures in one text.
    async fn failures(&self, options: &[&str]) -> Vec<String> {
        let tested = self.cli(&[&["test", "--json"], options].concat()).await;
        let failures = |case: Value| {
            Vec::from_iter(case["failures"].as_array().unwrap().iter().map(text)).join("\n")
        };
        let failures: Vec<_> = lines_of(&tested).into_iter().map(failures).collect();
        let has_failed = failures.iter().any(|failure| !failure.is_empty());
        assert_eq!(tested.code, Some(has_failed.into()), "{tested:?}");
        failures
    }

    async fn serve_for_cli(&self) -> Daemon {
        let daemon = self.serve().await;
        self.point_cli_at(&daemon);
        daemon
    }

    /// The rows by item id, and the command's result.
    async fn compare(&self, options: &[&str]) -> (Value, Finished) {
        let compared = self.cli(&[&["compare", "--json"], options].concat()).await;
        let rows =
            lines_of(&compared).into_iter().map(|row| (text(&row["item_id"]).to_owned(), row));
        (rows.collect(), compared)
    }
}

fn lines_of(finished: &Finished) -> Vec<Value> {
    finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The input that has `obey` take these steps.
fn steps(steps: Value) -> String {
    steps.to_string()
}
