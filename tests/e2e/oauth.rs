//! OAuth 2 and a private CA, for a tool, an MCP server and a route at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::mcp::scripted;
use crate::support::*;

/// `app:made-up-secret`
const BASIC: &str = "YXBwOm1hZGUtdXAtc2VjcmV0";

/// Takes no token up to the number in `revoked`, and repeats the header in all that it answers.
fn guard(service: &Fake, revoked: Arc<AtomicUsize>) {
    let given = AtomicUsize::new(0);
    service.reply_with(move |request| {
        let login = request.header("authorization").to_owned();
        if request.tool() == "token" {
            let is_form = request.header("content-type") == "application/x-www-form-urlencoded";
            let is_grant = request.body.starts_with(b"grant_type=client_credentials&scope=orders");
            if !is_form || !is_grant || login != format!("Basic {BASIC}") {
                return Reply::new(401, r#"{"error":"invalid_client"}"#);
            }
            let token = format!("made/up+token={}", given.fetch_add(1, Ordering::Relaxed) + 1);
            return Reply::json(&json!({"access_token": token, "expires_in": 3600}));
        }
        let number: usize = login.strip_prefix("Bearer made/up+token=").unwrap().parse().unwrap();
        let seen = format!("Seen: {login}");
        match request.tool() {
            _ if number <= revoked.load(Ordering::Relaxed) => Reply::new(401, seen),
            "mcp" => scripted::serve(request, |id, _| scripted::text_result(id, &seen)),
            _ => Reply::new(200, seen),
        }
    });
}

#[tokio::test]
async fn tokens_are_got_renewed_and_kept_secret_behind_a_private_ca() {
    let project = Project::embedded().await;
    make_certificates(&project.path("")).await;
    let url = tls_before(&project.tools, &project.path(""));
    let revoked = Arc::new(AtomicUsize::new(0));
    guard(&project.tools, revoked.clone());
    let access = format!(
        "ca_file: ca.pem, auth: {{token_url: '{url}/token', client_id: app, \
        client_secret: '{{{{env:SECRET}}}}', scope: orders}}"
    );
    let tools = format!(
        "{{name: pay, http: {{method: POST, url: '{url}/pay', {access}}}}}, \
        {{name: stranger, http: {{url: '{url}/pay', unavailable_after: 0}}}}, \
        {{name: act, mcp: {{server: s}}}}"
    );
    project.write("crm.skill.yaml", &format!("{{name: crm, tools: [{tools}]}}"));
    project
        .write("mcp-servers.yaml", &format!("servers: [{{name: s, url: '{url}/mcp', {access}}}]"));
    let curing = "name: triage\nagent: triage\nqueue: $PROJECT-tickets";
    project
        .write("triage.curing.yaml", &format!("{curing}\noutput: {{url: '{url}/in', {access}}}"));
    let all = ["pay", "act", "stranger"].map(|tool| (tool, json!({})));
    project.model.script([calls(&all), answer("Done.")]);
    let mut daemon = project.serve_with(&[("SECRET", "made-up-secret")]).await;

    for (id, tokens) in [("t-1", 3), ("t-2", 6)] {
        let run = project.run_until(&daemon, &item(id, "Help"), "completed").await;
        let is_delivered = async || {
            let run = daemon.api.wait_for_run(id, "completed").await;
            (run["deliveries"][0]["state"] == "delivered").then_some(())
        };
        eventually("the delivery", is_delivered).await;
        assert_eq!(tool_events(&run), ["pay:ok", "act:ok", "stranger:error"]);
        assert_eq!(project.tools.requests_to("token").len(), tokens);
        revoked.store(tokens, Ordering::Relaxed);
    }

    let chat = project.model.last_chat();
    assert_contains(chat.said_by("tool")[0], "Seen: Bearer");
    assert_contains(chat.said_by("tool")[2], "certificate");
    assert_eq!(["pay", "in"].map(|path| project.tools.requests_to(path).len()), [3, 3]);
    let for_mcp = String::from_utf8_lossy(&project.tools.requests()[0].body).into_owned();
    assert!(for_mcp.contains("&resource=https") && for_mcp.ends_with("%2Fmcp"), "{for_mcp}");
    daemon.stop().await;
    let store = std::fs::read(project.path("state/currier.redb")).unwrap();
    for seen in [chat.everything(), daemon.log(), String::from_utf8_lossy(&store).into_owned()] {
        assert!(["made-up-secret", "made/up", BASIC].iter().all(|secret| !seen.contains(secret)));
    }
}
