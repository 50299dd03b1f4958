//! What a tool's templates can read of their run. No model has a say in it.

use serde_json::{Value, json};

use super::state::State;
use crate::config::Tool;
use crate::data::json::Object;

/// The value of `run`, with only what the tool names. `None` for a tool that does not read it.
pub(super) fn of(tool: &Tool, state: &State) -> Option<Value> {
    let reads = tool.reads_run.as_ref()?;
    let is_read = |name: &str| reads.includes(&["payload", name]);
    let mut payload = state.item.payload.fields_among(is_read);
    payload.retain(|name, _| is_read(name));
    let mut run = Object::new();
    run.insert("payload".into(), payload.into());
    for (name, value) in [("id", json!(state.id)), ("item_id", json!(state.item.id))] {
        run.extend(reads.includes(&[name]).then(|| (name.to_owned(), value)));
    }
    Some(run.into())
}

/// A call with nothing in a value's place would touch another account, or all of them.
pub(super) fn check(name: &str, tool: &Tool, state: &State) -> Result<(), String> {
    let Some((reads, run)) = tool.reads_run.as_ref().zip(of(tool, state)) else { return Ok(()) };
    let is_lacking = |path: &&String| {
        let value = path.split('.').fold(&run, |value, key| &value[key]);
        value.is_null() || value == ""
    };
    match reads.needed.iter().find(is_lacking) {
        Some(path) => {
            Err(format!("the tool {name} needs `run.{path}`; put it in the item's payload"))
        }
        None => Ok(()),
    }
}
