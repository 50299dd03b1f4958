//! A token's life, against a simulated server and on paused time.

use std::cell::RefCell;

use base64::Engine as _;
use reqwest::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::*;
use crate::system::simulated::{MACHINE, Machine};

const SECRET: &str = "s3cret+/ &=:é";
const BASIC: &str = "app:s3cret%2B%2F+%26%3D%3A%C3%A9";

#[derive(Default)]
struct Server {
    takes_basic: bool,
    refuses_resource: bool,
    is_down: bool,
    takes_no_token: bool,
    /// When each was given. They last ten minutes.
    tokens: Vec<Instant>,
    revoked: usize,
    grants_asked: Vec<String>,
    calls: Vec<u16>,
}

thread_local! {
    static SERVER: RefCell<Server> = RefCell::default();
}

impl Server {
    fn grant(&mut self, login: &str, form: &str) -> (u16, String) {
        self.grants_asked.push(form.to_owned());
        let basic = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(BASIC));
        let in_form = format!("&client_id={}", BASIC.replace(':', "&client_secret="));
        let is_known = if self.takes_basic { login == basic } else { form.contains(&in_form) };
        if self.is_down {
            return (503, String::new());
        }
        if !is_known || !form.starts_with("grant_type=client_credentials") {
            let said =
                json!({"error": "invalid_client", "error_description": format!("{login} {form}")});
            return (401, said.to_string());
        }
        if self.refuses_resource && form.contains("resource=") {
            return (400, json!({"error": "invalid_target"}).to_string());
        }
        self.tokens.push(Instant::now());
        let token = format!("token-number-{}", self.tokens.len());
        (200, json!({"access_token": token, "expires_in": "600"}).to_string())
    }

    fn call(&mut self, login: &str) -> (u16, String) {
        let number: usize = login.strip_prefix("Bearer token-number-").unwrap().parse().unwrap();
        let is_valid = number > self.revoked && self.tokens[number - 1].elapsed().as_secs() < 600;
        let status = if is_valid && !self.takes_no_token { 200 } else { 401 };
        self.calls.push(status);
        (status, String::new())
    }
}

async fn serve(request: Request) -> Result<Response, SendError> {
    sleep(Duration::from_millis(10)).await;
    let login = request.headers().get("authorization").map_or("", |value| value.to_str().unwrap());
    let form = request.body().and_then(|body| str::from_utf8(body.as_bytes()?).ok());
    let (status, body) = SERVER.with_borrow_mut(|server| match request.url().path() {
        "/token" => server.grant(login, form.unwrap()),
        _ => server.call(login),
    });
    Ok(axum::http::Response::builder().status(status).body(body).unwrap().into())
}

fn link_to(server: Server, secret: &str, resource: Option<&str>) -> Link {
    #[expect(deprecated, reason = "ring is the only TLS provider that is built")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let serve = |request| Box::pin(serve(request)) as _;
    MACHINE.set(Some(Machine {
        now: || 0,
        jumps: Default::default,
        fresh_id: Default::default,
        serve,
    }));
    SERVER.set(server);
    let url = "http://id.invalid/token";
    let auth =
        json!({"token_url": url, "client_id": "app", "client_secret": secret, "scope": "a b"});
    let access = serde_json::from_value(json!({"auth": auth})).unwrap();
    Links::default().link(&access, Manner::Once, resource).unwrap()
}

fn usual_link() -> Link {
    link_to(Server { takes_basic: true, ..Server::default() }, SECRET, None)
}

async fn call(link: &Link) -> Result<u16, LinkError> {
    let request = Request::new(Method::POST, "http://api.invalid/call".parse().unwrap());
    let sent = link.send(request, Duration::from_secs(1), &mut Secrets::default()).await;
    sent.map(|(response, _)| response.status().as_u16())
}

async fn call_together(link: &Link) {
    for status in futures_util::future::join_all((0..20).map(|_| call(link))).await {
        assert_eq!(status.unwrap(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_share_a_token_that_is_renewed_before_it_expires() {
    let link = usual_link();
    for _ in 0..40 {
        call_together(&link).await;
        sleep(Duration::from_secs(30)).await;
    }

    let server = SERVER.take();
    assert_eq!(server.grants_asked, ["grant_type=client_credentials&scope=a+b"; 3]);
    assert!(!server.calls.contains(&401));
}

#[tokio::test(start_paused = true)]
async fn a_401_brings_one_new_token_and_one_more_try() {
    let link = usual_link();
    call_together(&link).await;
    SERVER.with_borrow_mut(|server| server.revoked = 1);
    call_together(&link).await;
    assert_eq!(SERVER.with_borrow(|server| server.tokens.len()), 2);

    SERVER.with_borrow_mut(|server| (server.takes_no_token, server.calls) = (true, Vec::new()));
    assert_eq!(call(&link).await.unwrap(), 401);
    assert_eq!(SERVER.take().calls, [401, 401]);
}

#[tokio::test(start_paused = true)]
async fn a_token_outlasts_its_servers_outage_for_as_long_as_it_is_valid() {
    let link = usual_link();
    call_together(&link).await;
    SERVER.with_borrow_mut(|server| server.is_down = true);

    sleep(Duration::from_secs(590)).await;
    call_together(&link).await;
    sleep(Duration::from_secs(10)).await;

    assert!(matches!(call(&link).await, Err(LinkError::NoToken(NoToken::Away { .. }))));
    assert_eq!(SERVER.take().grants_asked.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_form_that_a_server_takes_is_found_and_kept() {
    let server = Server { refuses_resource: true, ..Server::default() };
    let link = link_to(server, SECRET, Some("http://api.invalid"));

    call_together(&link).await;
    sleep(Duration::from_secs(600)).await;
    call_together(&link).await;

    let asked = SERVER.take().grants_asked;
    assert!(asked[0].ends_with("&resource=http%3A%2F%2Fapi.invalid"));
    assert_eq!((asked.len(), &asked[3]), (5, &asked[4]));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_its_cause_and_no_spelling_of_the_secret() {
    let link = link_to(Server::default(), "MARKED+/ &=é-wrong", None);

    let Err(LinkError::NoToken(NoToken::Refused(said))) = call(&link).await else { panic!() };

    assert!(said.contains("HTTP 401 Unauthorized: invalid_client"), "{said}");
    let in_basic = base64::engine::general_purpose::STANDARD.encode("app:MARKE");
    assert!(!said.contains("MARKED") && !said.contains(&in_basic), "{said}");
    assert_eq!(SERVER.take().calls, [0; 0]);
}
