//! `currier doctor`: tries all that the settings and definitions depend on, and sends no tool call.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt as _, StreamExt as _, stream};
use serde::Serialize;

use super::{Failure, Result, load, quotas, say};
use crate::broker::RabbitMq;
use crate::config::{self, Action, Config, Converter, Plan, Secrets, Settings, Tool};
use crate::data::{media, text};
use crate::harness::Harnesses;
use crate::provider::{Providers, Rehearsed};
use crate::run;
use crate::sandbox::{Kernel, Part, Sandboxes};
use crate::store::{OpenError, Postgres, Redb, Scrutiny};
use crate::system::{file, http};
use crate::tool::{ConvertError, Tools};

const PATIENCE: Duration = Duration::from_secs(45);
/// Few enough that a local server begins each within its time.
const AGENTS_AT_ONCE: usize = 4;
const DAEMON_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each check
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    subject: String,
    ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    warning: bool,
    detail: String,
    advice: Option<&'static str>,
}

type Outcome = std::result::Result<String, String>;

fn check<'a>(
    subject: String,
    advice: &'static str,
    attempt: impl Future<Output = Outcome> + 'a,
) -> LocalBoxFuture<'a, Finding> {
    let finding = move |outcome: std::result::Result<Outcome, _>| {
        let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer within {PATIENCE:?}")));
        Finding {
            subject,
            ok: outcome.is_ok(),
            warning: false,
            advice: outcome.is_err().then_some(advice),
            detail: outcome.unwrap_or_else(|cause| cause),
        }
    };
    tokio::time::timeout(PATIENCE, attempt).map(finding).boxed_local()
}

pub async fn main(path: &Path, Arguments { json }: Arguments) -> Result {
    let (mut config, findings) = load(path)?;
    let _folders = super::own_folders::unless_work_dir_is_ours(&mut config.settings)?;
    let converters = converters(&mut config).await?;
    let settings = &config.settings;
    let sandboxes = Sandboxes::new(config.protected.clone());
    let providers = Providers::new(settings);
    let harnesses = Harnesses::new(settings, &sandboxes);
    let tools = Tools::new(settings, &config.mcp_servers, sandboxes);
    let mut checks = vec![check(
        "store".into(),
        "check `store`: the file's folder, rights and free space, or the database and its role",
        store(settings),
    )];
    for absent in &findings.absent {
        checks.push(check(
            "this machine".into(),
            "provide what is missing, for the user that runs the daemon",
            async move { Err(absent.to_string()) },
        ));
    }
    for (number, broker) in settings
        .broker
        .iter()
        .flat_map(|broker| (0..broker.urls.len()).map(move |number| (number, broker)))
    {
        checks.push(check(
            format!("broker {}", number + 1),
            "start RabbitMQ, and check the host, vhost, user and password of `broker.url`",
            RabbitMq::reach(broker, number),
        ));
    }
    checks.extend(exchanges(&config));
    for ((name, _), model) in models(&config) {
        checks.push(check(
            format!("provider {name}"),
            "start the model server, and check the provider's `base_url`, `model` and `api_key`",
            providers.try_out(name, model),
        ));
    }
    let all_tools: BTreeMap<_, _> =
        config.agents.values().flat_map(|plan| &plan.agent.tools).collect();
    for (name, definition) in all_tools {
        checks.push(check(
            format!("tool {name}"),
            "start or install what the tool calls, or correct its definition",
            tool(&tools, name, definition),
        ));
    }
    let asked = config.agents.values().filter_map(|plan| Some(plan.agent.harness.as_ref()?.runner));
    for runner in asked
        .chain(harnesses.all().map(|(runner, _)| runner))
        .collect::<std::collections::BTreeSet<_>>()
    {
        let program = harnesses.get(runner).and_then(|enabled| enabled.program());
        let outcome =
            program.map(|program| program.display().to_string()).map_err(|failure| failure.detail);
        checks.push(check(
            format!("runner {}", runner.as_str()),
            "enable it under `runners`, and install it on PATH, outside the definitions",
            async { outcome },
        ));
    }
    let mut findings = join_all(checks).await;
    findings.extend(converters);
    findings.extend(agents(&config, &providers, &tools, &findings).await);
    let metrics = daemons_metrics(settings).await.unwrap_or_default();
    findings.extend(quotas(settings, &metrics).await);
    findings.extend(sandbox(&metrics));
    report(&findings, json)
}

