//! MCP tools. rmcp's types stay inside this file.
//!
//! A connection carries one call at a time, and a server has a small pool of them. So a call that
//! hangs or kills its server takes no other call with it: its connection is simply dropped.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientRequest, ErrorCode, PingRequest, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Call;
use super::mcp_limit::MessageLimit;
use crate::config::{Effect, McpServer, McpTool, McpTransport, Schema, Secrets};
use crate::json::{self, Object};
use crate::lock::lock;
use crate::process::{self, Child, Invocation};
use crate::run::{Described, Outcome, RunId, SAID};
use crate::{http, text};

/// For a connection. It outlasts calls that hang for the default time.
const LONGEST_WAIT: Duration = Duration::from_secs(240);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Servers {
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    work_dir: PathBuf,
    result_limit: usize,
}

struct Pool {
    server: McpServer,
    idle: Mutex<Vec<Connection>>,
    in_use: Semaphore,
    shares: Mutex<HashMap<RunId, Weak<Semaphore>>>,
    /// As of the newest connection.
    tools: Mutex<Option<HashMap<String, Described>>>,
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    process: Option<Child>,
    secrets: Secrets,
    limit: MessageLimit,
}

impl Servers {
    pub fn new(
        servers: &BTreeMap<String, McpServer>,
        work_dir: &Path,
        result_limit: usize,
    ) -> Self {
        let this = Self { pools: Mutex::default(), work_dir: work_dir.to_owned(), result_limit };
        this.replace(servers);
        this
    }

    /// A server that is unchanged keeps its connections, and one that is gone stays for the runs that use it.
    pub fn replace(&self, servers: &BTreeMap<String, McpServer>) {
        let mut pools = lock(&self.pools);
        for (name, server) in servers {
            if pools.get(name).is_none_or(|pool| pool.server != *server) {
                let pool = Pool {
                    server: server.clone(),
                    idle: Mutex::default(),
                    in_use: Semaphore::new(server.connections),
                    shares: Mutex::default(),
                    tools: Mutex::default(),
                };
                pools.insert(name.clone(), Arc::new(pool));
            }
        }
    }

    pub async fn describe(&self, tool: &McpTool) -> Result<Described, String> {
        let pool = self.pool(tool)?;
        let known = || lock(&pool.tools).as_ref()?.get(&tool.tool).cloned();
        if known().is_none() {
            // A fresh connection lists the tools anew, in case the server has gained this one.
            lock(&pool.idle).clear();
            let (connection, _permit) = self.check_out(&pool, tool, LONGEST_WAIT).await?;
            pool.check_in(connection);
        }
        known().ok_or_else(|| format!("the MCP server {} has no tool {}", tool.server, tool.tool))
    }

    pub async fn call(&self, tool: &McpTool, call: &Call<'_>, secrets: &mut Secrets) -> Outcome {
        let not_sent = |cause| Outcome::Failed(format!("the call was not sent: {cause}"));
        let pool = match self.pool(tool) {
            Ok(pool) => pool,
            Err(cause) => return not_sent(cause),
        };
        let _within_share = pool.share_of(call.run).acquire_owned().await;
        let (connection, _permit) =
            match self.check_out(&pool, tool, LONGEST_WAIT.max(2 * call.tool.timeout)).await {
                Ok(ready) => ready,
                Err(cause) => return not_sent(cause),
            };
        secrets.clone_from(&connection.secrets);
        let mut request =
            CallToolRequestParams::new(tool.tool.clone()).with_arguments(call.arguments.clone());
        request.meta =
            serde_json::from_value(json!({"currier/idempotency-key": call.idempotency_key})).ok();
        let outcome =
            match tokio::time::timeout(call.tool.timeout, connection.service.call_tool(request))
                .await
            {
                Ok(Ok(result)) => outcome(&result),
                Ok(Err(ServiceError::McpError(error))) => {
                    Outcome::Failed(error.message.into_owned())
                }
                Ok(Err(error)) => return connection.unusable(tool, call.effect, &error),
                Err(_) => {
                    return lost(
                        tool,
                        format!("the MCP server did not answer within {:?}", call.tool.timeout),
                    );
                }
            };
        pool.check_in(connection);
        outcome
    }

