//! What a run knows of its files. It holds references alone: the worker loads the bytes for each call.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::Event;
use super::message::Message;
use super::paging::Passage;
use super::request::Request;
use super::state::State;
use super::wording;
use crate::config::ProviderSettings;
use crate::data::digest;
use crate::data::file::{File, FileRef, ReadAs};
use crate::data::json::is_default;
use crate::data::media::Medium;

/// A server's refusal that has one of these words is about a file of that medium.
const BLAMING: [(Medium, &[&str]); 2] = [
    (Medium::Image, &["image", "images", "vision", "multimodal", "modal"]),
    (Medium::Pdf, &["pdf", "pdfs", "document", "file", "multimodal", "modal"]),
];

/// What a converter made of a file. Part of the store's format, as is `Refused`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conversion {
    pub hide_id: String,
    pub media_type: String,
    /// The hide that holds the text.
    pub text_id: String,
    /// An e-mail's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attachments: Vec<FileRef>,
}

/// A provider would not take these files, though its `media` lists them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refused {
    pub provider: String,
    pub hide_ids: Vec<String>,
    pub said: String,
}

#[derive(Debug, Default)]
pub struct Files {
    /// Every one that the run has read.
    pub read: Vec<File>,
    /// Those of earlier runs of the conversation.
    pub(super) recalled: Vec<File>,
    /// Those that tools returned, read or not.
    pub(super) returned: Vec<FileRef>,
    /// The hides in which texts and files were put together.
    pub(super) joined: Vec<String>,
    pub(super) conversions: Vec<Conversion>,
    pub substitutes: Substitutes,
}

/// What goes to a provider that does not take a native file.
#[derive(Debug, Clone, Default)]
pub struct Substitutes {
    /// By the file's hide. `None` where there is no text to give.
    pub(super) texts: BTreeMap<String, Option<Arc<str>>>,
    pub(super) refusals: Vec<Refused>,
}

impl Substitutes {
    pub fn is_sought_for(&self, file: &File) -> bool {
        self.texts.contains_key(&file.hide_id)
    }

    pub fn text_for(&self, file: &File) -> Option<&Arc<str>> {
        self.texts.get(&file.hide_id)?.as_ref()
    }

    /// What the provider said, if it has refused the file.
    pub fn refusal(&self, provider: &str, file: &File) -> Option<&str> {
        let is_it =
            |one: &&Refused| one.provider == provider && one.hide_ids.contains(&file.hide_id);
        self.refusals.iter().find(is_it).map(|refused| refused.said.as_str())
    }

    pub fn is_needed(&self, name: &str, provider: &ProviderSettings, file: &File) -> bool {
        !provider.takes(file) || self.refusal(name, file).is_some()
    }
}

impl Files {
    pub fn conversion_of(&self, file: &File) -> Option<&Conversion> {
        let is_it =
            |made: &&Conversion| made.hide_id == file.hide_id && made.media_type == file.media_type;
        self.conversions.iter().find(is_it)
    }

    pub(super) fn note(&mut self, passage: &Passage) {
        self.joined.extend(passage.joined_id.clone());
        for file in &passage.files {
            let is_same =
                |known: &&mut File| known.hide_id == file.hide_id && known.name == file.name;
            match self.read.iter_mut().find(is_same) {
                Some(known) if !file.is_from_tool && file.read_as != ReadAs::Repeat => {
                    *known = file.clone()
                }
                Some(_) => {}
                None => self.read.push(file.clone()),
            }
        }
    }

    pub(super) fn hide_ids(&self) -> impl Iterator<Item = &String> {
        let attachments = self.conversions.iter().flat_map(|made| &made.attachments);
        (self.read.iter().map(|file| &file.hide_id))
            .chain(self.returned.iter().chain(attachments).map(|file| &file.hide_id))
            .chain(self.conversions.iter().map(|made| &made.text_id))
            .chain(&self.joined)
    }

    /// What a harness finds in its folder, each with its path from the folder of its inputs.
    pub(super) fn in_folder(&self) -> Vec<(String, File)> {
        let placed = |file: &File| {
            let mark = &digest::of(file.hide_id.as_bytes())[..8];
            (format!("files/{mark}-{}", file.safe_name()), file.clone())
        };
        let mut seen = HashSet::new();
        let all = self.recalled.iter().chain(&self.read).map(placed);
        all.filter(|(path, _)| seen.insert(path.clone())).collect()
    }
}

