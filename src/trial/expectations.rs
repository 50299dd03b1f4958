//! Why a case fails, with the values that show it.

use serde_json::{Value, json};

use super::account::{Account, wanted};
use crate::config::Condition;
use crate::config::cases::CASE_VARIABLES;
use crate::data::json::Object;
use crate::data::text;
use crate::run::Status;
use crate::worker::Halt;

const SHOWN_BYTES: usize = 2000;

pub fn failures(expect: &[Condition], account: &Account, halt: Option<&Halt>) -> Vec<String> {
    let names = |variable: &str| expect.iter().any(|it| it.names(false).contains(variable));
    let mut account = account.clone();
    match halt {
        Some(Halt::Parked(_)) if names("status") => account.status = Status::Parked.as_str(),
        Some(halt) => return vec![stopped(halt)],
        // Much that a case forbids is also absent from a run that died.
        None if !account.is_completed() && !names("status") && !names("reason") => {
            return vec![match account.failure() {
                Some(failure) => format!("the run died of {failure}"),
                None => "the queue's `when` rejects the message".into(),
            }];
        }
        None => {}
    }
    let unmade = account.route_faults.iter();
    let unmade = unmade.map(|(route, cause)| format!("the route {route} cannot be sent: {cause}"));
    expect.iter().filter_map(|condition| unmet(condition, &account)).chain(unmade).collect()
}

fn stopped(halt: &Halt) -> String {
    let wanted = wanted(halt);
    match halt {
        Halt::Call(_) => format!("no stub answers {wanted}; give one under `tools`"),
        Halt::Goal(_) => "no stub answers the goal's command; give its verdict under `goal`".into(),
        Halt::Launch(_) => format!("no stub answers {wanted}; give one under `harness`"),
        Halt::Parked(_) => format!(
            "the run waits for {wanted}; give a verdict under `approvals`, or expect status == \"parked\""
        ),
        Halt::Unrecorded(_) => unrecorded(&wanted),
        Halt::Policy | Halt::Unavailable(_) | Halt::Spent => wanted,
    }
}

pub(super) fn unrecorded(difference: &str) -> String {
    format!("the recording lacks this request, so run `currier test --record`: {difference}")
}

fn variables(condition: &Condition, account: &Account) -> Object {
    let values: [Value; CASE_VARIABLES.len()] = [
        account.answer(),
        account.text.trim().into(),
        account.status.into(),
        json!(account.reason),
        json!(account.detail),
        json!(account.tools_used),
        json!(account.calls),
        json!(account.routes),
        json!(account.usage),
    ];
    let mut variables =
        Object::from_iter(CASE_VARIABLES.map(str::to_owned).into_iter().zip(values));
    if let Some(block) = account.json().filter(|_| condition.expects_json(&variables)) {
        variables.insert("answer".into(), block);
    }
    variables
}

fn unmet(condition: &Condition, account: &Account) -> Option<String> {
    let variables = variables(condition, account);
    let source = condition.source().trim();
    let is_misspelt = |path: &String| {
        path.strip_prefix("usage.").is_some_and(|field| variables["usage"].get(field).is_none())
    };
    if let Some(path) = condition.names(true).into_iter().find(is_misspelt) {
        return Some(format!("{path} is not there, and usage is {}", variables["usage"]));
    }
    let mut lines = vec![match condition.truth(&variables) {
        Ok(true) => return None,
        Ok(false) => format!("expected {source}"),
        Err(cause) => format!("cannot evaluate {source}: {cause}"),
    }];
    for path in condition.names(true) {
        let root = path.split('.').next().unwrap_or_default();
        let Some(whole) = variables.get(root) else { continue };
        let shown = |value: &Value| text::line(&value.to_string(), SHOWN_BYTES);
        lines.push(match path.split('.').skip(1).try_fold(whole, |value, key| value.get(key)) {
            Some(value) => format!("  {path} is {}", shown(value)),
            None => format!("  {path} is not there, and {root} is {}", shown(whole)),
        });
    }
    lines.extend(account.failure().map(|failure| format!("  the run died of {failure}")));
    Some(lines.join("\n"))
}
