//! What producers send: over HTTP, through the broker, and on the command line.

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::*;

/// Sends `start`, and `more` for ever. Returns the response, which an HTTP client may throw away
/// when its own writing fails.
async fn send_without_end(daemon: &Daemon, start: &str, more: &str) -> String {
    let mut socket = TcpStream::connect(&daemon.api.address).await.unwrap();
    let (mut reader, mut writer) = socket.split();
    writer.write_all(start.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    let write = async { while writer.write_all(more.as_bytes()).await.is_ok() {} };
    let exchange = async { tokio::join!(write, reader.read_to_end(&mut response)) };
    let _ = within_deadline("the daemon to hang up", exchange).await;
    String::from_utf8_lossy(&response).into_owned()
}

async fn post_without_end(daemon: &Daemon, path: &str) -> String {
    let host = &daemon.api.address;
    let start =
        format!("POST {path} HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\n");
    send_without_end(daemon, &start, &format!("10000\r\n{}\r\n", "x".repeat(0x10000))).await
}

fn items_path(project: &Project) -> String {
    format!("/v1/queues/{}/items", project.queue_name("tickets"))
}

/// Items past `id_bytes` and `json_depth`, each with the name of its limit.
fn ill_shaped_items() -> [(String, &'static str); 2] {
    [
        (item(&"i".repeat(MIB / 2), "Help").to_string(), "limits.id_bytes"),
        (format!(r#"{{"payload": {{"a": {}}}}}"#, nested(MIB / 4)), "limits.json_depth"),
    ]
}

#[tokio::test]
async fn the_cap_kills_a_daemon_whose_limit_is_above_it() {
    let project = Project::embedded().await;
    project.set("limits.tool_result_bytes", 2 * MEMORY_CAP);
    let arguments = format!("[-c, '{MEMORY_CAP}', /dev/zero]");
    project.only_tool("dump", &format!("command: {{program: /usr/bin/head, args: {arguments}}}"));
    project.model.script([call("dump", json!({}))]);
    let mut daemon = serve_capped(&project).await;

    project.submit(&daemon, &item("t-1", "Help")).await;

    assert!(!daemon.wait_for_exit().await.success());
    assert_contains(&daemon.log(), "memory allocation of");
}

#[tokio::test]
async fn a_request_is_refused_by_the_name_of_its_limit() {
    let project = Project::embedded().await;
    project.set("limits.hide_bytes", 8 * MIB);
    project.webhook(json!([{"queue": "$PROJECT-tickets"}]));
    let daemon = serve_capped(&project).await;
    let items = items_path(&project);

    for (path, limit) in [
        (&*items, "limits.item_bytes"),
        (&items.replace("/items", "/redrive"), "limits.item_bytes"),
        ("/v1/hides", "limits.hide_bytes"),
        ("/webhooks/github", "max_body_bytes"),
    ] {
        let response = post_without_end(&daemon, path).await;
        assert!(response.starts_with("HTTP/1.1 413"), "{path}: {response}");
        assert_contains(&response, limit);
    }
    for (item, limit) in ill_shaped_items() {
        assert_contains(&daemon.api.post(&items, item).await.expect_problem(413).text(), limit);
    }
    let long_id = format!("/v1/hides/{}", "i".repeat(KIB));
    let refusal = daemon.api.put(&long_id, "text").await.expect_problem(413);
    assert_contains(&refusal.text(), "limits.id_bytes");
    let header = send_without_end(&daemon, "GET / HTTP/1.1\r\nA: ", &"x".repeat(KIB)).await;
    assert_contains(&header, "431 Request Header Fields Too Large");

    assert!(daemon.api.runs("").await.is_empty());
    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn a_message_is_dead_lettered_whole_with_the_name_of_its_limit() {
    let project = Project::on_rabbitmq().await;
    project.set("limits", json!({"item_bytes": MIB, "hide_bytes": KIB}));
    let daemon = serve_capped(&project).await;
    // Nearly all that RabbitMQ 4 takes by default.
    let large = [("x".repeat(15 * MIB), "limits.item_bytes")];
    let long_hide = [(item("t-1", &"x".repeat(MIB / 2)).to_string(), "limits.hide_bytes")];

    for (body, limit) in large.into_iter().chain(long_hide).chain(ill_shaped_items()) {
        project.tickets().publish(&Message::new(body.clone())).await;
        let letter = project.dead_letters().take().await;
        assert_eq!(letter.reason(), "too_large");
        assert_contains(&letter.detail(), limit);
        assert!(letter.body == body.as_bytes());
    }

    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn the_members_of_a_group_count_as_one_hide() {
    const MEMBERS: usize = 8;
    let project = Project::embedded().await;
    project.set("limits.hide_bytes", 64 * KIB);
    project.agent("gather", "", "You gather.");
    project.curing("gather", "legs", "replies", &format!("collect_size: {MEMBERS}"));
    let daemon = serve_capped(&project).await;

    for id in 0..MEMBERS {
        let leg =
            json!({"id": id, "correlation_id": "all", "hide": {"text": "x".repeat(64 * KIB)}});
        daemon.api.enqueue(&project.queue_name("legs"), &leg).await.expect(202);
    }

    let run = daemon.api.wait_for_run("0", "dead").await;
    assert_eq!(run["reason"], "too_large");
    assert_contains(text(&run["detail"]), "limits.hide_bytes");
    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn outputs_that_pile_up_leave_the_backlog_in_the_broker() {
    const BACKLOG: usize = 30;
    let project = Project::on_rabbitmq().await;
    let tickets = project.tickets();
    crate::routes::set_routes(&project, &["{url: $TOOLS/in}"]);
    project.model.script([answer(&"x".repeat(64 * KIB))]);
    project.set("limits.outbox_bytes", 64 * KIB);
    project.set(&format!("queues.{}.concurrency", tickets.name), 1);
    tickets.declare().await;
    for number in 0..BACKLOG {
        tickets.send(&item(&format!("t-{number}"), "Help")).await;
    }
    let receiver = project.tools.hold(|_| true);

    let daemon = serve_capped(&project).await;

    let admitted = eventually("intake to pause with nothing left to run", async || {
        let completed = daemon.api.runs("status=completed").await.len();
        let is_paused = tickets.consumers().await? == 0;
        (is_paused && completed + tickets.depth().await? as usize == BACKLOG).then_some(completed)
    });
    assert!((1..=3).contains(&admitted.await));
    assert_eq!(daemon.wait_for_log("queue stuck").await["cause"], "outbox_full");
    daemon.api.wait_for_metric("queue_stuck", &[("cause", "outbox_full")], 1).await;
    project.point_cli_at(&daemon);
    let listed = project.cli(&["queues", "list"]).await;
    assert_contains(&listed.stdout, " stuck ");
    assert_contains(&listed.stderr, "limits.outbox_bytes");
    receiver.release();
    project.tools.wait_for_requests(BACKLOG).await;
    daemon.api.wait_for_metric("queue_stuck", &[], 0).await;
    expect_it_to_go_on(&project, daemon).await;
}

#[tokio::test]
async fn a_command_stops_reading_an_endless_file() {
    let project = Project::embedded().await;
    project.set("limits", json!({"item_bytes": MIB, "hide_bytes": 4 * MIB}));
    let tickets = project.queue_name("tickets");
    let expect_refusals = async || {
        for (arguments, status, limit) in [
            (&["run", "triage"][..], 1, "limits.hide_bytes"),
            (&["hide", "put"], 1, "limits.hide_bytes"),
            (&["submit", &tickets], 1, "limits.hide_bytes"),
            (&["submit", &tickets, "--jsonl"], 2, "limits.item_bytes"),
        ] {
            let ran = finish(capped(&project, arguments).arg("/dev/zero"), b"").await;
            assert_contains(&ran.failure(status), limit);
        }
    };

    expect_refusals().await;
    let daemon = serve_capped(&project).await;
    project.point_cli_at(&daemon);
    expect_refusals().await;

    expect_it_to_go_on(&project, daemon).await;
}