impl Passage {
    pub(super) fn native_files(&self) -> Vec<File> {
        self.files.iter().filter(|file| file.read_as == ReadAs::Native).cloned().collect()
    }
}

impl State {
    /// The files that the agent is given with its input.
    pub fn input_files(&self) -> &[FileRef] {
        self.group.as_ref().map_or(&self.item.files, |group| &group.files)
    }

    /// The hide with all the text of the input, that of its files included.
    pub fn input_text(&self) -> Option<&String> {
        self.input.as_ref().and_then(|input| input.joined_id.as_ref()).or(self.input_hide())
    }

    /// What items name, whether or not it has been read.
    pub(super) fn named_files(&self) -> impl Iterator<Item = &FileRef> {
        let of_members = self.members().flat_map(|member| &member.files);
        of_members.chain(self.messages.iter().flat_map(|message| &message.files))
    }

    /// As they came, so an e-mail stands for its attachments.
    pub fn files_to_pass_on(&self) -> Vec<FileRef> {
        let whole = self.files.read.iter().filter(|file| !file.is_attachment);
        let as_named = |file: &File| FileRef {
            name: file.name.clone(),
            hide_id: file.hide_id.clone(),
            media_type: Some(file.media_type.clone()),
            ..FileRef::default()
        };
        let mut seen = HashSet::new();
        let all = self.named_files().cloned().chain(whole.map(as_named));
        all.filter(|file| seen.insert((file.hide_id.clone(), file.name.clone()))).collect()
    }

    /// One that the model has been shown, and may ask for again.
    pub(super) fn shown_file(&self, hide_id: &str) -> Option<&File> {
        self.entries().flat_map(|entry| entry.files()).find(|file| file.hide_id == hide_id)
    }

    pub(super) fn take_substitute(&mut self, hide_id: &str, text: Option<&Passage>) {
        let said = text.map(|passage| passage.text.clone());
        self.files.substitutes.texts.insert(hide_id.to_owned(), said);
    }

    pub(super) fn take_refusal(&mut self, refused: &Refused) {
        self.files.substitutes.refusals.push(refused.clone());
        self.start_over_if_unanswered();
    }
}

impl Request {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.messages.iter().flat_map(Message::files)
    }

    /// The hides of the files that this provider is given text for.
    pub fn files_as_text(&self, name: &str, provider: &ProviderSettings) -> Vec<String> {
        let untaken = self.files().filter(|file| self.substitutes.is_needed(name, provider, file));
        untaken.map(|file| file.hide_id.clone()).collect()
    }

    /// Whether the provider would miss none of the files.
    pub fn can_go_to(&self, name: &str, provider: &ProviderSettings) -> bool {
        let substitutes = &self.substitutes;
        self.files().all(|file| {
            !substitutes.is_needed(name, provider, file) || substitutes.text_for(file).is_some()
        })
    }

    pub fn substitute(&mut self, hide_ids: &[String]) {
        for message in &mut self.messages {
            let (Message::User(text, files) | Message::Tool { text, files, .. }) = message else {
                continue;
            };
            for file in files.extract_if(.., |file| hide_ids.contains(&file.hide_id)) {
                let said = self.substitutes.text_for(&file).map_or("", |said| said);
                *text = format!("{text}\n\n{}", wording::substitute(&file, said)).into();
            }
        }
    }

    /// If the server's words blame files, the event that says which: those that it had not taken
    /// before, or else all. The run then goes on as it would with a provider that takes no such file.
    pub fn files_refused(&self, provider: &str, said: &str) -> Option<Event> {
        let lower = said.to_lowercase();
        let words: Vec<_> = lower.split(|letter: char| !letter.is_alphanumeric()).collect();
        let is_blamed = |file: &&File| {
            let mut signs = BLAMING.iter().filter(|(medium, _)| Some(*medium) == file.medium());
            signs.any(|(_, signs)| signs.iter().any(|sign| words.contains(sign)))
        };
        let blamed_in = |messages: &[Message]| -> Vec<String> {
            let files = messages.iter().flat_map(Message::files).filter(is_blamed);
            files.map(|file| file.hide_id.clone()).collect()
        };
        let last_reply = self.messages.iter().rposition(|one| matches!(one, Message::Assistant(_)));
        let hide_ids = [last_reply.unwrap_or_default(), 0]
            .into_iter()
            .map(|from| blamed_in(&self.messages[from..]))
            .find(|hide_ids| !hide_ids.is_empty())?;
        let provider = provider.to_owned();
        Some(Event::FilesRefused(Refused { provider, hide_ids, said: said.to_owned() }))
    }
}