/// Sends each agent's own requests to its providers, unless they or its tools have failed already.
async fn agents(
    config: &Config,
    providers: &Providers,
    tools: &Tools,
    earlier: &[Finding],
) -> Vec<Finding> {
    let has_failed =
        |subject: String| earlier.iter().any(|finding| !finding.ok && finding.subject == subject);
    let lacks_a_tool = |plan: &Plan| {
        let mut all = plan.agent.tools.iter();
        all.any(|(name, tool)| {
            matches!(tool.action, Action::Mcp(_)) && has_failed(format!("tool {name}"))
        })
    };
    let plans = config.agents.values().filter(|plan| !lacks_a_tool(plan));
    let pairs = plans.flat_map(|plan| chain(config, plan).map(move |name| (plan, name)));
    let pairs = pairs.filter(|(_, name)| !has_failed(format!("provider {name}")));
    let finding = async |(plan, name): (&Plan, &str)| {
        let (ok, warning, detail) = match rehearse(plan, name, providers, tools).await {
            Rehearsed::Taken => (true, false, "its requests are taken".into()),
            Rehearsed::Doubtful(doubt) => (true, true, doubt),
            Rehearsed::Refused(cause) => (false, false, cause),
        };
        let advice = "check the agent's tools, `output_schema` and model settings, and the provider's `kind`";
        let subject = format!("agent {} on {name}", plan.agent.name);
        Finding { subject, ok, warning, detail, advice: (!ok).then_some(advice) }
    };
    stream::iter(pairs).map(finding).buffered(AGENTS_AT_ONCE).collect().await
}

async fn rehearse(plan: &Plan, provider: &str, providers: &Providers, tools: &Tools) -> Rehearsed {
    let window = providers.window(&plan.agent.model);
    let described = tools.describe_all(plan).await;
    let requests = match described.and_then(|all| run::rehearsals(plan, all, window)) {
        Ok(requests) => requests,
        Err(cause) => return Rehearsed::Refused(cause),
    };
    let mut worst = Rehearsed::Taken;
    for request in &requests {
        match providers.rehearse(provider, request).await {
            Rehearsed::Taken => {}
            doubt @ Rehearsed::Doubtful(_) => worst = doubt,
            refusal @ Rehearsed::Refused(_) => return refusal,
        }
    }
    worst
}

/// Starts each on an empty file. Only a PDF needs the default one, so its absence is a warning.
async fn converters(config: &mut Config) -> Result<Vec<Finding>> {
    // A launch would create `work_dir`, in a project that has never run.
    let folder = tempfile::tempdir()?;
    let work_dir = std::mem::replace(&mut config.settings.work_dir, folder.path().into());
    let sandboxes = Sandboxes::new(config.protected.clone());
    let tools = Tools::new(&config.settings, &config.mcp_servers, sandboxes);
    config.settings.work_dir = work_dir;
    let settings = &config.settings;
    let mut all = settings.converters.0.clone();
    all.extend(settings.converters.get(media::PDF).map(|converter| (media::PDF.into(), converter)));
    let finding = async |(media_type, converter): (String, Converter)| {
        let program = converter.command.program.display();
        let trial = Converter { timeout: PATIENCE.min(converter.timeout), ..converter.clone() };
        let fault = match tools.convert(&trial, &[]).await {
            Err(ConvertError::NotStarted(cause)) => {
                Some(format!("{program} does not start: {cause}"))
            }
            Err(ConvertError::PastLimit(what, key)) => {
                Some(format!("on an empty file, {program} {what} (`{key}`)"))
            }
            Ok(_) | Err(ConvertError::Failed { .. }) => None,
        };
        let advice = if converter.is_built_in {
            "install poppler-utils, or PDFs can be read only by a provider that takes them"
        } else {
            "install the program, and check its `sandbox` and limits under `converters`"
        };
        Finding {
            subject: format!("converter {media_type}"),
            ok: fault.is_none() || converter.is_built_in,
            warning: fault.is_some() && converter.is_built_in,
            advice: fault.is_some().then_some(advice),
            detail: fault.unwrap_or_else(|| format!("{program} starts")),
        }
    };
    Ok(join_all(all.into_iter().map(finding)).await)
}

fn exchanges(config: &Config) -> Vec<LocalBoxFuture<'_, Finding>> {
    let Some(broker) = &config.settings.broker else { return Vec::new() };
    let bindings = config.curings.values().flat_map(|plan| &plan.inlet.bindings);
    let names: std::collections::BTreeSet<_> = bindings.map(|it| it.exchange.as_str()).collect();
    let advice = "have its owner declare it, or correct the curing's `bind`";
    let find =
        |name| check(format!("exchange {name}"), advice, RabbitMq::find_exchange(broker, name));
    names.into_iter().map(find).collect()
}

/// A spent quota is a warning, since the items only wait.
async fn quotas(settings: &Settings, metrics: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (runner, _) in settings.runners.enabled.iter().filter(|(_, own)| own.quota.is_some()) {
        let read = tokio::time::timeout(PATIENCE, quotas::read(settings, *runner, metrics)).await;
        let (detail, warning) = match read.unwrap_or_else(|_| Err("the store is silent".into())) {
            Ok(quota) => (quotas::describe(quota), quota.remaining == 0),
            Err(cause) => (format!("what remains is not known: {cause}"), true),
        };
        let subject = format!("quota {}", runner.as_str());
        findings.push(Finding { subject, ok: true, warning, detail, advice: None });
    }
    findings
}

