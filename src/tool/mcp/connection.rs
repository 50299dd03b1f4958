//! One process of a server, or one session with it, and the calls that share it.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, ClientRequest, ErrorCode, PingRequest, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot, watch};

use super::fault::{Fault, Refusal};
use super::http::Client;
use super::limit::MessageLimit;
use super::quiet::Quiet;
use super::remote::{OLD_SSE, Remote};
use super::usage::Usage;
use super::{Surroundings, result};
use crate::access::Link;
use crate::config::{Command, Effect, McpServer, McpTool, McpTransport, Schema, Secrets};
use crate::data::json::Object;
use crate::data::text;
use crate::process::{self, Child};
use crate::run::{Described, Outcome, SAID};
use crate::sandbox::{Sandbox, Snapshot};
use crate::system::steady::timeout;
use crate::tool::{Away, Call, Cause, Unsent, Workshop};

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A server over HTTP cannot be stopped, so a write that timed out keeps its turn for this long.
const LATE_ANSWER: Duration = Duration::from_secs(60);

pub struct Connection {
    service: RunningService<RoleClient, ()>,
    /// `None` over HTTP.
    process: Option<Mutex<Child>>,
    /// `None` over stdio.
    link: Option<Link>,
    /// What the process's sandbox was made for, if it has one.
    confined_to: Option<Snapshot>,
    secrets: Secrets,
    limit: MessageLimit,
    usage: watch::Sender<Usage>,
    /// A call has had a 429, and none has been sent since.
    was_throttled: AtomicBool,
}

/// One call's use of a connection.
pub struct Ticket {
    connection: Arc<Connection>,
    effect: Effect,
    /// The call's number among the connection's calls, if no other was in flight when it began.
    began_alone_as: Option<u64>,
}

pub struct Request {
    tool: McpTool,
    arguments: Object,
    key: String,
    timeout: Duration,
}

impl Connection {
    pub async fn open(
        server: &McpServer,
        surroundings: &Surroundings,
        secrets: &mut Secrets,
    ) -> Result<Self, Unsent> {
        let limit = || MessageLimit::new(surroundings.result_limit);
        // The older comes first: many servers ignore a request that they do not know.
        let older = ClientLifecycleMode::Initialize;
        let newer = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        match &server.transport {
            McpTransport::Stdio(command) => {
                let workshop = &surroundings.workshop;
                match Self::spawn(command, workshop, limit(), older, secrets).await {
                    Ok(connection) => Ok(connection),
                    Err(cause) => Self::spawn(command, workshop, limit(), newer, secrets)
                        .await
                        .map_err(|_| cause),
                }
            }
            McpTransport::Http { url, headers, access } => {
                let remote = Remote::new(url, headers, access, &surroundings.links, secrets)?;
                remote.link.log_in().await?;
                let cause = match Self::connect(&remote, limit(), older, secrets).await {
                    Err(Unsent::Failed(cause)) => cause,
                    settled => return settled,
                };
                match Self::connect(&remote, limit(), newer, secrets).await {
                    Err(Unsent::Failed(_)) if remote.speaks_old_sse().await => {
                        Err(OLD_SSE.to_owned().into())
                    }
                    Err(Unsent::Failed(_)) => Err(cause.into()),
                    settled => settled,
                }
            }
        }
    }

