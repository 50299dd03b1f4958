//! One process of a server, or one session with it, and the calls that share it.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use rmcp::model::{CallToolRequestParams, ClientRequest, ErrorCode, PingRequest, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot, watch};

use super::fault::Refusal;
use super::http::Client;
use super::limit::MessageLimit;
use super::quiet::Quiet;
use super::usage::Usage;
use super::{Surroundings, result};
use crate::config::{Effect, McpServer, McpTool, McpTransport, Schema, Secrets};
use crate::data::json::Object;
use crate::data::text;
use crate::process::{self, Child};
use crate::run::{Described, Outcome, SAID};
use crate::sandbox::{Sandbox, Snapshot};
use crate::system::http::set_header;
use crate::system::steady::timeout;
use crate::tool::Call;

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// A server over HTTP cannot be stopped, so a write that timed out keeps its turn for this long.
const LATE_ANSWER: Duration = Duration::from_secs(60);

pub struct Connection {
    service: RunningService<RoleClient, ()>,
    /// `None` over HTTP.
    process: Option<Mutex<Child>>,
    /// What the process's sandbox was made for, if it has one.
    confined_to: Option<Snapshot>,
    secrets: Secrets,
    limit: MessageLimit,
    usage: watch::Sender<Usage>,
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
    /// Tries the older handshake first: many servers ignore a request that they do not know.
    pub async fn open(
        server: &McpServer,
        surroundings: &Surroundings,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        let newer = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        match Self::connect(server, surroundings, ClientLifecycleMode::Initialize, secrets).await {
            Ok(connection) => Ok(connection),
            Err(cause) => {
                Self::connect(server, surroundings, newer, secrets).await.map_err(|_| cause)
            }
        }
    }

    async fn connect(
        server: &McpServer,
        &Surroundings { ref workshop, result_limit }: &Surroundings,
        handshake: ClientLifecycleMode,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        let limit = MessageLimit::new(result_limit);
        let confined_to = match &server.transport {
            McpTransport::Stdio(command) if command.sandbox != Sandbox::Off => {
                Some(workshop.sandboxes.snapshot().await.ok_or("its sandbox could not be made")?)
            }
            _ => None,
        };
        let (service, process) = match &server.transport {
            McpTransport::Stdio(command) => {
                let spawned = workshop
                    .confined(command, &Object::new(), None, secrets)
                    .and_then(|invocation| invocation.spawn());
                let mut child = spawned.map_err(|error| error.to_string())?;
                let (stdin, stdout, stderr) =
                    child.take_pipes().map_err(|error| error.to_string())?;
                let stderr = tokio::spawn(process::last_words(stderr));
                let transport = AsyncRwTransport::new_client(limit.bound(stdout), stdin)
                    .with_max_line_length(result_limit);
                match serve_client_with_lifecycle((), Quiet(transport), handshake).await {
                    Ok(service) => (service, Some(Mutex::new(child))),
                    Err(error) => {
                        drop(child);
                        return Err(format!(
                            "{}{SAID}{}",
                            limit.explain(&error),
                            text::tail(&secrets.scrub(stderr.await.unwrap_or_default()), 300)
                        ));
                    }
                }
            }
            McpTransport::Http { url, headers } => {
                let mut config =
                    StreamableHttpClientTransportConfig::with_uri(url.reveal(secrets)?);
                // A call that rmcp held back would time out unsent, and pass for one in doubt.
                config.max_concurrent_requests = usize::MAX;
                let mut revealed = HeaderMap::new();
                for (name, value) in headers {
                    set_header(&mut revealed, name, &value.reveal(secrets)?)
                        .map_err(|_| format!("the header {name} is not valid"))?;
                }
                config.custom_headers =
                    revealed.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
                let client = Client::new(limit.clone(), secrets.clone())?;
                let transport = StreamableHttpClientTransport::with_client(client, config);
                (
                    serve_client_with_lifecycle((), Quiet(transport), handshake)
                        .await
                        .map_err(|error| limit.explain(&error))?,
                    None,
                )
            }
        };
        let usage = watch::Sender::default();
        Ok(Self { service, process, confined_to, secrets: secrets.clone(), limit, usage })
    }

    pub async fn list_tools(&self) -> Result<HashMap<String, Described>, String> {
        let tools = self.service.list_all_tools().await;
        let tools = tools.map_err(|error| self.limit.explain(&error))?;
        Ok(tools.iter().map(|tool| (tool.name.to_string(), described(tool))).collect())
    }

    pub async fn is_usable(&self, surroundings: &Surroundings) -> bool {
        if self.is_retired() || self.service.is_transport_closed() {
            return false;
        }
        // A restarted HTTP server has forgotten the session, and many refuse its requests in a form
        // that never reaches the caller. A ping finds that out before a call is put in doubt.
        let Some(process) = &self.process else { return self.answers_ping().await };
        if process.lock().await.has_exited() {
            return false;
        }
        if self.confined_to.is_some()
            && self.confined_to != surroundings.workshop.sandboxes.snapshot().await
        {
            // It takes no more calls, or a busy server would keep its old rules for ever.
            self.usage.subscribe().wait_for(|usage| usage.in_flight == 0).await.ok();
            self.usage.send_modify(|usage| usage.is_retired |= usage.in_flight == 0);
        }
        self.review().await;
        !self.is_retired()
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
            true = self.ping() => {}
        }
    }

    async fn ping(&self) -> bool {
        match self.service.send_request(ClientRequest::PingRequest(PingRequest::default())).await {
            Ok(_) => true,
            // The newer protocol has no ping, and no session to lose.
            Err(ServiceError::McpError(error)) => {
                self.process.is_some() || error.code == ErrorCode::METHOD_NOT_FOUND
            }
            Err(_) => false,
        }
    }

    async fn answers_ping(&self) -> bool {
        timeout(PING_TIMEOUT, self.ping()).await.unwrap_or(false)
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
    pub fn of(tool: &McpTool, call: &Call<'_>) -> Self {
        Self {
            tool: tool.clone(),
            arguments: call.arguments.clone(),
            key: call.idempotency_key.to_owned(),
            timeout: call.tool.timeout,
        }
    }
}

impl Ticket {
    pub fn secrets(&self) -> &Secrets {
        &self.connection.secrets
    }

    /// Reports the outcome as soon as there is one, and returns when the next write may follow.
    pub async fn send(self, request: Request, report: oneshot::Sender<Outcome>) {
        let Request { tool, arguments, key, timeout: patience } = request;
        let connection = self.connection.clone();
        let mut parameters =
            CallToolRequestParams::new(tool.tool.clone()).with_arguments(arguments);
        parameters.meta = serde_json::from_value(json!({"currier/idempotency-key": key})).ok();
        let mut answer = pin!(connection.service.call_tool(parameters));

        if let Ok(answer) = timeout(patience, &mut answer).await {
            let outcome = match answer {
                Ok(result) => self.answered(result::outcome(&result)),
                Err(ServiceError::McpError(error)) => {
                    self.answered(Outcome::Failed(error.message.into_owned()))
                }
                Err(error) => self.lost(&tool, &error).await,
            };
            report.send(outcome).ok();
            return;
        }

        tracing::warn!(server = tool.server, tool = tool.tool, "an MCP call timed out");
        let outcome =
            Outcome::Unknown(format!("the MCP server did not answer within {patience:?}"));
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
    }
}
