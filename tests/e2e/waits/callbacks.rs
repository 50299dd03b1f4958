//! `callback`, on HTTP and command tools.

use super::*;

fn asking(id: &str) -> Value {
    item(id, &script(&[calling("ask")]))
}

#[tokio::test]
async fn the_url_answers_its_own_call_once_across_a_kill_and_is_kept_from_everyone_else() {
    let project = with_waits("").await;
    project.set("api.public_url", "https://shop.example/ai");
    project.set("api.token", "operator-token");
    project.set("limits.tool_result_bytes", 2000);
    project.set("log.level", "debug");
    project.tools.reply_with(|request| Reply::new(202, request.header("currier-callback")));
    let mut first = project.serve().await;
    first.api = first.api.with_token("operator-token");
    let run = project.run_until(&first, &asking("t-1"), "waiting").await;
    let other = project.run_until(&first, &asking("t-2"), "waiting").await;
    assert_eq!((waits(&run), hours_left(&run)), (vec!["callback:ask".to_owned()], 7.0 * 24.0));
    let url = project.tools.requests()[0].header("currier-callback").to_owned();
    let path = url.strip_prefix("https://shop.example/ai").unwrap();
    let (of_the_run, secret) = path.split_at(path.len() - 32);
    first.kill().await;
    let mut daemon = project.serve().await;
    let vendor = daemon.api.clone();
    daemon.api = daemon.api.with_token("operator-token");

    let others_path = callback_path(&project.tools.requests()[1]);
    let others_secret = &others_path[others_path.len() - 32..];
    vendor.post(&format!("{of_the_run}{others_secret}"), "Forged.").await.expect_problem(404);
    vendor.post("/callbacks/x", "Forged.").await.expect_problem(404);
    vendor.post(path, "x".repeat(2001)).await.expect_problem(413);
    vendor.post(path, format!("In stock, says {url}")).await.expect(200);
    vendor.post(path, "Sold out.").await.expect(200);

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], "In stock, says https://shop.example/ai/callbacks/[secret]");
    vendor.post(path, "Sold out.").await.expect(200);
    assert_eq!(record(&daemon, &run).await["updated_at"], run["updated_at"]);
    assert_eq!(record(&daemon, &other).await["status"], "waiting");
    let journal = json!(daemon.api.events(&run).await).to_string();
    let metrics = daemon.api.get("/metrics").await.text();
    for seen in
        [journal, metrics, first.log(), daemon.log(), project.model.last_chat().everything()]
    {
        assert_lacks(&seen, secret);
    }

    daemon.api.post(&run_path(&other, "/cancel"), "").await.expect(200);
    daemon.api.wait_for_run("t-2", "cancelled").await;
    vendor.post(others_path.strip_prefix("/ai").unwrap(), "In stock.").await.expect_problem(410);
}

#[tokio::test]
async fn an_answer_is_kept_before_its_call_returns_and_settles_one_whose_outcome_is_unknown() {
    let tool = "  - {name: order, description: Orders., callback: true, on_unknown: park,\
        \n     http: {method: POST, url: $TOOLS/order}}";
    let project = with_waits(tool).await;
    project.tools.reply_with(|request| match request.tool() {
        "order" => Reply::new(504, ""),
        _ => Reply::new(202, "Accepted."),
    });
    let slow = project.tools.hold(|request| request.tool() == "ask");
    let daemon = project.serve().await;

    project.submit(&daemon, &asking("t-1")).await;
    project.tools.wait_for_requests(1).await;
    let request = &project.tools.requests()[0];
    assert_contains(request.header("currier-callback"), &format!("http://{}/", daemon.api.address));
    daemon.api.post(&callback_path(request), "In stock.").await.expect(200);
    slow.release();
    assert_eq!(daemon.api.wait_for_run("t-1", "completed").await["output"], "In stock.");

    project.run_until(&daemon, &item("t-2", &script(&[calling("order")])), "parked").await;
    daemon.api.post(&callback_path(&project.tools.requests()[1]), "Ordered.").await.expect(200);
    let run = daemon.api.wait_for_run("t-2", "completed").await;
    assert_eq!((text(&run["output"]), project.tools.count()), ("Ordered.", 2));
    assert_eq!(tool_events(&run), ["order:ok"]);
}

