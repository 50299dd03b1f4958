//! Sending a rejected request again in another form, and keeping the form that works.

use std::collections::HashSet;

use super::endpoint::Endpoint;
use super::fault::{Fault, Kind};
use super::lane::Lane;
use super::protocol::{self, Remedy};
use super::quirks::Rejection;
use super::stream::Listener;
use super::wire::Outgoing;
use crate::config::{Quirks, ServerSettings};
use crate::data::digest;
use crate::data::json::Object;
use crate::run::{Reply, Request};
use crate::system::lock::lock;

/// How many times one request may change its form.
const ADAPTATIONS: usize = 10;

/// What a model's rejections have taught.
pub struct Learned {
    quirks: Quirks,
    /// A server may refuse one schema and take another, or take it only where there are no tools.
    refused_schemas: HashSet<SchemaUse>,
}

#[derive(PartialEq, Eq, Hash)]
struct SchemaUse {
    digest: String,
    has_tools: bool,
}

impl SchemaUse {
    fn of(request: &Request) -> Option<Self> {
        let schema = request.output_schema.as_ref()?.json().to_string();
        Some(Self { digest: digest::of(schema.as_bytes()), has_tools: !request.tools.is_empty() })
    }
}

impl Learned {
    pub fn new(quirks: Quirks) -> Self {
        Self { quirks, refused_schemas: HashSet::new() }
    }
}

/// What to try after `fault`, if anything.
pub fn remedy_for(fault: &Fault, outgoing: &Outgoing, extra: &Object) -> Option<Remedy> {
    let has_schema = || outgoing.structured_output().is_some();
    let blames_schema = || {
        let said = fault.said.to_lowercase();
        ["schema", "grammar", "format", "structured"].iter().any(|word| said.contains(word))
    };
    match fault.kind {
        Kind::Rejected => {
            let body = outgoing.body(extra);
            let rejection = Rejection::new(outgoing, &body, fault);
            if has_schema() && rejection.names_structured_output() {
                return Some(Remedy::DropSchema);
            }
            // Servers refuse a schema in too many ways to know them all.
            let named = protocol::named(outgoing.protocol).remedy(&rejection);
            named.or_else(|| has_schema().then_some(Remedy::DropSchema))
        }
        // Local servers report a schema that they cannot compile as a failure of their own.
        Kind::Failed => (blames_schema() && has_schema()).then_some(Remedy::DropSchema),
        _ => None,
    }
}

impl Lane {
    /// The form to try first.
    pub fn quirks_for(&self, request: &Request) -> Quirks {
        let learned = lock(&self.learned);
        let refused = &learned.refused_schemas;
        let mut quirks = learned.quirks;
        quirks.no_structured_output |=
            !refused.is_empty() && SchemaUse::of(request).is_some_and(|one| refused.contains(&one));
        quirks
    }

    /// A rejection that has a remedy is no failure yet: the request goes again in the other form.
    /// The form is kept only if that works, so one odd item cannot spoil the others' requests.
    pub(super) async fn ask_adapting(
        &self,
        server: &Endpoint,
        request: &Request,
        latest: &mut Quirks,
        listener: Listener<'_>,
    ) -> Result<Reply, Fault> {
        let ServerSettings { protocol, stream, ref extra_body, .. } = server.settings;
        let provider = &self.upstream.name;
        let model = &self.model;
        let mut tried = vec![*latest];
        let mut remedies = Vec::new();
        loop {
            let quirks = *latest;
            let outgoing = Outgoing { request, protocol, provider, model, stream, quirks };
            let body = || outgoing.body(extra_body);
            let fault = match server.exchange(&body, request.input_tokens, listener).await {
                Ok(mut reply) => {
                    reply.protocol = Some(protocol);
                    reply.restarts_echo = remedies.contains(&Remedy::DropEcho);
                    server.protocol.relate(&mut reply, &outgoing);
                    self.keep(quirks, &remedies, request);
                    return Ok(reply);
                }
                Err(fault) => fault,
            };
            let Some(remedy) = remedy_for(&fault, &outgoing, extra_body) else { return Err(fault) };
            let next = match remedy {
                Remedy::Quirks(next) => next,
                Remedy::DropEcho => Quirks { no_echo: true, ..quirks },
                Remedy::DropSchema => Quirks { no_structured_output: true, ..quirks },
                Remedy::Advise(advice) => {
                    return Err(Fault { kind: Kind::Unfit, summary: advice.into(), ..fault });
                }
            };
            if tried.len() > ADAPTATIONS || tried.contains(&next) {
                return Err(fault);
            }
            tried.push(next);
            remedies.push(remedy);
            *latest = next;
        }
    }

    /// `request` was taken with `quirks`, which `remedies` led to.
    fn keep(&self, mut quirks: Quirks, remedies: &[Remedy], request: &Request) {
        if remedies.is_empty() {
            return;
        }
        let provider = &self.upstream.name;
        let mut learned = lock(&self.learned);
        if remedies.contains(&Remedy::DropSchema)
            && SchemaUse::of(request).is_some_and(|one| learned.refused_schemas.insert(one))
        {
            tracing::info!(provider, model = self.model, "structured output refused for a schema");
        }
        quirks.no_structured_output = learned.quirks.no_structured_output;
        if remedies.contains(&Remedy::DropEcho) {
            quirks.no_echo = learned.quirks.no_echo;
        }
        if std::mem::replace(&mut learned.quirks, quirks) != quirks {
            tracing::info!(provider, model = self.model, ?quirks, "adapted to the server");
        }
    }
}
