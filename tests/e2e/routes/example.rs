//! The project in `config/support-triage`.

use super::*;

#[tokio::test]
async fn the_support_triage_branches_and_reports_a_failure() {
    let project = Project::with_example("support-triage").await;
    project.model.reply_with(|chat| {
        let sorted = |category: &str, urgent: bool| {
            answer(
                &json!({"category": category, "urgent": urgent, "summary": chat.input()})
                    .to_string(),
            )
        };
        match chat.input() {
            _ if chat.said_by("system")[0].contains("draft") => answer("Dear Ada, here is how."),
            input if input.contains("down") => sorted("bug", true),
            input if input.contains("invoice") => sorted("question", false),
            input if input.contains("pills") => sorted("spam", false),
            _ => answer("I cannot say."),
        }
    });
    let mut command = project.command(&["serve", "--config", "example/currier.yaml"]);
    command.env("MODEL_URL", project.model.url()).env("MODEL", "fake");
    command.env("SLACK_WEBHOOK_URL", format!("{}/slack", project.tools.url));
    command.env("TRACKER_URL", format!("{}/tracker", project.tools.url));
    command.env("TRACKER_SECRET", "made-up-secret");
    let daemon = Daemon::start(&mut command).await;

    for line in project.read("example/tickets.jsonl").lines() {
        daemon.api.enqueue("tickets", &serde_json::from_str(line).unwrap()).await.expect(202);
    }

    wait_for_states(&daemon, "t-1", &["tracker=delivered", "page=delivered", "record=delivered"])
        .await;
    wait_for_states(&daemon, "t-2", &["draft=delivered", "record=delivered"]).await;
    wait_for_states(&daemon, "t-3", &["record=delivered"]).await;
    wait_for_states(&daemon, "t-4", &["dead_letter=delivered", "unsorted=delivered"]).await;
    let draft = async || std::fs::read_to_string(project.path("example/out/drafts/t-2.md")).ok();
    assert_eq!(eventually("the draft", draft).await, "Dear Ada, here is how.");
    assert_eq!(names_in(&project, "example/out/sorted"), ["bug", "question", "spam"]);
    assert_eq!(project.tools.requests_to("tracker")[0].json()["correlation_id"], "t-1");
    let posts: String =
        project.tools.requests_to("slack").iter().map(|post| post.json().to_string()).collect();
    assert_contains(&posts, "down");
    assert_contains(&posts, "t-4 with invalid_output");
}
