//! All that a trial can ask of tools and programs. The `Tools` inside cannot be had from it.

use std::sync::Arc;

use tokio::sync::SemaphorePermit;

use crate::config::{Action, Config, Converter, Effect, McpTool};
use crate::process::Output;
use crate::run::Outcome;
use crate::sandbox::Sandboxes;
use crate::tool::{Admission, Call, ConvertError, Listed, Script, Tools};

#[derive(Clone)]
pub struct Lookout {
    tools: Arc<Tools>,
    has_live_reads: bool,
}

impl Lookout {
    pub fn new(config: &Config, has_live_reads: bool) -> Self {
        let sandboxes = Sandboxes::new(config.protected.clone());
        let tools = Arc::new(Tools::new(&config.settings, &config.mcp_servers, sandboxes));
        Self { tools, has_live_reads }
    }

    pub(super) async fn list(&self, name: &str, tool: &McpTool) -> Result<Listed, String> {
        self.tools.list(name, tool, None).await.map_err(|unsent| unsent.to_string())
    }

    pub(super) async fn converter_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.tools.converter_slot().await
    }

    pub(super) async fn convert(
        &self,
        converter: &Converter,
        file: &[u8],
    ) -> Result<Output, ConvertError> {
        self.tools.convert(converter, file).await
    }

    /// `None` for a call that may not be sent. The error says why its host or server is away.
    pub(super) async fn read(&self, call: Call<'_>) -> Option<Result<Outcome, String>> {
        // A trial makes no checkout for a command to work in.
        let lacks_checkout =
            call.site.workspace.is_some() && matches!(call.tool.action, Action::Command(_));
        // Nor does it listen for a callback.
        let is_read = call.effect == Effect::ReadOnly && call.tool.callback.is_none();
        if !self.has_live_reads || !is_read || lacks_checkout {
            return None;
        }
        let mut pass = None;
        if let Some(mut waiter) = self.tools.waiter(call.tool) {
            while pass.is_none() {
                match waiter.admit() {
                    Admission::Go(granted) => pass = Some(granted),
                    Admission::Wait(_) if !self.tools.is_any_unavailable() => waiter.wait().await,
                    Admission::Wait(cause) | Admission::GiveUp(cause) => return Some(Err(cause)),
                }
            }
        }
        let (outcome, _) = self.tools.call(call, pass.as_ref(), None).await;
        Some(outcome.map_err(|away| away.to_string()))
    }

    /// `None` if the command may not be run.
    pub(super) async fn check_goal(
        &self,
        script: Script<'_>,
    ) -> Option<Result<(i32, String), String>> {
        if !self.has_live_reads || script.site.workspace.is_some() {
            return None;
        }
        Some(self.tools.run_confined(script).await)
    }
}