    async fn spawn(
        command: &Command,
        workshop: &Workshop,
        limit: MessageLimit,
        handshake: ClientLifecycleMode,
        secrets: &mut Secrets,
    ) -> Result<Self, Unsent> {
        let mut confined_to = None;
        if command.sandbox != Sandbox::Off {
            let snapshot = workshop.sandboxes.snapshot().await;
            confined_to = Some(snapshot.ok_or("its sandbox could not be made".to_owned())?);
        }
        let spawned = workshop
            .confined(command, &Object::new(), None, secrets)
            .and_then(|invocation| invocation.spawn());
        let mut child = spawned.map_err(|error| error.to_string())?;
        let (stdin, stdout, stderr) = child.take_pipes().map_err(|error| error.to_string())?;
        let stderr = tokio::spawn(process::last_words(stderr));
        let transport = AsyncRwTransport::new_client(limit.bound(stdout), stdin)
            .with_max_line_length(limit.bytes());
        let error = match serve_client_with_lifecycle((), Quiet(transport), handshake).await {
            Ok(service) => {
                let process = Some(Mutex::new(child));
                return Ok(Self { process, confined_to, ..Self::new(service, limit, secrets) });
            }
            Err(error) => error,
        };
        drop(child);
        let said = secrets.scrub(stderr.await.unwrap_or_default());
        let cause = format!("{}{SAID}{}", limit.explain(&error), text::tail(&said, 300));
        // A server often exits at once while its own database or container is down.
        let has_exited = matches!(
            error,
            ClientInitializeError::ConnectionClosed(_)
                | ClientInitializeError::TransportError { .. }
        );
        if has_exited && limit.blame(&error).is_none() {
            return Err(Unsent::Away(Away::unreachable(cause)));
        }
        Err(cause.into())
    }

    async fn connect(
        remote: &Remote,
        limit: MessageLimit,
        handshake: ClientLifecycleMode,
        secrets: &mut Secrets,
    ) -> Result<Self, Unsent> {
        let client = Client::new(remote.link.clone(), limit.clone(), secrets.clone());
        let transport = StreamableHttpClientTransport::with_client(client.clone(), remote.config());
        let served = serve_client_with_lifecycle((), Quiet(transport), handshake).await;
        remote.link.add_secrets_to(secrets);
        match served {
            Ok(service) => {
                Ok(Self { link: Some(remote.link.clone()), ..Self::new(service, limit, secrets) })
            }
            Err(error) => Err(client.setback().unwrap_or_else(|| limit.explain(&error).into())),
        }
    }

    fn new(
        service: RunningService<RoleClient, ()>,
        limit: MessageLimit,
        secrets: &Secrets,
    ) -> Self {
        Self {
            service,
            process: None,
            link: None,
            confined_to: None,
            secrets: secrets.clone(),
            limit,
            usage: watch::Sender::default(),
            was_throttled: AtomicBool::new(false),
        }
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = self.secrets.clone();
        self.add_tokens_to(&mut secrets);
        secrets
    }

    pub fn add_tokens_to(&self, secrets: &mut Secrets) {
        if let Some(link) = &self.link {
            link.add_secrets_to(secrets);
        }
    }

    pub async fn list_tools(&self) -> Result<HashMap<String, Described>, Unsent> {
        let tools = self.service.list_all_tools().await.map_err(|error| {
            let unsent = Fault::behind(&error).and_then(|fault| fault.unsent(Effect::ReadOnly));
            unsent.unwrap_or_else(|| self.secrets().scrub(self.limit.explain(&error)).into())
        })?;
        Ok(tools.iter().map(|tool| (tool.name.to_string(), described(tool))).collect())
    }

    /// With an error, the connection stays, and can take no call now.
    pub async fn is_usable(&self, surroundings: &Surroundings) -> Result<bool, Unsent> {
        if self.is_retired() || self.service.is_transport_closed() {
            return Ok(false);
        }
        let Some(process) = &self.process else { return self.has_session().await };
        if process.lock().await.has_exited() {
            return Ok(false);
        }
        if self.confined_to.is_some()
            && self.confined_to != surroundings.workshop.sandboxes.snapshot().await
        {
            // It takes no more calls, or a busy server would keep its old rules for ever.
            self.usage.subscribe().wait_for(|usage| usage.in_flight == 0).await.ok();
            self.usage.send_modify(|usage| usage.is_retired |= usage.in_flight == 0);
        }
        self.review().await;
        Ok(!self.is_retired())
    }

