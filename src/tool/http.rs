//! HTTP tools.

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Request, Response, Url};
use serde_json::Value;

use super::{Away, Call, Cause, Unsent, encoding_of, form, result, result_text};
use crate::access::{LinkError, Links, Manner};
use crate::config::{Body, Effect, Http, Secrets};
use crate::data::json::{self, Object};
use crate::data::text;
use crate::run::Outcome;
use crate::system::http::{self, BodyError, SendError, path_segments, set_header};
use crate::system::in_flight::Share;
use crate::system::steady::Deadline;

const ERROR_BODY_BYTES: usize = 4096;

pub async fn call(
    links: &Links,
    http: &Http,
    call: &Call<'_>,
    limit: usize,
    secrets: &mut Secrets,
    share: &mut Share,
) -> Result<Outcome, Away> {
    let (response, deadline) = match send(links, http, call, secrets).await {
        Ok(answer) => answer,
        Err(Miss::Unanswered(cause)) => return Ok(Outcome::Unknown(cause)),
        Err(Miss::Unsent(unsent)) => {
            return match unsent.reworded(|cause| format!("the request was not sent: {cause}")) {
                Unsent::Away(away) => Err(away),
                Unsent::Failed(cause) => Ok(Outcome::Failed(cause)),
            };
        }
    };
    let had_no_effect =
        |away: &Away| away.cause == Cause::Throttled || call.effect == Effect::ReadOnly;
    match Away::of_response(&response).filter(had_no_effect) {
        Some(away) => {
            let (body, _share) =
                Box::pin(read_body(response, limit, deadline)).await.unwrap_or_default();
            let said = secrets.scrub(result_text(&body, encoding_rs::UTF_8));
            Err(Away { said: text::head(said.trim(), ERROR_BODY_BYTES).to_owned(), ..away })
        }
        None => Ok(Box::pin(outcome(response, call, limit, deadline, secrets, share)).await),
    }
}

/// Why there is no response.
enum Miss {
    Unsent(Unsent),
    Unanswered(String),
}

async fn send(
    links: &Links,
    http: &Http,
    call: &Call<'_>,
    secrets: &mut Secrets,
) -> Result<(Response, Deadline), Miss> {
    let unsent = |cause: String| Miss::Unsent(cause.into());
    let manner = if call.effect == Effect::Once { Manner::Once } else { Manner::Repeatable };
    let link = links.link(&http.access, manner, None).map_err(unsent)?;
    let request = request(http, call, secrets).map_err(unsent)?;
    let timeout = call.tool.timeout;
    link.send(request, timeout, secrets).await.map_err(|error| match error {
        LinkError::NoToken(error) => Miss::Unsent(error.into()),
        LinkError::Send(SendError::NotSent(cause)) => {
            Miss::Unsent(Unsent::Away(Away::unreachable(cause)))
        }
        LinkError::Send(SendError::TimedOut(_)) => {
            Miss::Unanswered(format!("the tool did not answer within {timeout:?}"))
        }
        LinkError::Send(SendError::Broken(cause)) => {
            Miss::Unanswered(format!("the connection failed before an answer came ({cause})"))
        }
    })
}

fn request(http: &Http, call: &Call, secrets: &mut Secrets) -> Result<Request, String> {
    let method = http.method.parse().map_err(|_| "the method is not valid")?;
    let mut request = Request::new(method, url(http, call, secrets)?);
    let body = body(&http.body, call.arguments, call.values, secrets)?;
    if body.is_some() {
        let is_form = matches!(http.body, Body::Form(_));
        let kind = if is_form { form::CONTENT_TYPE } else { "application/json" };
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    }
    *request.body_mut() = body.map(Into::into);
    set_header(request.headers_mut(), "idempotency-key", call.idempotency_key)?;
    if let Some(url) = call.callback {
        set_header(request.headers_mut(), "currier-callback", url)?;
    }
    for (name, field) in &http.headers {
        set_header(request.headers_mut(), name, &field.render(call.values, secrets)?)?;
    }
    Ok(request)
}

