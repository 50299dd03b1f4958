//! Sleeps, callbacks, child runs and delays. An input is the script of its run.

mod callbacks;
mod children;
mod delays;
mod example;
mod sleep;

use serde_json::{Value, json};

use crate::support::*;

const SKILL: &str = r#"name: crm
tools:
  - {name: wait, sleep: {max: 7d}}
  - {name: ask, description: Asks., callback: true, http: {method: POST, url: "$TOOLS/ask"}}
  - {name: delegate, description: Delegates., agent: helper}
  - {name: refund, description: Refunds., http: {method: POST, url: "$TOOLS/refund"}}
"#;

pub const DAY: u64 = 24 * 3600;

/// Gives `triage`, and its child `helper`, the tools above and then `more`, which is lines of YAML.
pub fn give_waits(project: &Project, more: &str) {
    project.write("crm.skill.yaml", &format!("{SKILL}{more}"));
    project.agent("helper", "skills: [crm]", "You help.");
    project.model.reply_with(play);
}

pub async fn with_waits(more: &str) -> Project {
    let project = Project::embedded().await;
    give_waits(&project, more);
    project
}

/// A list is the calls of the first reply, and the answer is all that the model is told after it.
/// Any other input is its own answer.
pub fn play(chat: &Chat) -> Reply {
    let Ok(script) = serde_json::from_str::<Vec<(String, Value)>>(chat.input()) else {
        return answer(chat.input());
    };
    if chat.round() > 0 {
        return answer(
            &[chat.said_by("tool"), chat.said_by("user")[1..].into()].concat().join(" | "),
        );
    }
    calls(&Vec::from_iter(script.iter().map(|(tool, arguments)| (&**tool, arguments.clone()))))
}

pub fn script(calls: &[Value]) -> String {
    json!(calls).to_string()
}

pub fn calling(tool: &str) -> Value {
    json!([tool, {}])
}

pub fn sleeping(seconds: impl Into<Value>) -> Value {
    json!(["wait", {"seconds": seconds.into()}])
}

pub fn delegating(input: &str) -> Value {
    json!(["delegate", {"text": input}])
}

/// The path of the callback that this request carries. A restarted daemon has another port.
pub fn callback_path(request: &Request) -> String {
    reqwest::Url::parse(request.header("currier-callback")).unwrap().path().to_owned()
}

/// Waits until a run on the children's queue has this status, and returns the newest.
async fn child_that_is(daemon: &Daemon, status: &str) -> Value {
    let query = format!("queue=agent.helper&status={status}");
    let found = async || daemon.api.runs(&query).await.into_iter().next();
    eventually(&format!("a child to be {status}"), found).await
}

async fn record(daemon: &Daemon, run: &Value) -> Value {
    daemon.api.get(&run_path(run, "")).await.expect(200).json()
}

/// `kind:name` for each of a run's waits.
fn waits(run: &Value) -> Vec<String> {
    let describe = |wait: &Value| {
        format!("{}:{}", text(&wait["kind"]), wait["name"].as_str().unwrap_or_default())
    };
    run["waits"].as_array().unwrap().iter().map(describe).collect()
}

/// How many hours from now the run's first wait ends.
fn hours_left(run: &Value) -> f64 {
    let until: jiff::Timestamp = text(&run["waits"][0]["until"]).parse().unwrap();
    (until.duration_since(jiff::Timestamp::now()).as_secs_f64() / 3600.0).round()
}
