//! What a recording keeps of a request: enough to find it again, and to say how another differs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::data::{digest, text};
use crate::run::{self, Message, Request};

/// Of each text. A difference further on is still found, but cannot be quoted.
const KEPT_BYTES: usize = 8 * 1024;
const QUOTED_BYTES: usize = 90;

#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    /// Of all that the model is shown, tools' results included.
    pub digest: String,
    /// Of the conversation up to the model's last reply.
    before: String,
    /// The texts that follow that reply, the prompt, the tools and the settings, by what a person
    /// would call them.
    parts: BTreeMap<String, String>,
}

/// The run's own time is left out, or a prompt with `{{now}}` would never be found again.
fn timeless(text: &str, request: &Request) -> String {
    text.replace(&run::written_time(request.now), "{{now}}")
}

/// Without what a tool returned, which tends to hold times and ids that differ in every run.
fn outline(message: &Message, request: &Request) -> Value {
    match message {
        Message::User(text, files) if files.is_empty() => json!(timeless(text, request)),
        Message::User(text, files) => {
            json!([timeless(text, request), Vec::from_iter(files.iter().map(|file| &file.hide_id))])
        }
        Message::Assistant(reply) => json!([
            reply.text,
            reply.calls.iter().map(|call| [&call.name, &call.arguments]).collect::<Vec<_>>()
        ]),
        Message::Tool { failed, .. } => json!(failed),
    }
}

/// Of the prompts, the tools' names and the earlier replies.
pub fn key(request: &Request) -> String {
    let messages: Vec<_> = request.messages.iter().map(|said| outline(said, request)).collect();
    let tools: Vec<_> = request.tools.iter().map(|tool| &tool.name).collect();
    digest::of_json(json!([timeless(&request.system, request), tools, messages]))
}

impl Asked {
    pub fn of(request: &Request) -> Self {
        let is_reply = |message: &Message| matches!(message, Message::Assistant(_));
        let newest = request.messages.iter().rposition(is_reply).map_or(0, |last| last + 1);
        let (earlier, newest) = request.messages.split_at(newest);
        let earlier: Vec<_> = earlier.iter().map(|said| outline(said, request)).collect();
        let model = &request.model;
        let settings = json!({
            "model": model.name,
            "temperature": model.temperature,
            "reasoning_effort": model.reasoning_effort,
            "thinking": model.thinking,
        });
        let mut parts = BTreeMap::from([
            ("the system prompt".to_owned(), timeless(&request.system, request)),
            ("the choice of model".to_owned(), settings.to_string()),
        ]);
        for tool in &request.tools {
            let definition = format!("{}\n{}", tool.description, tool.parameters.json());
            parts.insert(format!("the tool {}", tool.name), definition);
        }
        for (number, message) in (1..).zip(newest) {
            parts.extend(match message {
                Message::User(text, _) => {
                    Some((format!("message {number}"), timeless(text, request)))
                }
                Message::Tool { text, .. } => Some((format!("result {number}"), text.to_string())),
                Message::Assistant(_) => None,
            });
            for file in message.files() {
                let content = parts.entry(format!("the file {}", file.label())).or_default();
                content.push_str(&file.hide_id);
            }
        }
        let digest = digest::of_json(json!([key(request), parts]));
        for part in parts.values_mut().filter(|part| part.len() > KEPT_BYTES) {
            *part = format!("{}\n… {}", text::head(part, KEPT_BYTES), digest::of(part.as_bytes()));
        }
        Self { digest, before: digest::of_json(earlier.into()), parts }
    }

    /// How this differs from the nearest of `recorded`. `None` if there are none.
    pub fn difference<'a>(&self, recorded: impl Iterator<Item = &'a Self>) -> Option<String> {
        let distance = |other: &&Self| (other.before != self.before, self.changes(other).count());
        let nearest = recorded.min_by_key(distance)?;
        if nearest.before != self.before {
            return Some("no recorded request follows the same conversation".into());
        }
        let mut changes = self.changes(nearest);
        let first = changes.next().unwrap_or_else(|| "the input's files differ".into());
        Some(match changes.count() {
            0 => first,
            more => format!("{first}; {more} more of its parts differ"),
        })
    }

    fn changes<'a>(&'a self, recorded: &'a Self) -> impl Iterator<Item = String> {
        let changed = self.parts.iter().filter_map(|(name, now)| match recorded.parts.get(name) {
            None => Some(format!("{name} is new")),
            Some(then) => (then != now).then(|| quote(name, then, now)),
        });
        let gone = recorded.parts.keys().filter(|name| !self.parts.contains_key(*name));
        changed.chain(gone.map(|name| format!("{name} is gone")))
    }
}

/// From a little before the first place where the two texts part.
fn quote(name: &str, then: &str, now: &str) -> String {
    let common = then.bytes().zip(now.bytes()).take_while(|(one, other)| one == other).count();
    let common = &now[..now.floor_char_boundary(common)];
    if common.len() >= KEPT_BYTES {
        return format!("{name} differs after its first {KEPT_BYTES} bytes");
    }
    let line = common.matches('\n').count() + 1;
    let start_of_line = common.rfind('\n').map_or(0, |end| end + 1);
    let start = start_of_line.max(common.len() - text::tail(common, QUOTED_BYTES / 3).len());
    let dots = if start > start_of_line { "…" } else { "" };
    let [then, now] = [then, now].map(|whole| text::line(&whole[start..], QUOTED_BYTES));
    format!("{name} differs in line {line}: it was `{dots}{then}`, and is `{dots}{now}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_quoted_from_just_before_it_and_never_inside_a_character() {
        let long = "é".repeat(40);
        let quoted = quote("it", &format!("a\n{long}é."), &format!("a\n{long}è."));
        let lead = "é".repeat(15);
        assert_eq!(quoted, format!("it differs in line 2: it was `…{lead}é.`, and is `…{lead}è.`"));
        assert_eq!(quote("it", "a", "a\nb"), "it differs in line 1: it was `a`, and is `a b`");
    }
}
