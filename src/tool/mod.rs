//! Carrying out tool calls. What an outcome means for the run is decided in `run`.

mod command;
mod form;
mod http;
mod mcp;
mod workshop;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use self::command::Script;
pub use self::workshop::Site;
use self::workshop::Workshop;
use crate::config::{Action, Effect, McpServer, McpTool, Plan, Secrets, Settings, Tool};
use crate::data::json::Object;
use crate::run::{Described, Outcome, RunId};
use crate::sandbox::Sandboxes;
use crate::system::in_flight::{self, Share};
use crate::workspace::Checkout;

pub struct Tools {
    http: http::Clients,
    mcp: mcp::Servers,
    workshop: Workshop,
    result_limit: usize,
    patch_bytes: usize,
}

pub struct Call<'a> {
    pub tool: &'a Tool,
    pub effect: Effect,
    pub arguments: &'a Object,
    /// For templates: the arguments, and `run` if the tool reads that.
    pub values: &'a Object,
    pub site: Site<'a>,
    pub idempotency_key: &'a str,
}

/// A call's turn on its MCP server, or why it got none.
pub struct Turn(Box<Result<mcp::Turn, String>>);

impl Tools {
    pub fn new(
        settings: &Settings,
        mcp_servers: &BTreeMap<String, McpServer>,
        sandboxes: Arc<Sandboxes>,
    ) -> Self {
        let workshop = Workshop::new(settings, sandboxes);
        let result_limit = settings.limits.tool_result_bytes;
        Self {
            http: http::Clients::default(),
            mcp: mcp::Servers::new(mcp_servers, workshop.clone(), result_limit),
            workshop,
            result_limit,
            patch_bytes: settings.limits.hide_bytes,
        }
    }

    pub fn replace_mcp_servers(&self, servers: &BTreeMap<String, McpServer>) {
        self.mcp.replace(servers);
    }

    /// The wait of a call that must take its turn. Waiting sends nothing, and so can be given up.
    pub fn request_turn(&self, tool: &Tool, effect: Effect) -> Option<impl Future<Output = Turn>> {
        match &tool.action {
            Action::Mcp(mcp) if effect != Effect::ReadOnly => {
                Some(self.wait_for_turn(mcp, effect, tool.timeout))
            }
            _ => None,
        }
    }

    async fn wait_for_turn(&self, tool: &McpTool, effect: Effect, timeout: Duration) -> Turn {
        Turn(Box::new(Box::pin(self.mcp.wait_for_turn(tool, effect, timeout)).await))
    }

    /// Dispatches the call exactly once. `turn` is what `request_turn` gave. The share is the
    /// result's, until that is stored.
    pub async fn call(&self, call: Call<'_>, turn: Option<Turn>) -> (Outcome, Share) {
        let mut secrets = Secrets::default();
        let mut share = Share::default();
        let outcome = match &call.tool.action {
            Action::Http(http) => {
                self.http.call(http, &call, self.result_limit, &mut secrets, &mut share).await
            }
            Action::Command(command) => {
                Box::pin(self.run_command(command, &call, &mut secrets, &mut share)).await
            }
            Action::Mcp(tool) => {
                let turn = match turn {
                    Some(turn) => turn,
                    None => self.wait_for_turn(tool, call.effect, call.tool.timeout).await,
                };
                match *turn.0 {
                    Ok(turn) => Box::pin(turn.send(tool, &call, &mut secrets)).await,
                    Err(cause) => Outcome::Failed(format!("the call was not sent: {cause}")),
                }
            }
        };
        if let Outcome::Done(text) = &outcome
            && !share.is_counted()
        {
            share = in_flight::pass(text.len()).await;
        }
        let outcome = match outcome {
            Outcome::Done(text) => Outcome::Done(secrets.scrub(text)),
            Outcome::Failed(text) => Outcome::Failed(secrets.scrub(text)),
            Outcome::Unknown(text) => Outcome::Unknown(secrets.scrub(text)),
        };
        (outcome, share)
    }

    pub async fn describe(&self, tool: &McpTool) -> Result<Described, String> {
        Box::pin(self.mcp.describe(tool)).await
    }

    /// What the servers say of each of the agent's MCP tools.
    pub async fn describe_all(&self, plan: &Plan) -> Result<BTreeMap<String, Described>, String> {
        let mut described = BTreeMap::new();
        for (name, tool) in &plan.agent.tools {
            if let Action::Mcp(tool) = &tool.action {
                described.insert(name.clone(), self.describe(tool).await?);
            }
        }
        Ok(described)
    }

    /// `None` for an agent without a `workspace`.
    pub fn checkout<'a>(&self, plan: &'a Plan, run: RunId) -> Option<Checkout<'a>> {
        Some(Checkout {
            workspace: plan.agent.workspace.as_ref()?,
            folder: self.workshop.folder(run),
            sandboxes: self.workshop.sandboxes.clone(),
            answer_file: plan
                .agent
                .harness
                .as_ref()
                .and_then(|harness| harness.answer_file.as_ref()),
            patch_bytes: self.patch_bytes,
        })
    }

    /// Adds those that the agent's programs are given.
    pub fn add_secrets_to(&self, secrets: &mut Secrets, plan: &Plan) {
        for (command, _) in plan.agent.confined_commands() {
            command::inherited(command, secrets);
            for value in command.env.values() {
                value.reveal(secrets).ok();
            }
            for argument in &command.args {
                argument.render(&Object::new(), secrets).ok();
            }
        }
    }

    /// Replaces a file under `work_dir`, all at once. Only its owner can read it.
    pub async fn write_file(&self, relative: &Path, text: String) -> std::io::Result<()> {
        let work_dir = self.workshop.work_dir.clone();
        let relative = relative.to_owned();
        let write =
            move || crate::system::file::replace_beneath(&work_dir, &relative, text.as_bytes());
        tokio::task::spawn_blocking(write).await?
    }
}

/// The result of a call that succeeded. A stray byte becomes U+FFFD, and binary data is described.
fn result_text(bytes: &[u8], encoding: &'static encoding_rs::Encoding) -> String {
    match encoding.decode(bytes) {
        (text, _, is_malformed) if !is_malformed || !text.contains('\0') => text.into_owned(),
        _ => format!(
            "(The tool returned {} bytes that are not {} text.)",
            bytes.len(),
            encoding.name()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_hides_no_result() {
        let read = |bytes| result_text(bytes, encoding_rs::UTF_8);
        assert_eq!(read(b"Paid Ren\xe9, receipt 4411"), "Paid Ren\u{fffd}, receipt 4411");
        assert!(read(b"\x89PNG\r\n\x1a\n\0\0\0\r").contains("12 bytes that are not UTF-8 text"));
    }
}
