//! A run's only way to models, tools and harnesses. Its outputs go through the outbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::SemaphorePermit;

use super::stage::Stage;
use crate::config::{
    Command, Converter, Effect, Hook, McpTool, Model, Plan, Runner, Secrets, Tool,
};
use crate::harness::{Enabled, Folder, Harnesses, Running};
use crate::process::Output;
use crate::provider::{Providers, Slot};
use crate::run::{Launch, Outcome, Refusals, Request, RunId, RunnerFailure};
use crate::system::crash_point;
use crate::system::in_flight::Share;
use crate::tool::{Away, Call, ConvertError, Listed, Pass, Script, Tools, Turn, Unsent, Waiter};
use crate::workspace::Checkout;

pub struct Effects {
    providers: Arc<Providers>,
    reach: Reach,
}

/// What there is beside the models.
pub enum Reach {
    Outside {
        tools: Arc<Tools>,
        harnesses: Arc<Harnesses>,
    },
    /// A trial has no tools or harnesses to call.
    Staged(Arc<Stage>),
}

const STOOD_IN: &str = "`stand_in` takes every step of a trial that would reach outside";

impl Effects {
    pub fn new(providers: Arc<Providers>, reach: Reach) -> Self {
        Self { providers, reach }
    }

    pub fn stage(&self) -> Option<&Stage> {
        match &self.reach {
            Reach::Outside { .. } => None,
            Reach::Staged(stage) => Some(stage),
        }
    }

    fn tools(&self) -> &Tools {
        let Reach::Outside { tools, .. } = &self.reach else { unreachable!("{STOOD_IN}") };
        tools
    }

    fn harnesses(&self) -> &Harnesses {
        let Reach::Outside { harnesses, .. } = &self.reach else { unreachable!("{STOOD_IN}") };
        harnesses
    }

    /// The right to make one model call.
    pub async fn reserve_model(
        &self,
        request: &Request,
        refusals: &Refusals,
    ) -> Result<Slot, String> {
        match self.stage() {
            Some(stage) => stage.reserve_model(request, refusals).await,
            None => self.providers.reserve(request, refusals).await,
        }
    }

    /// Why the model cannot be called at once.
    pub fn model_trouble(&self, model: &Model) -> String {
        self.providers.trouble(model)
    }

    pub fn provider_identity(&self, model: &Model) -> String {
        self.providers.identity(&model.provider)
    }

    pub fn is_window_due(&self, model: &Model) -> bool {
        self.providers.is_window_due(model)
    }

    pub async fn ask_for_window(&self, model: &Model) {
        self.providers.ask_for_window(model).await;
    }

    pub fn known_window(&self, model: &Model) -> Option<u32> {
        self.providers.window(model)
    }

    /// What an MCP server has said of the tools that the plan's entry of this name asks for.
    pub fn known_tools(&self, name: &str, tool: &McpTool) -> Option<Listed> {
        self.tools().known(name, tool)
    }

    pub async fn list_tools(
        &self,
        name: &str,
        tool: &McpTool,
        pass: Pass,
    ) -> Result<Listed, Unsent> {
        self.tools().list(name, tool, Some(pass)).await
    }

    pub fn listing_waiter(&self, tool: &McpTool) -> Waiter {
        self.tools().listing_waiter(tool)
    }

    /// `None` for a tool that has no host or server.
    pub fn tool_waiter(&self, tool: &Tool) -> Option<Waiter> {
        self.tools().waiter(tool)
    }

    /// `None` for a call that need not wait for its turn.
    pub fn request_turn(
        &self,
        tool: &Tool,
        effect: Effect,
        pass: &Pass,
    ) -> Option<impl Future<Output = Result<Turn, Away>>> {
        self.tools().request_turn(tool, effect, pass)
    }

    pub async fn call_tool(
        &self,
        call: Call<'_>,
        pass: Option<&Pass>,
        turn: Option<Turn>,
    ) -> (Result<Outcome, Away>, Share) {
        let name = call.name;
        let dispatched = self.tools().call(call, pass, turn);
        crash_point::around(|| format!("tool:{name}"), dispatched).await
    }

    pub async fn write_output_file(&self, path: &Path, bytes: Vec<u8>) -> std::io::Result<()> {
        self.tools().write_file(path, bytes).await
    }

    pub async fn converter_slot(&self) -> Option<SemaphorePermit<'_>> {
        match self.stage() {
            Some(stage) => stage.lookout.converter_slot().await,
            None => self.tools().converter_slot().await,
        }
    }

    pub async fn convert(
        &self,
        converter: &Converter,
        file: &[u8],
    ) -> Result<Output, ConvertError> {
        match self.stage() {
            Some(stage) => stage.lookout.convert(converter, file).await,
            None => self.tools().convert(converter, file).await,
        }
    }

    pub async fn run_hook(
        &self,
        hook: Hook,
        command: &Command,
        run: RunId,
        input: &[u8],
    ) -> Result<(), String> {
        self.tools().run_hook(hook, command, run, input).await
    }

    /// These three give the command's exit code, and what it printed.
    pub async fn ask_policy(
        &self,
        command: &Command,
        run: RunId,
        input: &[u8],
    ) -> Result<(i32, String), String> {
        self.tools().ask_hook(Hook::BeforeTools, command, run, input).await
    }

    pub async fn check_goal(&self, script: Script<'_>) -> Result<(i32, String), String> {
        crash_point::around(|| "goal".into(), self.tools().run_confined(script)).await
    }

    pub async fn prepare(&self, script: Script<'_>) -> Result<(i32, String), String> {
        crash_point::around(|| "prepare".into(), self.tools().run_confined(script)).await
    }

    pub fn checkout<'a>(&self, plan: &'a Plan, run: RunId) -> Option<Checkout<'a>> {
        self.tools().checkout(plan, run)
    }

    /// Those that the agent's programs could write to a file.
    pub fn secrets_of(&self, plan: &Plan) -> Secrets {
        let mut secrets = Secrets::default();
        self.tools().add_secrets_to(&mut secrets, plan);
        for (_, harness) in self.harnesses().all().filter(|_| plan.agent.harness.is_some()) {
            harness.add_secrets_to(&mut secrets);
        }
        secrets
    }

    pub fn harness(&self, runner: Runner) -> Result<&Enabled, RunnerFailure> {
        self.harnesses().get(runner)
    }

    pub fn folder(&self, run: RunId) -> Folder {
        self.harnesses().folder(run)
    }

    pub async fn launch<'a>(
        &self,
        harness: &'a Enabled,
        program: PathBuf,
        launch: &'a Launch<'a>,
        folder: &'a Folder,
        conversation: &str,
    ) -> Result<Running<'a>, String> {
        let starting = harness.start(program, launch, folder, conversation);
        crash_point::around(|| "runner".into(), starting).await
    }
}
