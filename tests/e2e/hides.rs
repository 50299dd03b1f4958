//! Storing hides, and turning their bytes into text.

use serde_json::json;

use crate::support::*;

const TEXT: &str = "Grüße, 世界 🦀";

async fn send_stored(project: &Project, hide_id: &str) {
    let item = json!({"id": hide_id, "hide_id": hide_id});
    project.tickets().send(&item).await;
}

#[tokio::test]
async fn a_posted_hide_gets_an_id_from_its_content() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    let post = async |body| {
        let response = daemon.api.post("/v1/hides?kind=mail", body).await;
        text(&response.expect(201).json()["hide_id"]).to_owned()
    };

    let hide_id = post(TEXT).await;

    assert_eq!(post(TEXT).await, hide_id);
    assert_ne!(post("Other").await, hide_id);
    send_stored(&project, &hide_id).await;
    project.replies().take().await;
    assert_eq!(project.model.last_chat().input(), TEXT);
}

#[tokio::test]
async fn a_hide_never_changes() {
    let project = Project::embedded().await;
    let mut daemon = project.serve().await;
    assert!(daemon.api.put("/v1/hides/h-1", "First").await.status < 300);
    daemon.kill().await;
    let daemon = project.serve().await;

    assert!(daemon.api.put("/v1/hides/h-1", "First").await.status < 300);
    daemon.api.put("/v1/hides/h-1", "Other").await.expect_problem(409);

    assert_eq!(daemon.api.get("/v1/hides/h-1").await.text(), "First");
    daemon.api.get("/v1/hides/h-2").await.expect_problem(404);
}

#[tokio::test]
async fn a_large_hide_comes_back_byte_for_byte() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;
    let bytes: Vec<u8> = (0..=250).cycle().take(5_000_000).collect();

    assert!(daemon.api.put("/v1/hides/h-1", bytes.clone()).await.status < 300);

    assert!(daemon.api.get("/v1/hides/h-1").await.body == bytes);
}

#[tokio::test]
async fn the_command_line_stores_hides_with_or_without_a_daemon() {
    let project = Project::on_rabbitmq().await;
    project.write("first.txt", "From a file");
    let put = project.cli(&["hide", "put", "first.txt", "--id", "h-1"]);
    assert_eq!(put.await.success(), "h-1");
    let daemon = project.serve().await;
    project.point_cli_at(&daemon);
    let mut put = project.command(&["hide", "put", "-"]);
    let piped = finish(&mut put, b"From a pipe").await.success();

    for (hide_id, content) in [("h-1", "From a file"), (&piped, "From a pipe")] {
        assert_eq!(project.cli(&["hide", "get", hide_id]).await.stdout, content);
        send_stored(&project, hide_id).await;
        assert_eq!(project.replies().take().await.answer(), format!("Re: {content}"));
    }
}

#[tokio::test]
async fn a_byte_order_mark_selects_the_encoding_and_is_dropped() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;
    let marked = format!("\u{feff}{TEXT}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();

    for (encoding, bytes) in [
        ("utf-8", marked.as_bytes().to_vec()),
        ("utf-16le", utf16(u16::to_le_bytes)),
        ("utf-16be", utf16(u16::to_be_bytes)),
    ] {
        daemon.api.put(&format!("/v1/hides/{encoding}"), bytes).await;
        send_stored(&project, encoding).await;
        project.replies().take().await;
        assert_eq!(project.model.last_chat().input(), TEXT, "{encoding}");
    }
}

#[tokio::test]
async fn bytes_that_are_not_text_never_reach_the_model() {
    let project = Project::on_rabbitmq().await;
    let daemon = project.serve().await;

    for (name, bytes) in [
        ("latin-1", &b"Gr\xfc\xdfe"[..]),
        ("png", b"\x89PNG\r\n\x1a\n\0\0"),
        ("half-a-utf-16-pair", b"\xff\xfe\x3e\xd8"),
    ] {
        daemon.api.put(&format!("/v1/hides/{name}"), bytes).await;
        send_stored(&project, name).await;
        let letter = project.dead_letters().take().await;
        assert_eq!(letter.reason(), "hide_unreadable", "{name}");
    }
    assert_eq!(project.model.chats(), []);
}