fn body(
    body: &Body,
    arguments: &Object,
    values: &Object,
    secrets: &mut Secrets,
) -> Result<Option<Vec<u8>>, String> {
    Ok(match body {
        Body::None => None,
        Body::Arguments => Some(json::to_bytes(arguments)),
        Body::Json(template) => template.render(values, secrets)?.map(|body| json::to_bytes(&body)),
        Body::Form(template) => {
            Some(form::encode(&template.render(values, secrets)?.unwrap_or_default())?.into())
        }
        Body::Fields(fields) => {
            let mut strings = Object::new();
            for (name, field) in fields {
                strings.insert(name.clone(), field.render(arguments, secrets)?.into());
            }
            Some(json::to_bytes(&strings))
        }
    })
}

fn url(
    http: &Http,
    Call { tool, arguments, values, effect, .. }: &Call,
    secrets: &mut Secrets,
) -> Result<Url, String> {
    let rendered = http.url.render_url(values, secrets)?;
    let mut url = http::parse_filled_url(&rendered)?;
    // `DELETE /orders/{{id}}` must not become `DELETE /orders/`.
    let empty_segments =
        |url: &str| path_segments(url).filter(|segment| segment.is_empty()).count();
    if *effect != Effect::ReadOnly && empty_segments(&rendered) > empty_segments("http://host") {
        let mut filled: Object =
            http.url.variables().into_iter().map(|name| (name, "x".into())).collect();
        if tool.reads_run.is_some() {
            filled.extend(values.get("run").map(|run| ("run".to_owned(), run.clone())));
        }
        if http
            .url
            .render_url(&filled, secrets)
            .is_ok_and(|filled| empty_segments(&filled) < empty_segments(&rendered))
        {
            return Err("an argument that is part of the URL's path is empty".into());
        }
    }
    for (name, field) in &http.query {
        url.query_pairs_mut().append_pair(name, &field.render(values, secrets)?);
    }
    for name in &http.query_arguments {
        match arguments.get(name) {
            None | Some(Value::Null) => {}
            Some(Value::String(text)) => {
                url.query_pairs_mut().append_pair(name, text);
            }
            Some(value) => {
                url.query_pairs_mut().append_pair(name, &value.to_string());
            }
        }
    }
    Ok(url)
}

async fn outcome(
    response: Response,
    &Call { name, effect, .. }: &Call<'_>,
    limit: usize,
    deadline: Deadline,
    secrets: &Secrets,
    share: &mut Share,
) -> Outcome {
    let status = response.status();
    match (effect, status.as_u16()) {
        (Effect::Once, 303) => {
            return Outcome::Done(format!("(The call succeeded with HTTP {status}.)"));
        }
        // Servers send this both for "done" and for "log in first".
        (Effect::Once, 302) => return Outcome::Unknown(format!("the tool answered HTTP {status}")),
        // The last two are Cloudflare's.
        (Effect::Once, 502 | 504 | 520 | 524) => {
            return Outcome::Unknown(format!(
                "a gateway answered HTTP {} in the tool's place",
                status.as_u16()
            ));
        }
        _ => {}
    }
    let content_type = response.headers().get(CONTENT_TYPE).cloned();
    let content_type = content_type.as_ref().and_then(|value| value.to_str().ok());
    let body = read_body(response, limit, deadline).await.map(|(body, its_share)| {
        *share = its_share;
        body
    });
    let lost = match (body, status.is_success()) {
        (Ok(body), true) => return result(name, body, content_type),
        (Ok(body), false) => {
            let text = result_text(&body, encoding_of(content_type));
            return Outcome::Failed(format!(
                "HTTP {status}: {}",
                text::head(secrets.scrub(text).trim(), ERROR_BODY_BYTES)
            ));
        }
        (Err(_), false) => return Outcome::Failed(format!("HTTP {status}")),
        (Err(BodyError::Broken(cause)), true) if effect != Effect::Once => {
            return Outcome::Unknown(format!("the answer broke off ({cause})"));
        }
        (Err(BodyError::Broken(cause)), true) => format!("its answer broke off ({cause})"),
        (Err(BodyError::TooLarge), true) => {
            format!("its answer is over {limit} bytes (limits.tool_result_bytes)")
        }
    };
    match effect {
        // Calling it a failure would invite the model to do it again.
        Effect::Once => {
            Outcome::Done(format!("(The call succeeded with HTTP {status}, but {lost}.)"))
        }
        _ => Outcome::Failed(format!("the tool answered HTTP {status}, but {lost}")),
    }
}

