//! The project in `config/follow-up`.

use super::*;

#[tokio::test]
async fn the_follow_up_survives_a_kill_and_nudges_nobody_who_has_replied() {
    let project = Project::with_example("follow-up").await;
    project.model.reply_with(|chat| match (chat.offered_tools().is_empty(), chat.round()) {
        (true, _) => answer("Dear Ada, the invoice is due."),
        (_, 0) => call("draft", json!({"text": chat.input()})),
        (_, 1) => call("send_mail", json!({"text": chat.newest()})),
        (_, 2) => call("wait", json!({"seconds": DAY})),
        _ => answer(chat.newest()),
    });
    let serve = async || {
        let mut command = project.command(&["serve", "--config", "example/currier.yaml"]);
        command.env("MODEL_URL", project.model.url()).env("MODEL", "fake");
        Daemon::start(&mut command).await
    };
    let post = async |daemon: &Daemon, file: &str| {
        let item = serde_json::from_str(&project.read(file)).unwrap();
        daemon.api.enqueue("invoices", &item).await.expect(202);
    };
    let drafting = project.model.hold(|chat| chat.offered_tools().is_empty());
    let mut daemon = serve().await;
    post(&daemon, "example/invoice.jsonl").await;

    project.model.wait_for_calls(2).await;
    daemon.kill().await;
    drafting.release();
    daemon = serve().await;
    let is_asleep = |run: &Value| waits(run) == ["sleep:wait"];
    let asleep = async || daemon.api.runs("queue=invoices").await.pop().filter(is_asleep);
    eventually("the run to sleep", asleep).await;
    daemon.kill().await;
    daemon = serve().await;
    post(&daemon, "example/reply.jsonl").await;

    let run = daemon.api.wait_for_run("inv-1042", "completed").await;
    assert_contains(text(&run["output"]), "paid");
    assert_eq!(tool_events(&run), ["draft:ok", "send_mail:ok", "wait:ok"]);
    assert_eq!(daemon.api.runs("queue=agent.writer").await.len(), 1);
    let mail = project.read("example/state/work/mail.txt");
    assert_eq!(mail, "To ada@example.com: Dear Ada, the invoice is due.\n");
}
