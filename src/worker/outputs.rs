//! What an ending sends: which routes take it, where each copy goes, and its bytes.
//!
//! The result depends on the journal alone, so a copy made later has the same id and bytes.

use std::borrow::Cow;
use std::cell::OnceCell;

use serde_json::{Value, json};

use crate::clock::{self, Millis};
use crate::config::{Destination, Format, Plan, ROUTE_VARIABLES, Route};
use crate::item::{Item, Output, Source};
use crate::json::{Object, parse_untrusted};
use crate::route;
use crate::run::{self, Failure, Reason, State};
use crate::store::{Entry, Target};
use crate::telemetry::traces;
use crate::{digest, hide};

const ROUTING_KEY_BYTES: usize = 255;

pub struct Outputs<'a> {
    plan: &'a Plan,
    state: &'a State,
    /// Which of the run's endings this is, from 1.
    ending: u32,
    at: Millis,
    /// The answer, or an account of the failure.
    pub text: Cow<'a, str>,
    stop_reason: Reason,
    failure: Option<&'a Failure>,
    variables: OnceCell<Object>,
    hide_id: OnceCell<String>,
}

impl<'a> Outputs<'a> {
    pub fn of_answer(
        plan: &'a Plan,
        state: &'a State,
        answer: &'a str,
        stop_reason: Reason,
        at: Millis,
    ) -> Self {
        let (ending, text) = (state.deaths + 1, answer.into());
        Self {
            plan,
            state,
            ending,
            at,
            text,
            stop_reason,
            failure: None,
            variables: OnceCell::new(),
            hide_id: OnceCell::new(),
        }
    }

    pub fn of_failure(plan: &'a Plan, state: &'a State, failure: &'a Failure, at: Millis) -> Self {
        let text = format!(
            "{} failed on the item {} with {}: {}",
            plan.curing,
            state.item.id,
            failure.reason.as_str(),
            failure.detail
        );
        Self {
            text: text.into(),
            failure: Some(failure),
            ..Self::of_answer(plan, state, "", failure.reason.stop_reason(), at)
        }
    }

    /// Those of the ending that the run has come to, if it has.
    pub fn of_ended(plan: &'a Plan, state: &'a State) -> Option<Self> {
        match (&state.artifact, &state.failure, state.stop_reason?) {
            (Some(answer), _, stop_reason) => {
                Some(Self::of_answer(plan, state, &answer.text, stop_reason, state.updated_at))
            }
            (None, Some(failure), _) => Some(Self {
                ending: state.deaths,
                ..Self::of_failure(plan, state, failure, state.updated_at)
            }),
            (None, None, _) => None,
        }
    }

    /// One entry for each route that takes this ending, and for each item that waits for a reply.
    pub fn entries(&self) -> Vec<(Entry, Vec<u8>)> {
        let mut entries = Vec::new();
        for (position, route) in self.plan.routes.iter().enumerate() {
            let items = if matches!(route.to, Destination::Reply) { usize::MAX } else { 1 };
            for (number, item) in self.state.items().take(items).enumerate() {
                entries.extend(self.entry(position, route, number, item));
            }
        }
        entries
    }

    /// The replies to one of the run's items, sent to where `item` now asks for them.
    pub fn replies_to(&self, item: &Item) -> Vec<(Entry, Vec<u8>)> {
        let Some(number) = self.state.items().position(|own| own.id == item.id) else {
            return Vec::new();
        };
        let routes = self
            .plan
            .routes
            .iter()
            .enumerate()
            .filter(|(_, route)| matches!(route.to, Destination::Reply));
        routes.filter_map(|(position, route)| self.entry(position, route, number, item)).collect()
    }

    /// The item that an entry of this ending was made for.
    pub fn item_of(&self, id: &str) -> &Item {
        let number = id.split('.').nth(3).and_then(|number| number.parse().ok());
        number.and_then(|number| self.state.items().nth(number)).unwrap_or(&self.state.item)
    }

    fn entry(
        &self,
        position: usize,
        route: &Route,
        number: usize,
        item: &Item,
    ) -> Option<(Entry, Vec<u8>)> {
        // Dead letters are numbered without the `f`.
        let mut id = format!(
            "{}.{}.{}{position}",
            self.state.id,
            self.ending,
            if self.failure.is_some() { "f" } else { "" }
        );
        if number > 0 {
            id += &format!(".{number}");
        }
        let target = self.target(route, item, &id).transpose()?;
        let body = match route.to.sends_item() {
            true => self.item(&id, route, item),
            false => self.text.as_bytes().to_vec(),
        };
        let mut entry = Entry {
            route: route.name.clone(),
            retry_delay: Some(self.plan.retry_delay),
            give_up_after: route.give_up_after,
            traceparent: traces::downstream(self.state, self.ending),
            ..Entry::new(id, self.state, Target::Nowhere, &body)
        };
        entry.aim(target);
        Some((entry, body))
    }

