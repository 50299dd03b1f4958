//! Where a request goes, and what it carries.

use super::*;

async fn request_of(project: &Project) -> Request {
    assert_completed_at_no_attempt(&project.run_once("Help").await);
    project.model.server.requests().pop().unwrap()
}

#[tokio::test]
async fn every_form_of_base_url_reaches_the_operation() {
    for (base, path) in [
        ("", "/v1/chat/completions"),
        ("/", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/gateway?team=a", "/gateway/v1/chat/completions?team=a"),
    ] {
        let project = with_one_attempt().await;
        set(&project, "base_url", format!("{}{base}", project.model.server.url));
        assert_eq!(request_of(&project).await.uri, path);
    }
}

#[tokio::test]
async fn an_azure_deployment_keeps_its_query_and_gets_its_key_header() {
    let project = with_one_attempt().await;
    set(
        &project,
        "base_url",
        format!("{}/openai/deployments/d?api-version=2024-10-21", project.model.server.url),
    );
    set(&project, "api_key", "made-up-key");

    let request = request_of(&project).await;

    assert_eq!(request.uri, "/openai/deployments/d/chat/completions?api-version=2024-10-21");
    assert_eq!(request.header("api-key"), "made-up-key");
    assert!(!request.headers.contains_key("authorization"));
}

#[tokio::test]
async fn extra_headers_and_body_fields_are_sent() {
    let project = with_one_attempt().await;
    set(&project, "headers", json!({"X-Team": "support"}));
    set(&project, "extra_body", json!({"provider": {"sort": "price"}, "max_tokens": null}));

    let request = request_of(&project).await;

    assert_eq!(request.header("x-team"), "support");
    assert_eq!(request.json()["provider"], json!({"sort": "price"}));
    assert_eq!(request.json().get("max_tokens"), None);
}

#[tokio::test]
async fn requests_go_through_the_proxy() {
    let project = with_one_attempt().await;
    let origin = Fake::start().await;
    set(&project, "base_url", origin.url.as_str());
    set(&project, "proxy", project.model.server.url.replace("//", "//user:word@"));

    let request = request_of(&project).await;

    assert_eq!(request.uri.to_string(), format!("{}/v1/chat/completions", origin.url));
    assert_eq!(request.header("proxy-authorization"), "Basic dXNlcjp3b3Jk");
    assert_eq!(origin.count(), 0);
}
