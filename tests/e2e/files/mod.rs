//! PDFs, images, e-mail and office files, with the real `pdftotext`.

mod converters;
mod example;
mod keeping;
mod mail;
mod native;
mod passing;
mod sources;
mod tools;
mod unreadable;

use serde_json::{Value, json};

use crate::support::documents::*;
use crate::support::*;

const DOCX: &str = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";

/// Stands for an office file, whose converter is a script.
const OFFICE_FILE: &[u8] = b"PK\x03\x04\xff\0Quarterly report";

/// Its provider is of this kind, and its model answers with the newest text that it is shown.
async fn project_on(kind: &str) -> Project {
    echoing(Project::embedded().await, kind)
}

fn echoing(project: Project, kind: &str) -> Project {
    project.set("providers.default.kind", kind);
    project.curing("triage", "tickets", "replies", "max_attempts: 1");
    project.model.play(|seen| Move::Say(seen.newest.into()));
    project.with_poppler()
}

fn shell(script: &str) -> Value {
    json!({"program": "/bin/sh", "args": ["-c", script]})
}

/// Converts `OFFICE_FILE`, and notes each time that it does.
fn convert_office_files(project: &Project) {
    project.set("converters", json!({DOCX: shell("echo x >> converted; tail -c +7")}));
}

/// The files of the model's last request.
fn last_files(project: &Project) -> Vec<Vec<u8>> {
    files_in(project.model.taken().last().unwrap())
}

/// `name read_as` for each of a run's files.
fn reading(run: &Value) -> Vec<String> {
    let files = run["files"].as_array().unwrap().iter();
    files.map(|file| format!("{} {}", text(&file["name"]), text(&file["read_as"]))).collect()
}

async fn count_of(daemon: &Daemon, run: &Value, event: &str) -> usize {
    daemon.api.events(run).await.iter().filter(|one| one["type"] == event).count()
}

fn with_text(mut item: Value, text: &str) -> Value {
    item["hide"]["text"] = text.into();
    item
}

fn write_file(project: &Project, name: &str, bytes: &[u8]) {
    std::fs::write(project.path(name), bytes).unwrap();
}