    /// `None` when the route does not take this ending.
    pub fn target(&self, route: &Route, item: &Item, id: &str) -> Result<Option<Target>, String> {
        let is_cycle = self.failure.is_some_and(|failure| failure.reason == Reason::TooManyHops);
        let reply_to = item.reply_to.as_ref().filter(|queue| !queue.is_empty());
        if self.state.is_muted()
            || !route.on.includes(self.failure.is_some())
            || (matches!(route.to, Destination::Reply) && reply_to.is_none())
            || (is_cycle
                && matches!(route.to, Destination::Queue { .. } | Destination::Exchange { .. }))
            || !route.when.as_ref().map_or(Ok(true), |when| when.holds(self.variables()))?
        {
            return Ok(None);
        }
        let correlation_id = item.correlation_id.clone();
        Ok(Some(match &route.to {
            Destination::Queue { queue, .. } => {
                self.group_key(route)?;
                Target::Queue { queue: queue.clone(), correlation_id }
            }
            Destination::Exchange { exchange, routing_key } => {
                let routing_key = routing_key.render(self.variables())?;
                if routing_key.len() > ROUTING_KEY_BYTES {
                    return Err(format!("the routing key is over {ROUTING_KEY_BYTES} bytes"));
                }
                Target::Exchange { exchange: exchange.clone(), routing_key, correlation_id }
            }
            Destination::Reply => Target::Reply {
                reply_to: reply_to.cloned().unwrap_or_default(),
                message_id: id.to_owned(),
                correlation_id,
            },
            Destination::File { folder, name } => Target::File {
                folder: folder.clone(),
                name: route::file_name(name, self.variables())?,
            },
            Destination::Http(post) => {
                let mut variables = Object::new();
                for field in post.headers.values().chain([&post.url]) {
                    variables.extend(field.select(self.variables())?);
                }
                Target::Http { post: post.clone(), variables }
            }
            Destination::Notify { backend } => {
                Target::Notify { backend: backend.clone(), parts_sent: 0 }
            }
        }))
    }

    fn group_key(&self, route: &Route) -> Result<Option<String>, String> {
        match &route.to {
            Destination::Queue { group_key: Some(key), .. } => {
                key.render(self.variables()).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn item(&self, id: &str, route: &Route, input: &Item) -> Vec<u8> {
        let output = Output {
            id,
            input,
            hide_id: self.hide_id.get_or_init(|| hide::id_for(&digest::of(self.text.as_bytes()))),
            answer: &self.text,
            curing_name: &self.plan.curing,
            agent_name: &self.plan.agent.name,
            group_key: self.group_key(route).unwrap_or_default(),
            source: Source {
                run_id: self.state.id.to_string(),
                item_id: &self.state.item.id,
                item_ids: self.state.items().map(|item| item.id.as_str()).collect(),
                stop_reason: self.stop_reason.as_str(),
                reason: self.failure.map(|failure| failure.reason.as_str()),
            },
            traceparent: traces::downstream(self.state, self.ending),
            unix_seconds: self.at / 1000,
        };
        output.to_bytes()
    }

    /// The payload's own names, and over them those of `ROUTE_VARIABLES`.
    fn variables(&self) -> &Object {
        self.variables.get_or_init(|| {
            let (state, text) = (self.state, self.text.trim());
            let answer = match parse_untrusted(run::without_fence(text).as_bytes()) {
                _ if self.failure.is_some() => Value::Null,
                Ok(json @ (Value::Object(_) | Value::Array(_))) => json,
                _ => text.into(),
            };
            let values: [Value; ROUTE_VARIABLES.len()] = [
                answer,
                text.into(),
                state.item.payload.clone().into(),
                self.stop_reason.as_str().into(),
                json!(self.failure.map(|failure| failure.reason)),
                json!(self.failure.map(|failure| &failure.detail)),
                json!(state.item.id),
                json!(state.id),
                json!(state.item.correlation_id),
                json!(state.item.hide_id),
                json!(state.queue),
                json!(self.plan.curing),
                json!(self.plan.agent.name),
                clock::timestamp(self.at).strftime("%Y-%m-%d").to_string().into(),
            ];
            let mut variables = state.item.payload.clone();
            variables.extend(ROUTE_VARIABLES.map(str::to_owned).into_iter().zip(values));
            variables
        })
    }
}

impl Destination {
    /// Whether it gets a QueueItem, rather than the bare text.
    pub(super) fn sends_item(&self) -> bool {
        match self {
            Self::Queue { .. } | Self::Exchange { .. } | Self::Reply => true,
            Self::Http(post) => post.format == Format::Json,
            Self::File { .. } | Self::Notify { .. } => false,
        }
    }
}
