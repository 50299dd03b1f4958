//! A client for the daemon's HTTP API and its metrics.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Body, Client, Method, RequestBuilder};
use serde_json::Value;

use super::{eventually, text, within_deadline};

/// Far shorter than any server keeps an idle connection, so that none is closed under a request.
const POLLING_IDLE: Duration = Duration::from_millis(500);

#[expect(deprecated, reason = "reqwest wants a TLS provider even for plain HTTP")]
static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let tls = rustls::crypto::ring::default_provider();
    tls.install_default().unwrap();
    // A pooled connection would die with the runtime of the test that opened it.
    let builder = Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.build().unwrap()
});

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    /// `None` if the daemon is gone.
    pub async fn try_to(request: RequestBuilder) -> Option<Self> {
        within_deadline("an API response", async {
            let response = request.send().await.ok()?;
            Some(Self {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                body: response.bytes().await.ok()?.to_vec(),
            })
        })
        .await
    }

    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.expect("the API did not answer")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn expect_problem(self, status: u16) -> Self {
        let response = self.expect(status);
        assert_eq!(response.headers["content-type"], "application/problem+json");
        response
    }
}

#[derive(Clone)]
pub struct Api {
    pub address: String,
    token: Option<String>,
    /// Keeps its connection. For each new one, the daemon searches `/proc` for the caller.
    polling: Client,
}

impl Api {
    pub fn at(address: &str) -> Self {
        // Making `CLIENT` installs the TLS provider.
        LazyLock::force(&CLIENT);
        let polling =
            Client::builder().no_proxy().tls_certs_only([]).pool_idle_timeout(POLLING_IDLE);
        Self { address: address.to_owned(), token: None, polling: polling.build().unwrap() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..Self::at(&self.address) }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = if method == Method::GET { &self.polling } else { &*CLIENT };
        let request = client.request(method, format!("http://{}{path}", self.address));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn get(&self, path: &str) -> Response {
        Response::to(self.request(Method::GET, path)).await
    }

    pub async fn put(&self, path: &str, body: impl Into<Body>) -> Response {
        Response::to(self.request(Method::PUT, path).body(body)).await
    }

    pub async fn post(&self, path: &str, body: impl Into<Body>) -> Response {
        Response::to(self.request(Method::POST, path).body(body)).await
    }

    pub async fn post_json(&self, path: &str, body: &Value) -> Response {
        Response::to(self.request(Method::POST, path).json(body)).await
    }

    pub async fn enqueue(&self, queue: &str, item: &Value) -> Response {
        let path = format!("/v1/queues/{queue}/items");
        self.post_json(&path, item).await
    }

    /// The first page of runs that match a query such as `status=dead`.
    pub async fn runs(&self, query: &str) -> Vec<Value> {
        let page = self.get(&format!("/v1/runs?{query}")).await.expect(200);
        page.json()["runs"].as_array().unwrap().clone()
    }

    pub async fn wait_for_run(&self, item_id: &str, status: &str) -> Value {
        let query = format!("item_id={item_id}&status={status}");
        let what = format!("item {item_id} to be {status}");
        eventually(&what, async || self.runs(&query).await.pop()).await
    }

    pub async fn events(&self, run: &Value) -> Vec<Value> {
        let path = format!("/v1/runs/{}/events", text(&run["run_id"]));
        let journal = self.get(&path).await.expect(200).json();
        journal["events"].as_array().unwrap().clone()
    }

    /// The checkpoints in a run's journal, in order.
    pub async fn checkpoints(&self, run: &Value) -> Vec<&'static str> {
        let checkpoints = ["admitted", "awaiting_tools", "tools_completed", "final_response"];
        let checkpoint =
            |event: &Value| checkpoints.into_iter().find(|name| event["type"] == *name);
        let events = self.events(run).await;
        events.iter().filter_map(checkpoint).collect()
    }

    /// The sum of the series of `currier_<name>` that have these labels, if there are any.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let page = self.get("/metrics").await.expect(200).text();
        let value = |line: &str| {
            let (series, value) = line.strip_prefix("currier_")?.rsplit_once(' ')?;
            let labelled = |(key, value): &(_, _)| series.contains(&format!("{key}=\"{value}\""));
            let matches = series.split('{').next() == Some(name) && labels.iter().all(labelled);
            matches.then(|| value.parse::<f64>().unwrap())
        };
        page.lines().filter_map(value).reduce(|a, b| a + b)
    }

    pub async fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: u32) {
        let reached = async || (self.metric(name, labels).await? == f64::from(value)).then_some(());
        eventually(&format!("{name}{labels:?} to be {value}"), reached).await;
    }

    pub async fn wait_for_readyz(&self, status: u16) {
        let reached = async || (self.get("/readyz").await.status == status).then_some(());
        eventually(&format!("/readyz to be {status}"), reached).await;
    }
}