/// A part that the kernel lacks is a warning, since the daemon runs without it.
fn sandbox(metrics: &str) -> Vec<Finding> {
    // A filter on system calls can leave the daemon with less than this command has.
    let is_lacking = |part: &Part| {
        let gauge = format!("currier_sandbox_unenforced{{part=\"{}\"}} 1", part.as_str());
        !Kernel::here().enforces(*part) || metrics.lines().any(|line| line == gauge)
    };
    let finding = |detail: String, warning: bool| Finding {
        subject: "sandbox".into(),
        ok: true,
        warning,
        detail,
        advice: None,
    };
    let lacking: Vec<_> = Part::ALL
        .into_iter()
        .filter(is_lacking)
        .map(|part| finding(format!("`{}` is not enforced: {}", part.as_str(), part.lack()), true))
        .collect();
    if lacking.is_empty() { vec![finding("every part is enforced".into(), false)] } else { lacking }
}

async fn daemons_metrics(settings: &Settings) -> Option<String> {
    let client =
        http::client().tls_certs_only([]).no_proxy().timeout(DAEMON_PATIENCE).build().ok()?;
    let url = format!("http://{}/metrics", super::client::daemon_address(settings));
    client.get(url).send().await.ok()?.text().await.ok()
}

fn report(findings: &[Finding], json: bool) -> Result {
    for finding in findings {
        if json {
            say(serde_json::json!(finding));
            continue;
        }
        say(format_args!(
            "{:4}  {}: {}",
            match finding {
                Finding { ok: false, .. } => "FAIL",
                Finding { warning: true, .. } => "warn",
                _ => "ok",
            },
            finding.subject,
            text::line(&finding.detail, 600)
        ));
        if let Some(advice) = finding.advice {
            say(format_args!("      To fix it, {advice}."));
        }
    }
    match findings.iter().filter(|finding| !finding.ok).count() {
        0 => Ok(()),
        failed => Err(Failure::Other(format!("{failed} check(s) failed"))),
    }
}

/// Each provider that an agent uses or can fall back on, once for each model that is asked of it.
fn models(config: &Config) -> BTreeMap<(&str, Option<&str>), &config::Model> {
    let each = config.agents.values().flat_map(|plan| {
        let model = &plan.agent.model;
        chain(config, plan).map(move |name| ((name, model.name.as_deref()), model))
    });
    each.collect()
}

/// The agent's provider and its fallbacks. An agent that only a harness can run has none.
fn chain<'a>(config: &'a Config, plan: &Plan) -> impl Iterator<Item = &'a str> + use<'a> {
    let own = config.settings.providers.get_key_value(&plan.agent.model.provider);
    let names = own.into_iter().flat_map(|(name, own)| [name].into_iter().chain(&own.fallback));
    names.map(String::as_str)
}

async fn store(settings: &Settings) -> Outcome {
    if let Some(postgres) = &settings.postgres {
        return match Postgres::new(postgres.clone(), false).exists().await {
            Ok(true) => Ok("PostgreSQL answers".into()),
            Ok(false) => Ok("PostgreSQL answers; the tables will be created".into()),
            Err(error) => Err(error.into_cause()),
        };
    }
    let path = &settings.store_path;
    let shown = path.display();
    if let Some(free) = file::free_bytes(path).filter(|free| *free < settings.min_free_bytes) {
        return Err(format!(
            "the disk of {shown} has {free} bytes free, which is under store.min_free"
        ));
    }
    if !path.exists() {
        let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
        let trial = tempfile::tempfile_in(folder)
            .map_err(|error| format!("cannot create {shown}: {error}"));
        return trial.map(|_| format!("{shown} will be created"));
    }
    match Redb::examine(path, Scrutiny::Format).await {
        Ok(_) => Ok(format!("{shown} opens")),
        Err(OpenError::InUse) => Ok(format!("a daemon has {shown} open")),
        Err(error) => Err(format!("cannot open {shown}: {error}")),
    }
}

async fn tool(tools: &Tools, name: &str, tool: &Tool) -> Outcome {
    match &tool.action {
        Action::Mcp(tool) => {
            tools.list(name, tool, None).await.map_err(|unsent| unsent.to_string())?;
            Ok(format!("the MCP server {} offers it", tool.server))
        }
        Action::Command(command) => match config::find_program(&command.program) {
            Some(program) => Ok(program.display().to_string()),
            None if command.optional => Ok("its optional program is absent".into()),
            None => Err(format!("there is no program {}", command.program.display())),
        },
        Action::Sleep { .. } => Ok("it sleeps, and needs nothing".into()),
        Action::Child { agent, .. } => Ok(format!("it runs the agent {agent}")),
        Action::Http(request) => {
            tools.log_in(request).await?;
            let arguments =
                request.url.variables().into_iter().map(|name| (name, "x".into())).collect();
            let url = http::parse_filled_url(
                &request.url.render_url(&arguments, &mut Secrets::default())?,
            )?;
            let address = format!(
                "{}:{}",
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or_default()
            );
            let connected = tokio::net::TcpStream::connect(&address).await;
            connected
                .map(|_| format!("{address} takes connections"))
                .map_err(|error| format!("cannot connect to {address}: {error}"))
        }
    }
}
