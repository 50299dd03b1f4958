//! A fake OpenAI-compatible model. Its reply depends on the request alone, never on how many came
//! before, so a call that is repeated after a crash gets the same reply. Whatever its script, it
//! refuses what the real services would.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::fake::Hold;
use super::services::{self, Exchange, Move, Seen};
use super::{Fake, Reply, Request, text};

/// The body of one chat completion request.
#[derive(Clone, Debug, PartialEq)]
pub struct Chat(pub Value);

impl Chat {
    pub fn of(request: &Request) -> Self {
        Self(request.json())
    }

    fn messages(&self, role: &str) -> impl Iterator<Item = &Value> {
        let messages = self.0["messages"].as_array().unwrap().iter();
        messages.filter(move |message| message["role"] == role)
    }

    /// The text of every message with this role.
    pub fn said_by(&self, role: &str) -> Vec<&str> {
        let contents = self.messages(role).map(|message| &message["content"]);
        contents.map(text).collect()
    }

    /// The first user message, which holds the hide.
    pub fn input(&self) -> &str {
        self.said_by("user")[0]
    }

    /// How many replies the model has already given in this run.
    pub fn round(&self) -> usize {
        self.messages("assistant").count()
    }

    /// As a tokenizer might count: one for each digit, and one for any other four bytes.
    pub fn tokens(&self) -> usize {
        let text = format!("{}{}", self.0["messages"], self.0["tools"]);
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        digits + (text.len() - digits) / 4
    }

    /// What Ollama lets its model see, and counts. It drops the oldest messages but for the system's
    /// and the last. If that is not enough, it keeps only the end, of half the window.
    fn cut_to(&self, window: usize) -> (Self, usize) {
        let mut seen = self.clone();
        while seen.tokens() > window {
            let messages = seen.0["messages"].as_array_mut().unwrap();
            let oldest = messages.iter().position(|message| message["role"] != "system").unwrap();
            if oldest + 1 == messages.len() {
                let last = text(&messages[oldest]["content"]);
                let end = &last[last.len().saturating_sub(window / 2)..];
                *messages = vec![json!({"role": "user", "content": end})];
                return (seen, window / 2 + 2);
            }
            messages.remove(oldest);
        }
        let tokens = seen.tokens();
        (seen, tokens)
    }

    pub fn offered_tools(&self) -> Vec<&str> {
        let tools = self.0["tools"].as_array().into_iter().flatten();
        tools.map(|tool| text(&tool["function"]["name"])).collect()
    }
}

pub fn answer(text: &str) -> Reply {
    completion(&json!({"role": "assistant", "content": text}), "stop")
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    calls(&[(tool, arguments)])
}

/// Call ids restart in every reply, as they do on some real servers.
pub fn calls(calls: &[(&str, Value)]) -> Reply {
    let calls = calls.iter().enumerate().map(|(index, (tool, arguments))| {
        let function = json!({"name": tool, "arguments": arguments.to_string()});
        json!({"id": format!("call_{index}"), "type": "function", "function": function})
    });
    let calls: Vec<_> = calls.collect();
    let message = json!({"role": "assistant", "content": null, "tool_calls": calls});
    completion(&message, "tool_calls")
}

fn completion(message: &Value, finish_reason: &str) -> Reply {
    Reply::json(&json!({
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13},
    }))
}

pub struct Model {
    pub server: Fake,
    exchanges: Arc<Mutex<Vec<Exchange>>>,
}

impl Model {
    /// Until it is given a script, it answers `Re: ` and the input.
    pub async fn start() -> Self {
        let model = Self { server: Fake::start().await, exchanges: Arc::default() };
        model.reply_with(|chat| answer(&format!("Re: {}", chat.input())));
        model
    }

    pub fn url(&self) -> String {
        format!("{}/v1", self.server.url)
    }

    pub fn reply_with(&self, script: impl Fn(&Chat) -> Reply + Send + 'static) {
        self.server.reply_with(move |request| {
            let chat = Chat::of(request);
            services::refusal(request, &chat.0).unwrap_or_else(|| script(&chat))
        });
    }

    /// Plays the maker's service for the request's path and model, whole or streamed as it asks.
    pub fn play(&self, script: impl Fn(&Seen) -> Move + Send + 'static) {
        let exchanges = self.exchanges.clone();
        self.server.reply_with(move |request| {
            let reply = services::serve(request, &script);
            exchanges.lock().unwrap().push(Exchange::of(request, &reply));
            reply
        });
    }

    /// All that `play` has answered.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.exchanges.lock().unwrap().clone()
    }

    /// The bodies that `play` took.
    pub fn taken(&self) -> Vec<Value> {
        let taken = self.exchanges().into_iter().filter(|exchange| exchange.status == 200);
        taken.map(|exchange| exchange.request).collect()
    }

    /// What `play` said of the others.
    pub fn refusals(&self) -> Vec<String> {
        let refused = self.exchanges().into_iter().filter(|exchange| exchange.status != 200);
        refused.map(|exchange| exchange.reply).collect()
    }

    /// Plays Ollama: `script` sees only what fits `window`, and `/api/ps` tells that once a request
    /// has loaded the model.
    pub fn play_ollama(&self, window: usize, script: impl Fn(&Chat) -> Reply + Send + 'static) {
        let is_loaded = Arc::new(AtomicBool::new(false));
        let loads = is_loaded.clone();
        self.reply_with(move |chat| {
            loads.store(true, Ordering::Relaxed);
            let (seen, tokens) = chat.cut_to(window);
            script(&seen).counting(tokens)
        });
        self.server.describe_with(move |request| match request.uri.path() {
            "/api/ps" if is_loaded.load(Ordering::Relaxed) => {
                Reply::json(&json!({"models": [{"name": "fake:latest", "context_length": window}]}))
            }
            "/api/ps" => Reply::json(&json!({"models": []})),
            "/v1/models" => Reply::json(&json!({"data": [{"id": "fake:latest"}]})),
            _ => Reply::new(404, "404 page not found"),
        });
    }

    /// Gives every run these replies, one a round. The last one repeats.
    pub fn script<const N: usize>(&self, replies: [Reply; N]) {
        self.reply_with(move |chat| replies[chat.round().min(N - 1)].clone());
    }

    /// Gives `first` to the run about `input`, then HTTP 500. Other requests succeed, so the failure
    /// is the item's own and not an outage.
    pub fn fail_after(&self, first: Reply, input: &'static str) {
        self.reply_with(move |chat| match chat.round() {
            _ if chat.input() != input => answer("Fine."),
            0 => first.clone(),
            _ => Reply::new(500, "the model fell over"),
        });
    }

    pub fn hold(&self, matches: impl Fn(&Chat) -> bool + Send + 'static) -> Hold {
        self.server.hold(move |request| matches(&Chat::of(request)))
    }

    pub fn chats(&self) -> Vec<Chat> {
        self.server.requests().iter().map(Chat::of).collect()
    }

    pub fn last_chat(&self) -> Chat {
        self.chats().pop().expect("the model was never called")
    }

    /// The round of each call about this input: `[0, 1, 1]` means that the second was repeated.
    pub fn rounds_about(&self, input: &str) -> Vec<usize> {
        let chats = self.chats();
        let about = chats.iter().filter(|chat| chat.input() == input);
        about.map(Chat::round).collect()
    }

    pub async fn wait_for_calls(&self, count: usize) {
        self.server.wait_for_requests(count).await;
    }
}
