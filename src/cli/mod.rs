//! The command line. Each verb has a file or a folder of its name, and the other files are shared.

mod audit;
mod client;
mod compare;
mod demo;
mod describe;
mod dlq;
mod doctor;
mod erase;
mod failure;
mod hide;
mod import_leather;
mod init;
mod input;
mod open_files;
mod output;
mod own_folders;
mod project;
mod queues;
mod reload;
mod run;
mod runs;
mod serve;
mod signals;
mod store;
mod submit;
mod target;
mod test;
mod trying;
mod usage;
mod validate;
mod values;
mod yaml;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand};

use self::failure::{Failure, Result, cannot_open, cannot_read, cannot_write, invalid};
use self::output::{cell, complain, printable, progress, say, say_answer, tokens_and_cost};
use self::project::{load, load_settings, warn_of};
use self::target::Target;
use crate::config;
use crate::process::supervisor;
use crate::tool::mail;

/// Runs LLM agents off RabbitMQ queues, and survives being killed at any instant.
#[derive(Parser)]
#[command(name = "currier", version)]
struct Arguments {
    #[command(flatten)]
    options: target::Options,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
enum Verb {
    /// Run the daemon
    Serve,
    /// Run an example, kill it in the middle of a turn, and watch it resume
    Demo(demo::Arguments),
    /// Write a small working project
    Init(init::Arguments),
    /// Try the broker, store, providers, tools, converters and runners
    Doctor(doctor::Arguments),
    /// Check the settings and definitions, without contacting anything
    Validate,
    /// Run one agent once, and print its answer
    Run(run::Arguments),
    /// Run the cases of *.test.yaml files, with no effect on anything
    Test(test::Arguments),
    /// Rerun recorded runs under other definitions or another model, with no effect on anything
    Compare(compare::Arguments),
    /// Put items on a queue
    Submit(submit::Arguments),
    /// Store and fetch inputs
    #[command(subcommand)]
    Hide(hide::Verb),
    /// Look at runs, and act on them
    Runs(WithJson<runs::Verb>),
    /// List, redrive and drop dead letters
    Dlq(WithJson<dlq::Verb>),
    /// List, pause, resume and empty queues, and try a message on one
    Queues(WithJson<queues::Verb>),
    /// Remove runs for good, with their later stages, children, forks and data
    Erase(erase::Arguments),
    /// List who did what, newest first
    Audit(audit::Arguments),
    /// Sum up runs, tokens and cost, by tenant, model, day and more
    Usage(usage::Arguments),
    /// Make the daemon read its definitions again, as SIGHUP does
    Reload,
    /// Look after the store
    #[command(subcommand)]
    Store(store::Verb),
    /// Write the settings for a leather project
    ImportLeather(import_leather::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, the OpenAPI document or a JSON Schema
    #[command(subcommand)]
    Describe(describe::Subject),
}

impl Verb {
    /// The commands that promise to contact nothing read no secret by running `pass`.
    fn may_run_pass(&self) -> bool {
        !matches!(
            self,
            Self::Validate
                | Self::ImportLeather(_)
                | Self::Test(test::Arguments { offline: true, .. })
                | Self::Queues(WithJson { verb: queues::Verb::Try(_), .. })
        )
    }

    /// Whether it works on a project's files, whatever daemon there is.
    fn is_local(&self) -> bool {
        matches!(
            self,
            Self::Serve
                | Self::Demo(_)
                | Self::Doctor(_)
                | Self::Validate
                | Self::Run(_)
                | Self::Test(_)
                | Self::Queues(WithJson { verb: queues::Verb::Try(_), .. })
        )
    }
}

/// A command whose every verb takes `--json`.
#[derive(clap::Args)]
struct WithJson<V: Subcommand> {
    #[command(subcommand)]
    verb: V,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub fn main() -> ExitCode {
    let raw: Vec<_> = std::env::args_os().collect();
    if raw.get(1).is_some_and(|verb| verb == supervisor::VERB) {
        return supervisor::main(&raw[2..]);
    }
    if raw.get(1).is_some_and(|verb| verb == mail::VERB) {
        return mail::main();
    }
    let (code, message) = match parse(raw).and_then(execute) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(message)) => (2, message),
        Err(failure) => (1, failure.into_message()),
    };
    for line in message.lines() {
        complain("error", line);
    }
    ExitCode::from(code)
}

fn parse(raw: Vec<OsString>) -> Result<Arguments> {
    let matches = Arguments::command().get_matches_from(raw);
    let Arguments { options, verb } = Arguments::from_arg_matches(&matches)?;
    if matches.value_source("url") == Some(ValueSource::CommandLine) && verb.is_local() {
        return Err(Failure::Usage("this command asks no daemon, so it takes no --url".into()));
    }
    Ok(Arguments { options: options.settled(&matches), verb })
}

/// Inlined into `main`, its large stack frame would be touched at each launch of a supervisor.
#[inline(never)]
fn execute(Arguments { options, verb }: Arguments) -> Result {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of aws-lc's time"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    if verb.may_run_pass() {
        config::allow_pass();
    }
    let path = || options.settings_file();
    let target = || options.target();
    crate::system::steady::watch()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        match verb {
            Verb::Serve => serve::main(&path()?).await,
            Verb::Demo(arguments) => demo::main(arguments).await,
            Verb::Validate => validate::main(&path()?),
            Verb::Run(arguments) => run::main(&path()?, arguments).await,
            Verb::Test(arguments) => test::main(&path()?, arguments).await,
            Verb::Compare(arguments) => compare::main(&path()?, &target()?, arguments).await,
            Verb::Submit(arguments) => submit::main(&target()?, arguments).await,
            Verb::Hide(verb) => hide::main(&target()?, verb).await,
            Verb::Store(verb) => store::main(&target()?, verb).await,
            Verb::Runs(arguments) => runs::main(&target()?, arguments).await,
            Verb::Dlq(arguments) => dlq::main(&target()?, arguments).await,
            Verb::Queues(arguments) => queues::main(&options, arguments).await,
            Verb::Erase(arguments) => erase::main(&target()?, arguments).await,
            Verb::Audit(arguments) => audit::main(&target()?, arguments).await,
            Verb::Usage(arguments) => usage::main(&target()?, arguments).await,
            Verb::Reload => reload::main(&target()?).await,
            Verb::Init(arguments) => init::main(arguments),
            Verb::Doctor(arguments) => doctor::main(&path()?, arguments).await,
            Verb::Completions { shell } => describe::completions(shell),
            Verb::Describe(subject) => describe::main(subject),
            Verb::ImportLeather(arguments) => import_leather::main(&arguments),
        }
    });
    runtime.shutdown_background();
    outcome
}
