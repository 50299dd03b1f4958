//! What `submit` makes its items from. All of it is checked before anything is sent.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt as _;

use crate::cli::{Failure, Result, complain, input};
use crate::data::item::{self, Fallbacks};
use crate::data::json::{self, Object};
use crate::data::limits::{Limits, LineLimit};
use crate::data::{digest, text};

const FAULTS_SHOWN: usize = 20;

pub enum Source {
    File(PathBuf),
    Text(String),
    Stored(Option<String>),
    /// `repeat` counts the identical lines before it.
    Record {
        place: String,
        fields: Object,
        repeat: usize,
    },
}

impl Source {
    pub fn label(&self) -> String {
        match self {
            Self::File(path) if path != Path::new("-") => path.display().to_string(),
            Self::Record { place, .. } => place.clone(),
            _ => String::new(),
        }
    }

    pub fn is_in_conversation(&self) -> bool {
        matches!(self, Self::Record { fields, .. } if fields.get("conversation_id").is_some_and(|id| !id.is_null()))
    }
}

pub fn files(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let paths = without_folders(paths)?;
    if paths
        .iter()
        .any(|path| path.extension().is_some_and(|suffix| suffix == "jsonl" || suffix == "ndjson"))
    {
        complain("note", "each file becomes one item; add --jsonl for an item from each line");
    }
    Ok(paths.into_iter().map(Source::File).collect())
}

/// A folder stands for the files under it, by name, without the hidden ones.
fn without_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let unreadable = |error: &dyn std::fmt::Display| {
            Failure::Usage(format!("cannot read {}: {error}", path.display()))
        };
        if path == Path::new("-") || !path.metadata().map_err(|error| unreadable(&error))?.is_dir()
        {
            files.push(path.clone());
            continue;
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let before = files.len();
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            let entry = entry.map_err(|error| unreadable(&error))?;
            files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
        if files.len() == before {
            return Err(Failure::Usage(format!("the folder {} has no files", path.display())));
        }
    }
    Ok(files)
}

pub async fn records(paths: &[PathBuf], limits: &Limits) -> Result<Vec<Source>> {
    let mut records = Vec::new();
    let mut faults = Vec::new();
    let mut seen = HashMap::<String, usize>::new();
    for path in without_folders(paths)? {
        let bytes = read_lines(&path, limits).await?;
        let name = path.display();
        let text = text::decode(&bytes)
            .ok_or_else(|| Failure::Usage(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
        if text.trim_start().starts_with('[') {
            return Err(Failure::Usage(format!(
                "{name} starts a JSON array, not JSON Lines; `jq -c '.[]'` converts one"
            )));
        }
        let text = text.replace("\r\n", "\n");
        // Files that were joined keep their byte order marks.
        let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}'));
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty()) {
            match fields(line, limits) {
                Ok(fields) => {
                    let count = seen.entry(digest::of_json(fields.clone().into())).or_default();
                    records.push(Source::Record {
                        place: format!("{name}:{number}"),
                        fields,
                        repeat: *count,
                    });
                    *count += 1;
                }
                Err(cause) => faults.push(format!("{name}:{number}: {cause}")),
            }
        }
    }
    match faults.len() {
        0 if records.is_empty() => Err(Failure::Usage("the input has no records".into())),
        0 => Ok(records),
        count => {
            faults.truncate(FAULTS_SHOWN);
            Err(Failure::Usage(format!(
                "{}\n{count} bad record(s); nothing was submitted",
                faults.join("\n")
            )))
        }
    }
}

async fn read_lines(path: &Path, limits: &Limits) -> Result<Vec<u8>> {
    // UTF-16 takes up to twice the bytes. The exact check comes with each line's parsing.
    let mut limit = LineLimit::new(limits.item_bytes.saturating_mul(2));
    let mut parts = input::open(path).await?;
    let mut bytes = Vec::new();
    while let Some(part) = parts.try_next().await? {
        if limit.is_broken_by(&part) {
            return Err(Failure::Usage(format!(
                "{} has a line of over {} bytes (limits.item_bytes); nothing was submitted",
                path.display(),
                limits.item_bytes
            )));
        }
        bytes.extend_from_slice(&part);
    }
    Ok(bytes)
}

fn fields(line: &str, limits: &Limits) -> std::result::Result<Object, String> {
    let item = item::parse(line.as_bytes(), Fallbacks::default(), limits)
        .map_err(|invalid| invalid.detail.replace(" at line 1 column", " at column"))?
        .item;
    let mut fields: Object =
        json::parse_trusted(line.as_bytes()).map_err(|error| error.to_string())?;
    if item.hide_id.is_none() && item.payload.is_empty() {
        return Err(r#"the record has no `hide`, `hide_id` or `payload`; write it as {"hide": {"text": "…"}}"#.into());
    }
    // A numeric id counts as its text.
    if let Some(id) = fields.get_mut("id").filter(|id| id.is_number()) {
        *id = item.id.into();
    }
    Ok(fields)
}
