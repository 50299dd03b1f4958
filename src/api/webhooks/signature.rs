//! How each kind of sender proves that a request is its own. Every comparison takes constant time.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use subtle::ConstantTimeEq as _;

use super::request::Request;
use crate::config::{Scheme, Webhook};

const WINDOW_SECONDS: u64 = 300;

/// `now` is in Unix seconds. The error is for the sender to read.
pub fn verify(webhook: &Webhook, secret: &str, request: &Request, now: u64) -> Result<(), String> {
    if secret.is_empty() {
        return Err("the webhook's secret is empty, so every request is refused".into());
    }
    match webhook.scheme {
        Scheme::Github => github(&webhook.signature_header, secret, request),
        Scheme::Stripe => stripe(secret, request, now),
        Scheme::Slack => slack(secret, request, now),
        Scheme::Shopify => shopify(secret, request),
        Scheme::Gitlab => gitlab(secret, request, now),
        Scheme::Standard => standard(secret, request, now),
    }
}

fn github(header: &str, secret: &str, request: &Request) -> Result<(), String> {
    let given = request.header(header).map(|it| it.strip_prefix("sha256=").unwrap_or(it));
    let fault = format!("{header} must hold the HMAC-SHA256 of the body, in hex");
    check(secret.as_bytes(), "", request, given.and_then(of_hex), &fault)
}

fn stripe(secret: &str, request: &Request, now: u64) -> Result<(), String> {
    let header = request.header("stripe-signature").unwrap_or_default();
    let values = |name| header.split(',').filter_map(move |part| part.trim().strip_prefix(name));
    let time = values("t=").next().unwrap_or_default();
    let given = values("v1=").filter_map(of_hex);
    let fault = "Stripe-Signature must hold `t`, and a `v1` that signs it and the body";
    check(secret.as_bytes(), &format!("{time}."), request, given, fault)?;
    // Stripe's own libraries refuse only what is too old.
    check_time(time, now.max(time.parse().unwrap_or_default()))
}

fn slack(secret: &str, request: &Request, now: u64) -> Result<(), String> {
    let time = request.header("x-slack-request-timestamp").unwrap_or_default();
    let given = request.header("x-slack-signature").and_then(|it| of_hex(it.strip_prefix("v0=")?));
    let fault = "X-Slack-Signature must sign X-Slack-Request-Timestamp and the body";
    check(secret.as_bytes(), &format!("v0:{time}:"), request, given, fault)?;
    check_time(time, now)
}

fn shopify(secret: &str, request: &Request) -> Result<(), String> {
    let given = request.shopify_header("hmac-sha256").and_then(of_base64);
    let fault = "X-Shopify-Hmac-SHA256 must hold the HMAC-SHA256 of the body, in base64";
    check(secret.as_bytes(), "", request, given, fault)
}

/// The secret is either of GitLab's two: the token that it sends, or the one that it signs with.
fn gitlab(secret: &str, request: &Request, now: u64) -> Result<(), String> {
    let token = request.header("x-gitlab-token").unwrap_or_default();
    if token.as_bytes().ct_eq(secret.as_bytes()).into() {
        return Ok(());
    }
    if request.standard_header("signature").is_some() {
        return standard(secret, request, now);
    }
    Err("X-Gitlab-Token must hold the secret, or webhook-signature a signature by it".into())
}

fn standard(secret: &str, request: &Request, now: u64) -> Result<(), String> {
    let fault = "webhook-signature must sign webhook-id, webhook-timestamp and the body";
    let key = Scheme::standard_key(secret).ok_or(fault)?;
    let id = request.standard_header("id").ok_or(fault)?;
    let time = request.standard_header("timestamp").unwrap_or_default();
    let listed = request.standard_header("signature").unwrap_or_default().split(' ');
    let given = listed.filter_map(|signature| of_base64(signature.strip_prefix("v1,")?));
    check(&key, &format!("{id}.{time}."), request, given, fault)?;
    check_time(time, now)
}

/// Any of `given` may match, since a sender signs with two secrets while it changes them.
fn check(
    key: &[u8],
    prefix: &str,
    request: &Request,
    given: impl IntoIterator<Item = Vec<u8>>,
    fault: &str,
) -> Result<(), String> {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    signer.update(prefix.as_bytes());
    signer.update(&request.body);
    let right = signer.sign();
    let is_signed = given.into_iter().any(|signature| signature.ct_eq(right.as_ref()).into());
    if is_signed { Ok(()) } else { Err(fault.into()) }
}

fn check_time(time: &str, now: u64) -> Result<(), String> {
    match time.parse().map(|time| now.abs_diff(time)) {
        Ok(..=WINDOW_SECONDS) => Ok(()),
        Ok(seconds) => Err(format!(
            "the signature's time is {seconds} seconds from this machine's, and may be {WINDOW_SECONDS}"
        )),
        Err(_) => Err("the signature's time is not in Unix seconds".into()),
    }
}

fn of_hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok()
}

fn of_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}
