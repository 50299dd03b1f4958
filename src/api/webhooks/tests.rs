//! The edges of each scheme. The end-to-end tests have the makers' own signatures.

use super::request::Request;
use super::{event, signature};
use crate::config::Webhook;
use crate::config::tests::project;
use crate::data::digest;

const SECRET: &str = "whsec_Y3Vycmllcg==";
const NOW: u64 = 1_700_000_000;
/// Of `m1.1700000000.{}`.
const STANDARD: &str = "v1,drnid2UI2wKbJrDh+lGzooRCJcTCFUc80xee10cKjeM=";

fn load(keys: &str) -> Result<Webhook, String> {
    let settings = format!(
        "providers: {{default: {{base_url: 'http://127.0.0.1:1', model: m}}}}\n\
         webhooks: {{w: {{{keys}, routes: [{{queue: q, item: {{}}}}]}}}}"
    );
    let agent = "---\nname: a\nqueue_input: q\n---\nHi";
    Ok(project(&[("currier.yaml", &settings), ("a.agent.md", agent)])?.webhooks.remove(0))
}

fn webhook(scheme: &str) -> Webhook {
    load(&format!("scheme: {scheme}, secret: '{SECRET}'")).unwrap()
}

fn request(headers: &[(&str, &str)], body: &str) -> Request {
    let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    Request { headers: headers.iter().map(header).collect(), body: body.into() }
}

#[test]
fn a_signature_holds_only_within_its_window_and_for_its_own_time() {
    let time = NOW.to_string();
    let stripe = digest::sign(SECRET, format!("{NOW}.{{}}").as_bytes());
    let stripe = format!("t={NOW},v1=00,v1={stripe},v0=00");
    let slack = format!("v0={}", digest::sign(SECRET, format!("v0:{NOW}:{{}}").as_bytes()));
    let listed = format!("v1a,AAAA v1,AAAA {STANDARD}");
    let standard =
        [("webhook-id", "m1"), ("webhook-timestamp", &time), ("webhook-signature", &listed)];
    for (scheme, headers) in [
        ("stripe", &[("stripe-signature", &*stripe)][..]),
        ("slack", &[("x-slack-signature", &slack), ("x-slack-request-timestamp", &time)]),
        ("standard", &standard),
        ("standard", &[("svix-id", "m1"), ("svix-timestamp", &time), ("svix-signature", STANDARD)]),
        ("gitlab", &standard),
    ] {
        let webhook = webhook(scheme);
        let verify = |request: &Request, now| signature::verify(&webhook, SECRET, request, now);
        let right = request(headers, "{}");
        assert_eq!([NOW - 300, NOW + 300].map(|now| verify(&right, now)), [Ok(()), Ok(())]);
        assert!(verify(&right, NOW + 301).unwrap_err().contains("301 seconds"), "{scheme}");
        assert_eq!(verify(&right, NOW - 301).is_ok(), scheme == "stripe");

        let mut redated = request(headers, "{}");
        for value in redated.headers.values_mut() {
            *value = value.to_str().unwrap().replace(&time, "1700000001").parse().unwrap();
        }
        assert!(verify(&redated, NOW).is_err(), "{scheme}");
        for left_out in right.headers.keys() {
            let mut partial = request(headers, "{}");
            partial.headers.remove(left_out);
            assert!(verify(&partial, NOW).is_err(), "{scheme} without {left_out}");
        }
    }
}

#[test]
fn no_scheme_takes_an_unsigned_request_or_an_empty_secret() {
    for scheme in ["github", "stripe", "slack", "shopify", "gitlab", "standard"] {
        for secret in [SECRET, "", "whsec_"] {
            let unsigned = request(&[("x-gitlab-token", "")], "{}");
            assert!(signature::verify(&webhook(scheme), secret, &unsigned, NOW).is_err());
        }
    }
}

#[test]
fn gitlabs_token_is_the_secret_and_is_never_kept() {
    let gitlab = webhook("gitlab");
    let with_token = |token| {
        let headers =
            [("x-gitlab-token", token), ("x-gitlab-event", "Push Hook"), ("authorization", "a")];
        request(&headers, r#"{"object_kind": "push"}"#)
    };
    let verify = |token| signature::verify(&gitlab, SECRET, &with_token(token), NOW).is_ok();
    assert_eq!([SECRET, &SECRET[..8]].map(verify), [true, false]);

    let event = event::read(&gitlab, &with_token(SECRET), None);

    assert_eq!(event.headers.keys().collect::<Vec<_>>(), ["x-gitlab-event"]);
    let mut route = gitlab.routes[0].clone();
    for (name, is_taken) in [("Push Hook", true), ("push", true), ("note", false)] {
        route.event_type = Some(name.into());
        assert_eq!(event.is_taken_by(&route), is_taken, "{name}");
    }
}

#[test]
fn only_a_form_of_one_payload_is_decoded() {
    let form = "application/x-www-form-urlencoded";
    for (kind, body, decoded) in [
        (form, "payload=%7B%22a%22%3A+%22%C3%BC%2B%22%7D", r#"{"a": "ü+"}"#),
        (form, r#"{"a": "1+1%20"}"#, r#"{"a": "1+1%20"}"#),
        (form, "payload=a&more=b", "payload=a&more=b"),
        ("text/plain", "payload=a", "payload=a"),
    ] {
        let mut request = request(&[("content-type", kind)], body);
        request.decode_form();
        assert_eq!(request.body, decoded.as_bytes());
    }
}

#[test]
fn settings_that_cannot_work_with_the_scheme_are_refused() {
    for (keys, fault) in [
        ("scheme: strip, secret: s", "`stripe`"),
        ("scheme: standard, secret: 'not base64!'", "`secret`: must be base64"),
        ("scheme: slack, secret: s, event_header: X", "`event_header`: goes only with"),
    ] {
        let error = load(keys).unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_slash_commands_id_is_in_its_form() {
    let id_of = |body: &str| request(&[], body).slash_command_id();
    assert_eq!(id_of("command=%2Fx&trigger_id=T1").as_deref(), Some("T1"));
    assert_eq!(id_of(r#"{"text": "&trigger_id=T1&"}"#), None);
}