#[tokio::test]
async fn a_deadline_a_person_or_the_calls_own_failure_ends_the_wait() {
    let tool = "  - {name: hurry, description: Asks., callback: {deadline: 50ms},\
        \n     http: {method: POST, url: $TOOLS/hurry}}";
    let project = with_waits(tool).await;
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);

    let late = item("t-1", &script(&[calling("hurry")]));
    let run = project.run_until(&daemon, &late, "completed").await;
    assert_contains(text(&run["output"]), "no answer came before the deadline");
    let path = callback_path(&project.tools.requests()[0]);
    daemon.api.post(&path, "In stock.").await.expect_problem(410);

    let run = project.run_until(&daemon, &asking("t-2"), "waiting").await;
    let resolve = ["runs", "resolve", text(&run["run_id"]), text(&run["waits"][0]["id"])];
    let refusal = project.cli(&[&resolve[..], &["--resend"]].concat()).await.failure(1);
    assert_contains(&refusal, "takes only a result");
    project.cli(&[&resolve[..], &["--happened", "They rang."]].concat()).await.success();
    assert_eq!(daemon.api.wait_for_run("t-2", "completed").await["output"], "They rang.");

    project.tools.reply_with(|_| Reply::new(400, "no such part"));
    let run = project.run_until(&daemon, &asking("t-3"), "completed").await;
    assert_contains(text(&run["output"]), "no such part");
}

#[tokio::test]
async fn a_deadline_passes_while_another_call_awaits_approval() {
    let tools = "  - {name: hurry, description: Asks., callback: {deadline: 2s}, http: {method: POST, url: $TOOLS/hurry}}\
        \n  - {name: pay, description: Pays., approval: true, http: {method: POST, url: $TOOLS/pay}}";
    let project = with_waits(tools).await;
    let daemon = project.serve().await;

    let both = item("t-1", &script(&[calling("hurry"), calling("pay")]));
    let run = project.run_until(&daemon, &both, "parked").await;

    let has_ended =
        async || (waits(&record(&daemon, &run).await) == ["approval:pay"]).then_some(());
    eventually("the callback's deadline", has_ended).await;
    let path = callback_path(&project.tools.requests()[0]);
    daemon.api.post(&path, "In stock.").await.expect_problem(410);
    assert_eq!(record(&daemon, &run).await["status"], "parked");
}

#[tokio::test]
async fn an_answer_is_read_by_its_type_and_encoding() {
    let project = with_waits("").await.with_poppler();
    let daemon = project.serve().await;
    let gzipped = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\xcb\xcf\x06\0\x47\xdd\xdc\x79\x02\0\0\0";

    for (id, (name, value), body, expected) in [
        ("t-1", ("content-type", "text/plain; charset=windows-1252"), &b"120 \x80"[..], "120 €"),
        ("t-2", ("content-encoding", "gzip"), gzipped, "ok"),
        ("t-3", ("content-type", "application/pdf"), &documents::INVOICE, documents::INVOICE_LINE),
    ] {
        project.run_until(&daemon, &asking(id), "waiting").await;
        let path = callback_path(&project.tools.requests().pop().unwrap());
        let request = || daemon.api.request(reqwest::Method::POST, &path);
        let broken = request().header("content-encoding", "gzip").body(&gzipped[..12]);
        Response::to(broken).await.expect_problem(415);

        Response::to(request().header(name, value).body(body.to_vec())).await.expect(200);

        assert_contains(text(&daemon.api.wait_for_run(id, "completed").await["output"]), expected);
    }
}

/// Answers its callback with the status that `/v1` gives it.
const ANSWER: &str = r#"
import http.client, os, urllib.parse
url = urllib.parse.urlsplit(os.environ["CURRIER_CALLBACK"])
def send(method, path, body=None):
    line = http.client.HTTPConnection(url.netloc)
    line.request(method, path, body)
    return line.getresponse().status
send("POST", url.path, f"/v1 says {send('GET', '/v1/runs')}")
"#;

#[tokio::test]
async fn a_confined_command_can_answer_its_callback_and_cannot_use_the_api() {
    need("python");
    let tool = "  - {name: work, description: Works., callback: true,\
        \n     command: {program: /usr/bin/python3, args: [../../answer.py]}}";
    let project = with_waits(tool).await;
    project.write("answer.py", ANSWER);
    let daemon = project.serve().await;

    let run =
        project.run_until(&daemon, &item("t-1", &script(&[calling("work")])), "completed").await;

    assert_eq!(run["output"], "/v1 says 403");
}
