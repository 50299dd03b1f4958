//! What an ending sends: which routes take it, where each copy goes, and its bytes.
//!
//! The result depends on the journal alone, so a copy made later has the same id and bytes.

mod shaping;

use std::borrow::Cow;
use std::cell::OnceCell;

use serde_json::{Value, json};

use crate::config::{
    CHECKOUT_VARIABLES, Cargo, Condition, Destination, Plan, ROUTE_VARIABLES, Route, Shape,
};
use crate::data::item::Item;
use crate::data::json::Object;
use crate::data::output::{Output, Source};
use crate::data::{digest, hide};
use crate::route;
use crate::run::{self, Failure, Reason, SideEffect, State};
use crate::store::{Envelope, OutboxEntry, Target};
use crate::system::clock::{self, Millis};
use crate::system::in_flight;
use crate::telemetry::traces;

const ROUTING_KEY_BYTES: usize = 255;

const MOST_IDS_IN_A_REPLY: usize = 100;

const NOT_JSON: &str = "`when` reads a field of the answer, but the answer is not JSON that has fields, and no other route takes it";

pub struct Outputs<'a> {
    plan: &'a Plan,
    state: &'a State,
    /// Which of the run's endings this is, from 1.
    ending: u32,
    at: Millis,
    /// The answer, or an account of the failure.
    pub text: Cow<'a, str>,
    /// Only the bytes of a route that sends it need it.
    patch: Option<&'a str>,
    stop_reason: Reason,
    failure: Option<&'a Failure>,
    /// Beside the plan's, those whose templates and conditions `variables` must serve.
    routes: &'a [Route],
    variables: OnceCell<Object>,
    /// The same, with the answer's fenced block as `answer`, if other text surrounds one.
    variables_of_block: OnceCell<Option<Object>>,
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
        Self {
            plan,
            state,
            ending: state.deaths + 1,
            at,
            text: answer.into(),
            patch: None,
            stop_reason,
            failure: None,
            routes: &[],
            variables: OnceCell::new(),
            variables_of_block: OnceCell::new(),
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

    pub fn with_patch(self, patch: Option<&'a str>) -> Self {
        Self { patch, ..self }
    }

    /// For asking the `target` of routes that the run's own plan lacks.
    pub fn also_for(self, routes: &'a [Route]) -> Self {
        Self { routes, ..self }
    }

    /// One entry for each route that takes this ending, and for each item that waits for a reply.
    pub fn entries(&self) -> Vec<(OutboxEntry, Vec<u8>)> {
        let alone = || {
            // The variables go with this copy, before another large payload is parsed.
            let fresh = Outputs {
                text: self.text.as_ref().into(),
                variables: OnceCell::new(),
                variables_of_block: OnceCell::new(),
                hide_id: OnceCell::new(),
                ..*self
            };
            fresh.make_entries()
        };
        in_flight::expanding(self.state.item.payload.text_bytes(), alone)
    }

    fn make_entries(&self) -> Vec<(OutboxEntry, Vec<u8>)> {
        let mut entries = Vec::new();
        for (position, route) in self.plan.routes.iter().enumerate() {
            let items = if matches!(route.to, Destination::Reply) { usize::MAX } else { 1 };
            for (number, item) in self.state.items().take(items).enumerate() {
                entries.extend(self.entry(position, route, number, item));
            }
        }
        // One failed delivery is enough to say so.
        if entries.first().is_some_and(|(entry, _)| entry.last_error.as_deref() == Some(NOT_JSON)) {
            entries.truncate(1);
        }
        entries
    }

    /// The replies to one of the run's items, sent to where `item` now asks for them.
    pub fn replies_to(&self, item: &Item) -> Vec<(OutboxEntry, Vec<u8>)> {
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
    ) -> Option<(OutboxEntry, Vec<u8>)> {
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
        let (target, (body, envelope)) = match self.content(route, item, &id) {
            Ok(content) => (target, content),
            // A repair makes the bytes again.
            Err(cause) => (
                target.and(Err(cause)),
                (vec![], Envelope { is_shaped: true, ..Envelope::default() }),
            ),
        };
        let mut entry = OutboxEntry {
            route: route.name.clone(),
            retry_delay: Some(self.plan.retry_delay),
            give_up_after: route.give_up_after,
            traceparent: traces::downstream(self.state, self.ending),
            envelope,
            ..OutboxEntry::new(id, self.state, Target::Nowhere, &body)
        };
        entry.aim(target);
        Some((entry, body))
    }

    fn cargo(&self, route: &Route) -> &str {
        match route.send {
            Cargo::Answer => &self.text,
            Cargo::Patch => self.patch.unwrap_or_default(),
        }
    }

    /// `None` without changes, and for a run that failed or ran out of rounds before it was done.
    fn finished_patch(&self) -> Option<&String> {
        self.state.whole_patch().filter(|_| self.stop_reason == Reason::Completed)
    }

    /// Whether the route takes this ending, leaving its `when` aside.
    fn is_for(&self, route: &Route, item: &Item) -> bool {
        let is_cycle = self.failure.is_some_and(|failure| failure.reason == Reason::TooManyHops);
        let has_address = match route.to {
            Destination::Reply => item.reply_to.as_ref().is_some_and(|queue| !queue.is_empty()),
            Destination::Queue { .. } | Destination::Exchange { .. } => !is_cycle,
            _ => true,
        };
        has_address
            && (route.send == Cargo::Answer || self.finished_patch().is_some())
            && self.state.may(SideEffect::Output)
            && route.on.includes(self.failure.is_some())
    }

    fn holds(&self, when: &Condition) -> Result<bool, String> {
        match self.variables_of_block() {
            Some(of_block) if when.expects_json(self.variables()) => when.holds(of_block),
            _ => when.holds(self.variables()),
        }
    }

    /// Whether `when` is false only for want of JSON, and the answer would then go nowhere.
    fn is_stranded_by(&self, when: &Condition) -> bool {
        let takes_it = |route: &Route| {
            self.state.items().any(|item| self.is_for(route, item))
                && route.when.as_ref().is_none_or(|when| self.holds(when) != Ok(false))
        };
        // A block that has none of the fields is about something else.
        let is_unrelated = |of_block: &Object| {
            let fields = when.named_fields();
            !fields.is_empty() && fields.iter().all(|field| of_block["answer"].get(field).is_none())
        };
        (self.is_prose() || self.variables()["answer"].is_array())
            && self.variables_of_block().is_none_or(is_unrelated)
            && when.reads_a_field(self.variables())
            && !self.plan.routes.iter().any(takes_it)
    }

    /// `None` when the route does not take this ending.
    pub fn target(&self, route: &Route, item: &Item, id: &str) -> Result<Option<Target>, String> {
        if !self.is_for(route, item) {
            return Ok(None);
        }
        if let Some(when) = &route.when
            && !self.holds(when)?
        {
            return if self.is_stranded_by(when) { Err(NOT_JSON.into()) } else { Ok(None) };
        }
        let correlation_id = item.correlation_id.clone();
        Ok(Some(match &route.to {
            Destination::Queue { queue, .. } => {
                self.group_key(route)?;
                Target::Queue { queue: queue.clone(), correlation_id }
            }
            Destination::Exchange { exchange, routing_key } => {
                let routing_key = self.fill(|variables| routing_key.render(variables))?;
                if routing_key.len() > ROUTING_KEY_BYTES {
                    return Err(format!("the routing key is over {ROUTING_KEY_BYTES} bytes"));
                }
                Target::Exchange { exchange: exchange.clone(), routing_key, correlation_id }
            }
            Destination::Reply => Target::Reply {
                reply_to: item.reply_to.clone().unwrap_or_default(),
                message_id: id.to_owned(),
                correlation_id,
            },
            Destination::File { folder, name } => Target::File {
                folder: folder.clone(),
                name: self.fill(|variables| route::file_name(name, variables))?,
            },
            Destination::Http(post) => {
                let mut variables = Object::new();
                for field in post.headers.values().chain([&post.url]) {
                    variables.extend(self.fill(|variables| field.select(variables))?);
                }
                if post.url.empties_a_segment(&variables) {
                    return Err("a value that is part of the URL's path is empty".into());
                }
                let body = match &route.shape {
                    Some(Shape::Body(body)) => Some(body.clone()),
                    Some(Shape::Text(_)) | None => None,
                };
                Target::Http { post: post.clone(), variables, body }
            }
            Destination::Notify { backend } => {
                Target::Notify { backend: backend.clone(), parts_sent: 0 }
            }
        }))
    }

    fn group_key(&self, route: &Route) -> Result<Option<String>, String> {
        match &route.to {
            Destination::Queue { group_key: Some(key), .. } => {
                self.fill(|variables| key.render(variables)).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn item(&self, id: &str, route: &Route, input: &Item) -> Vec<u8> {
        let of_text = || hide::id_for(&digest::of(self.text.as_bytes()));
        let hide_id = match (route.send, self.finished_patch()) {
            (Cargo::Patch, Some(patch)) => patch,
            _ => self.hide_id.get_or_init(of_text),
        };
        let output = Output {
            id,
            input,
            hide_id,
            answer: self.cargo(route),
            files: if route.files { self.state.files_to_pass_on() } else { Vec::new() },
            curing_name: &self.plan.curing,
            agent_name: &self.plan.agent.name,
            group_key: self.group_key(route).unwrap_or_default(),
            source: Source {
                run_id: self.state.id.to_string(),
                item_id: &self.state.item.id,
                item_ids: self.item_ids_for(route, input),
                stop_reason: self.stop_reason.as_str(),
                reason: self.failure.map(|failure| failure.reason.as_str()),
            },
            traceparent: traces::downstream(self.state, self.ending),
            unix_seconds: self.at / 1000,
        };
        output.to_bytes()
    }

    /// Each member of a large group has a reply, so all the ids in each would be their square.
    fn item_ids_for<'b>(&'b self, route: &Route, input: &'b Item) -> Vec<&'b str> {
        let is_reply = matches!(route.to, Destination::Reply);
        if is_reply && self.state.items().nth(MOST_IDS_IN_A_REPLY).is_some() {
            return vec![&input.id];
        }
        self.state.items().map(|item| item.id.as_str()).collect()
    }

    /// The answer's JSON object or array, wherever in the text it is.
    fn json(&self) -> Option<Value> {
        run::structure_in(&self.text)
    }

    fn is_prose(&self) -> bool {
        self.variables()["answer"].is_string()
    }

    fn variables_of_block(&self) -> Option<&Object> {
        let with_block = || {
            let block = if self.is_prose() { self.json()? } else { return None };
            let mut variables = self.variables().clone();
            variables.insert("answer".into(), block);
            Some(variables)
        };
        self.variables_of_block.get_or_init(with_block).as_ref()
    }

    /// A template that the text cannot fill expects JSON, and gets the answer's fenced block.
    fn fill<T>(&self, render: impl Fn(&Object) -> Result<T, String>) -> Result<T, String> {
        render(self.variables())
            .or_else(|cause| self.variables_of_block().map_or(Err(cause), &render))
    }

    /// The fields that the routes may name by themselves, and those that they may name under `payload`.
    fn used_payload(&self) -> (Object, Object) {
        let payload = &self.state.item.payload;
        if payload.text_bytes() == 0 {
            return (payload.fields(), payload.fields());
        }
        let written = json!([self.routes, self.plan.routes]).to_string();
        let named = payload.fields_among(|name| written.contains(name));
        let mut after_its_name = written.split("payload").skip(1);
        let is_used_whole = after_its_name.any(|rest| !rest.starts_with('.'));
        (named.clone(), if is_used_whole { payload.fields_among(|_| true) } else { named })
    }

    /// The payload's own names, and over them those of `ROUTE_VARIABLES`.
    fn variables(&self) -> &Object {
        self.variables.get_or_init(|| {
            let state = self.state;
            let text = self.text.trim();
            let answer = match self.failure {
                Some(_) => Value::Null,
                None if run::is_all_json(text) => self.json().unwrap_or_else(|| text.into()),
                None => text.into(),
            };
            let (mut variables, payload) = self.used_payload();
            let values: [Value; ROUTE_VARIABLES.len()] = [
                answer,
                text.into(),
                payload.into(),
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
            variables.extend(ROUTE_VARIABLES.map(str::to_owned).into_iter().zip(values));
            if self.plan.agent.workspace.is_some() {
                let checkout = state.checkout.as_ref();
                let values: [Value; CHECKOUT_VARIABLES.len()] = [
                    json!(checkout.map_or(&[][..], |checkout| &checkout.files)),
                    json!(checkout.map(|checkout| &checkout.commit)),
                    json!(self.finished_patch()),
                ];
                variables.extend(CHECKOUT_VARIABLES.map(str::to_owned).into_iter().zip(values));
            }
            variables
        })
    }
}