    fn pool(&self, tool: &McpTool) -> Result<Arc<Pool>, String> {
        lock(&self.pools)
            .get(&tool.server)
            .cloned()
            .ok_or_else(|| format!("the MCP server {} is no longer defined", tool.server))
    }

    async fn check_out<'a>(
        &self,
        pool: &'a Pool,
        tool: &McpTool,
        patience: Duration,
    ) -> Result<(Connection, SemaphorePermit<'a>), String> {
        let Ok(Ok(permit)) = tokio::time::timeout(patience, pool.in_use.acquire()).await else {
            return Err(format!(
                "every connection to the MCP server {} stayed busy for {patience:?}",
                tool.server
            ));
        };
        let pop = || lock(&pool.idle).pop();
        while let Some(mut connection) = pop() {
            if connection.is_alive().await {
                return Ok((connection, permit));
            }
            // Sessions over HTTP end together, and each would take its time to say so.
            if connection.process.is_none() {
                lock(&pool.idle).clear();
            }
        }
        let mut secrets = Secrets::default();
        match tokio::time::timeout(START_TIMEOUT, self.open(pool, &mut secrets)).await {
            Ok(Ok(connection)) => Ok((connection, permit)),
            Ok(Err(cause)) => Err(format!(
                "the MCP server {} did not start: {}",
                tool.server,
                secrets.scrub(cause)
            )),
            Err(_) => Err(format!(
                "the MCP server {} did not start within {START_TIMEOUT:?}",
                tool.server
            )),
        }
    }

    /// Tries the older handshake first: many servers ignore a request that they do not know.
    async fn open(&self, pool: &Pool, secrets: &mut Secrets) -> Result<Connection, String> {
        let newer = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        let connection = match self
            .connect(&pool.server, ClientLifecycleMode::Initialize, secrets)
            .await
        {
            Ok(connection) => connection,
            Err(cause) => self.connect(&pool.server, newer, secrets).await.map_err(|_| cause)?,
        };
        let tools = connection.service.list_all_tools().await;
        let tools = tools.map_err(|error| connection.limit.explain(error))?;
        // Schemas go into journals, which could then not be read.
        if tools.iter().any(|tool| json::has_reserved_key(&json::to_bytes(&tool.input_schema))) {
            return Err(format!("it sent a schema with the reserved key `{}`", json::RESERVED_KEY));
        }
        let tools = tools.iter().map(|tool| (tool.name.to_string(), described(tool))).collect();
        *lock(&pool.tools) = Some(tools);
        Ok(connection)
    }

    async fn connect(
        &self,
        server: &McpServer,
        handshake: ClientLifecycleMode,
        secrets: &mut Secrets,
    ) -> Result<Connection, String> {
        let limit = MessageLimit::new(self.result_limit);
        let (service, process) = match &server.transport {
            McpTransport::Stdio(command) => {
                let spawned = Invocation::new(command, &Object::new(), &self.work_dir, secrets)
                    .and_then(|invocation| invocation.spawn());
                let mut child = spawned.map_err(|error| error.to_string())?;
                let (stdin, stdout, stderr) =
                    child.take_pipes().map_err(|error| error.to_string())?;
                let stderr = tokio::spawn(process::last_words(stderr));
                let transport = AsyncRwTransport::new_client(limit.bound(stdout), stdin)
                    .with_max_line_length(self.result_limit);
                match serve_client_with_lifecycle((), transport, handshake).await {
                    Ok(service) => (service, Some(child)),
                    Err(error) => {
                        drop(child);
                        return Err(format!(
                            "{}{SAID}{}",
                            limit.explain(error),
                            text::tail(&secrets.scrub(stderr.await.unwrap_or_default()), 300)
                        ));
                    }
                }
            }
            McpTransport::Http { url, headers } => {
                let mut config =
                    StreamableHttpClientTransportConfig::with_uri(url.reveal(secrets)?);
                (config.max_json_response_size, config.max_sse_event_size) =
                    (self.result_limit, self.result_limit);
                for (name, value) in headers {
                    let header = name.parse().ok().zip(value.reveal(secrets)?.parse().ok());
                    config
                        .custom_headers
                        .extend([header.ok_or_else(|| format!("the header {name} is not valid"))?]);
                }
                let transport = StreamableHttpClientTransport::with_client(
                    http::client().build().map_err(http::describe)?,
                    config,
                );
                (
                    serve_client_with_lifecycle((), transport, handshake)
                        .await
                        .map_err(|error| limit.explain(error))?,
                    None,
                )
            }
        };
        Ok(Connection { service, process, secrets: secrets.clone(), limit })
    }
}