/// The wait for memory is ours, so the deadline leaves it out.
async fn read_body(
    response: Response,
    limit: usize,
    deadline: Deadline,
) -> Result<(Vec<u8>, Share), BodyError> {
    let spooled = deadline.bound(http::spool_body(response, limit)).await;
    http::load_body(spooled.map_err(|_| BodyError::Broken("operation timed out".into()))??).await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Each piece of a request that has `secret` in one place, as a server would see it.
    fn on_the_wire(secret: &str, place: &Value) -> Option<(Vec<String>, Secrets)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, secret).unwrap();
        let mut http = json!({
            "method": "POST", "url": "http://host/", "headers": {}, "query": {},
            "query_arguments": [], "body": "none",
        });
        http.as_object_mut().unwrap().extend(place.as_object().unwrap().clone());
        let tool = json!({
            "on_unknown": "report", "timeout": {"secs": 1, "nanos": 0}, "extract": [],
            "action": {"http": http},
        });
        let reference = format!("{{{{file:{}}}}}", file.path().display());
        let tool = serde_json::from_str(&tool.to_string().replace("SECRET", &reference)).unwrap();
        let call = Call {
            name: "t",
            tool: &tool,
            effect: Effect::ReadOnly,
            arguments: &Object::new(),
            values: &Object::new(),
            site: crate::tool::Site {
                run: Default::default(),
                workspace: None,
                starts_in_folder: false,
            },
            idempotency_key: "key",
            callback: None,
        };
        let crate::config::Action::Http(http) = &tool.action else { unreachable!() };
        let mut secrets = Secrets::default();
        let request = request(http, &call, &mut secrets).ok()?;
        let mut url = request.url().clone();
        url.set_fragment(None);
        let header = request.headers().get("x-key").map(HeaderValue::as_bytes);
        let body = request.body().and_then(reqwest::Body::as_bytes);
        let others = header.into_iter().chain(body).map(String::from_utf8_lossy);
        let pieces = others.map(|piece| piece.trim().to_owned()).chain([url.into()]);
        Some((pieces.collect(), secrets))
    }

    proptest! {
        #![proptest_config(crate::system::seeded(300))]

        #[test]
        fn a_secret_is_scrubbed_in_every_spelling_that_is_sent(
            secret in r#"[ ~/%]?MARKED[0-9]{2}([ -~\té😀]|%41|%25|\\n|&amp;|/\./){0,12}TAIL[ ~/\\]?"#,
        ) {
            for place in [
                json!({"url": "http://host/a/SECRET/b"}),
                json!({"url": "http://host/?key=SECRET&b"}),
                json!({"query": {"key": "SECRET"}}),
                json!({"headers": {"x-key": "SECRET"}}),
                json!({"body": {"fields": {"key": "Bearer SECRET"}}}),
            ] {
                let Some((pieces, secrets)) = on_the_wire(&secret, &place) else { continue };
                prop_assert!(pieces.concat().contains("MARKED"));
                for piece in pieces {
                    let in_json = Value::from(piece.as_str()).to_string();
                    let in_html = piece.replace('&', "&amp;").replace('"', "&quot;");
                    for page in [piece, in_json, in_html] {
                        let left = secrets.scrub(page);
                        prop_assert!(!left.contains("MARKED") && !left.contains("TAIL"), "{left}");
                    }
                }
            }
        }
    }

    /// A call that is sent again under its key must have the same body.
    #[test]
    fn a_stored_plan_whose_body_is_all_strings_still_sends_strings() {
        let stored = r#"{"fields": {"dry_run": "false", "note": "{{note}}", "qty": "{{qty}}"}}"#;
        let stored = serde_json::from_str(stored).unwrap();
        let arguments = serde_json::from_str(r#"{"qty": 2}"#).unwrap();

        let sent = body(&stored, &arguments, &arguments, &mut Secrets::default()).unwrap().unwrap();

        assert_eq!(sent, br#"{"dry_run":"false","note":"","qty":"2"}"#);
    }
}