    /// A restarted HTTP server has forgotten the session, and many refuse its requests in a form
    /// that never reaches the caller. A ping finds that out before a call is put in doubt.
    async fn has_session(&self) -> Result<bool, Unsent> {
        if let Some(link) = &self.link {
            link.log_in().await?;
        }
        // Under a tight limit, a ping would use up what each pause has earned.
        if self.was_throttled.swap(false, Ordering::Relaxed) {
            return Ok(true);
        }
        match timeout(PING_TIMEOUT, self.ping()).await {
            Ok(answer) => answer.map_err(Unsent::Away),
            Err(_) => Ok(false),
        }
    }

    /// `None` if the connection has meanwhile been retired or put in doubt.
    pub async fn begin(self: Arc<Self>, effect: Effect) -> Option<Ticket> {
        if effect != Effect::ReadOnly && self.process.is_some() {
            self.wait_until_heard().await;
        }
        let mut is_allowed = false;
        let mut began_alone_as = None;
        self.usage.send_modify(|usage| {
            is_allowed = usage.begin(effect);
            began_alone_as = (usage.in_flight == 1).then_some(usage.begun);
        });
        is_allowed.then(|| Ticket { connection: self, effect, began_alone_as })
    }

    /// Many servers do one thing at a time. A write that lay unread behind a hung read would time
    /// out, and nobody could tell that it never began.
    async fn wait_until_heard(&self) {
        let mut usage = self.usage.subscribe();
        tokio::select! {
            biased;
            _ = usage.wait_for(|usage| usage.in_flight == 0) => {}
            Ok(true) = self.ping() => {}
        }
    }

    /// The error says nothing of the session.
    async fn ping(&self) -> Result<bool, Away> {
        match self.service.send_request(ClientRequest::PingRequest(PingRequest::default())).await {
            Ok(_) => Ok(true),
            // The newer protocol has no ping, and no session to lose.
            Err(ServiceError::McpError(error)) => {
                Ok(self.process.is_some() || error.code == ErrorCode::METHOD_NOT_FOUND)
            }
            Err(error) => match Fault::behind(&error) {
                Some(Fault::Unsent(Unsent::Away(away))) => Err(away.clone()),
                _ => Ok(false),
            },
        }
    }

    async fn answers_ping(&self) -> bool {
        matches!(timeout(PING_TIMEOUT, self.ping()).await, Ok(Ok(true)))
    }

    /// Decides whether a process that left a read unanswered stays.
    async fn review(&self) {
        if !self.usage.borrow().needs_review() {
            return;
        }
        let answers_ping = self.answers_ping().await;
        self.usage.send_modify(|usage| usage.review(answers_ping));
        if self.is_retired() {
            self.retire().await;
        }
    }

    fn is_retired(&self) -> bool {
        self.usage.borrow().is_retired
    }

    pub fn retire_if_spare(&self) {
        self.usage.send_modify(Usage::retire_if_spare);
    }

    /// The connection takes no more calls. When this returns, a process is gone, with its descendants.
    pub async fn retire(&self) {
        self.usage.send_modify(|usage| usage.is_retired = true);
        if let Some(process) = &self.process {
            process.lock().await.end_within(Duration::ZERO).await;
        }
    }
}

impl Request {
    pub fn of(tool: McpTool, call: &Call<'_>) -> Self {
        Self {
            tool,
            arguments: call.arguments.clone(),
            key: call.idempotency_key.to_owned(),
            timeout: call.tool.timeout,
        }
    }
}

impl Ticket {
    pub fn connection(&self) -> Arc<Connection> {
        self.connection.clone()
    }

