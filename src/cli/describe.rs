//! `currier completions` and `currier describe`: references that are made from the code.

use std::io::Write as _;

use clap::CommandFactory as _;
use clap::builder::PossibleValuesParser;

use super::{Arguments, Result, say};
use crate::{api, config};

#[derive(clap::Subcommand)]
pub enum Subject {
    /// The manual page, in roff
    Man,
    /// The HTTP API, as OpenAPI 3.1
    Openapi,
    /// The JSON Schema of a kind of file; `agent` is the front matter
    Schema {
        #[arg(value_parser = PossibleValuesParser::new(config::FILE_KINDS.map(|(kind, _)| kind)))]
        kind: String,
    },
}

pub fn main(subject: Subject) -> Result {
    match subject {
        Subject::Man => print(&manual()?),
        Subject::Openapi => say(format_args!("{:#}", api::openapi())),
        Subject::Schema { kind } => {
            say(format_args!("{:#}", config::file_schema(&kind).unwrap_or_default()))
        }
    }
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "currier", &mut script);
    print(&script);
    Ok(())
}

/// A reader that has seen enough is no error.
fn print(bytes: &[u8]) {
    let _ = std::io::stdout().write_all(bytes);
}

/// One page, with a part for each command.
fn manual() -> std::io::Result<Vec<u8>> {
    let mut root = Arguments::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    root.build();
    let man = clap_mangen::Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for command in root.get_subcommands() {
        write_command(&mut page, command)?;
    }
    writeln!(
        page,
        ".SH EXIT STATUS\n0 is success, 1 is failure, and 2 is bad usage or configuration."
    )?;
    Ok(page)
}

fn write_command(page: &mut Vec<u8>, command: &clap::Command) -> std::io::Result<()> {
    if command.has_subcommands() {
        for subcommand in command.get_subcommands() {
            write_command(page, subcommand)?;
        }
        return Ok(());
    }
    let man = clap_mangen::Man::new(command.clone());
    let mut parts = Vec::new();
    man.render_description_section(&mut parts)?;
    writeln!(parts, ".PP")?;
    man.render_synopsis_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    writeln!(page, ".SS \"{}\"", command.get_bin_name().unwrap_or_default())?;
    for line in String::from_utf8_lossy(&parts).lines().filter(|line| !line.starts_with(".SH")) {
        writeln!(page, "{line}")?;
    }
    Ok(())
}