impl Connection {
    fn unusable(&self, tool: &McpTool, effect: Effect, error: &ServiceError) -> Outcome {
        let cause = match (self.limit.blame(error), error) {
            (Some(message), _) if effect == Effect::Once => format!("it sent {message}"),
            // Another try would only bring the same.
            (Some(message), _) => return Outcome::Failed(format!("the MCP server sent {message}")),
            // rmcp reports the two alike.
            (None, ServiceError::TransportClosed) if self.process.is_none() => {
                format!("its stream ended, or had {}", self.limit.too_much())
            }
            (None, _) => error.to_string(),
        };
        lost(tool, format!("the MCP server gave no usable answer ({cause})"))
    }

    /// A restarted HTTP server has forgotten the session, and many refuse its requests in a form
    /// that never reaches the caller. A ping finds that out before a call is put in doubt.
    async fn is_alive(&mut self) -> bool {
        if self.service.is_transport_closed() {
            return false;
        }
        if let Some(process) = &mut self.process {
            return !process.has_exited();
        }
        let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
        match tokio::time::timeout(PING_TIMEOUT, ping).await {
            Ok(Ok(_)) => true,
            // The newer protocol has no ping, and no session to lose.
            Ok(Err(ServiceError::McpError(error))) => error.code == ErrorCode::METHOD_NOT_FOUND,
            _ => false,
        }
    }
}

impl Pool {
    /// One run may hold half of the connections, so that its hanging calls leave some for the rest.
    fn share_of(&self, run: RunId) -> Arc<Semaphore> {
        let mut shares = lock(&self.shares);
        shares.retain(|_, share| share.strong_count() > 0);
        let share = shares
            .get(&run)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(Semaphore::new(self.server.connections.div_ceil(2))));
        shares.insert(run, Arc::downgrade(&share));
        share
    }

    fn check_in(&self, connection: Connection) {
        lock(&self.idle).push(connection);
    }
}

fn lost(tool: &McpTool, cause: String) -> Outcome {
    tracing::warn!(
        server = tool.server,
        tool = tool.tool,
        "MCP connection dropped; the next call starts a new one"
    );
    Outcome::Unknown(cause)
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

fn outcome(result: &CallToolResult) -> Outcome {
    let text_of = |part: Value| match part["text"]
        .as_str()
        .or(part["resource"]["text"].as_str())
        .or(part["uri"].as_str())
    {
        Some(text) => text.to_owned(),
        None => format!("(A part of type {} is not shown.)", part["type"]),
    };
    let text = match &result.structured_content {
        Some(structured) if result.content.is_empty() => structured.to_string(),
        _ => result.content.iter().map(|part| text_of(json!(part))).collect::<Vec<_>>().join("\n"),
    };
    if result.is_error == Some(true) { Outcome::Failed(text) } else { Outcome::Done(text) }
}