    /// Reports the outcome as soon as there is one, and returns when the next write may follow.
    pub async fn send(self, request: Request, report: oneshot::Sender<Result<Outcome, Away>>) {
        let Request { tool, arguments, key, timeout: patience } = request;
        let connection = self.connection.clone();
        let mut parameters =
            CallToolRequestParams::new(tool.tool.clone()).with_arguments(arguments);
        parameters.meta = serde_json::from_value(json!({"currier/idempotency-key": key})).ok();
        let mut answer = pin!(connection.service.call_tool(parameters));

        if let Ok(answer) = timeout(patience, &mut answer).await {
            let outcome = match answer {
                Ok(result) => Ok(self.answered(result::outcome(&result))),
                Err(ServiceError::McpError(error)) => Ok(self.answered(result::of_error(&error))),
                Err(error) => {
                    match Fault::behind(&error).and_then(|fault| fault.unsent(self.effect)) {
                        Some(Unsent::Away(away)) => {
                            connection
                                .was_throttled
                                .store(away.cause == Cause::Throttled, Ordering::Relaxed);
                            Err(away)
                        }
                        Some(Unsent::Failed(cause)) => Ok(Outcome::Failed(cause)),
                        None => Ok(self.lost(&tool, &error).await),
                    }
                }
            };
            report.send(outcome).ok();
            return;
        }

        tracing::warn!(server = tool.server, tool = tool.tool, "an MCP call timed out");
        let outcome =
            Ok(Outcome::Unknown(format!("the MCP server did not answer within {patience:?}")));
        match (&connection.process, self.effect) {
            (Some(_), Effect::ReadOnly) => {
                connection.usage.send_modify(|usage| usage.note_timeout(&key));
                drop(self);
                connection.review().await;
            }
            // Only its end makes sure that the write does not land among later ones.
            (Some(_), _) => connection.retire().await,
            (None, Effect::ReadOnly) => {}
            (None, _) => {
                report.send(outcome).ok();
                timeout(LATE_ANSWER, answer).await.ok();
                return;
            }
        }
        report.send(outcome).ok();
    }

    fn answered(&self, outcome: Outcome) -> Outcome {
        self.connection.usage.send_modify(Usage::note_answer);
        outcome
    }

    async fn lost(&self, tool: &McpTool, error: &ServiceError) -> Outcome {
        let Connection { process, limit, usage, .. } = &*self.connection;
        let is_broken = process.is_some()
            && matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_));
        // A process has one stream, so a message that breaks it may have been for any call.
        let is_own_answer = !is_broken || self.began_alone_as == Some(usage.borrow().begun);
        if is_broken {
            self.connection.retire().await;
        }
        let cause = match (limit.blame(error), error) {
            (Some(refusal), _) if !is_own_answer => {
                format!("it sent {refusal}, to this call or another")
            }
            (Some(refusal), _) if self.effect == Effect::Once => format!("it sent {refusal}"),
            // Another try would only bring the same.
            (Some(refusal), _) => return Outcome::Failed(format!("the MCP server sent {refusal}")),
            // rmcp reports these alike.
            (None, ServiceError::TransportClosed) if process.is_none() => format!(
                "its stream ended, or had a message that nests too deep, {} or {}",
                limit.too_much(),
                Refusal::ReservedKey
            ),
            (None, ServiceError::TransportSend(failure)) => failure.error.to_string(),
            (None, _) => error.to_string(),
        };
        tracing::warn!(server = tool.server, tool = tool.tool, "an MCP call got no usable answer");
        Outcome::Unknown(format!("the MCP server gave no usable answer ({cause})"))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.connection.usage.send_modify(|usage| usage.end(self.effect));
    }
}

fn described(tool: &rmcp::model::Tool) -> Described {
    let hints =
        tool.annotations.as_ref().map(|hints| (hints.read_only_hint, hints.idempotent_hint));
    Described {
        description: tool.description.as_deref().unwrap_or_default().to_owned(),
        parameters: Schema::unchecked(Value::Object((*tool.input_schema).clone())),
        effect: match hints {
            Some((Some(true), _)) => Effect::ReadOnly,
            Some((_, Some(true))) => Effect::Idempotent,
            _ => Effect::Once,
        },
        patterns: Vec::new(),
    }
}
