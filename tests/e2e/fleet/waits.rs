//! A wait belongs to no daemon, and one of them ends it.

use super::*;
use crate::waits::*;

#[tokio::test]
async fn each_wait_ends_once_after_the_daemon_that_opened_it_has_died() {
    let project = with_waits("").await;
    let _database = project.on_postgres(ENDLESS_LEASE).await;
    let route = "output: {url: $TOOLS/later, after: 200ms}";
    let curing = format!("name: triage\nagent: triage\nqueue: $PROJECT-tickets\n{route}");
    project.write("triage.curing.yaml", &curing);
    let nap = |name| delegating(&script(&[sleeping(0.2), delegating(name)]));
    project.model.reply_with(move |chat| match (chat.input(), chat.round()) {
        ("Help", 0) => call("ask", json!({})),
        ("Help", 1) => calls(&["A", "B"].map(|name| ("delegate", nap(name)[1].clone()))),
        _ => play(chat),
    });
    let ids = ["t-1", "t-2", "t-3", "t-4"];
    let mut opener = project.serve().await;
    for id in ids {
        project.run_until(&opener, &item(id, "Help"), "waiting").await;
    }
    opener.kill().await;
    let daemons: [_; 3] = fleet_of(&project).await;

    for path in project.tools.requests_to("ask").iter().map(callback_path) {
        let answers = join_all(daemons.iter().map(|each| each.api.post(&path, "In stock."))).await;
        assert!(answers.iter().all(|answer| answer.status == 200));
    }

    project.tools.wait_for_requests(2 * ids.len()).await;
    let api = &daemons[0].api;
    let runs = api.runs("").await;
    assert_eq!(runs.len(), 5 * ids.len());
    for run in &runs {
        let events = api.events(run).await;
        assert_eq!(run["status"], "completed");
        let held = run["deliveries"].as_array().unwrap().len();
        assert_eq!(count_of(&events, "wait_ended"), count_of(&events, "wait_opened") + held);
    }
    // A root has three replies, its two children two each, and their children one each.
    assert_eq!(project.model.chats().len(), 9 * ids.len());
    assert_eq!(project.tools.requests_to("later").len(), ids.len());
}
