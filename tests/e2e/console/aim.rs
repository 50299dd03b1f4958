//! An action lands on what the user pointed at and was asked about, whatever changes meanwhile.

use serde_json::{Value, json};

use super::{assert_sound, console_of};
use crate::support::*;

async fn let_die(project: &Project, daemon: &Daemon, id: &str) -> Value {
    project.run_until(daemon, &json!({"id": id, "hide_id": "missing"}), "dead").await
}

/// `item:deaths` of each dead letter, oldest first.
async fn dead_letters(daemon: &Daemon) -> Vec<String> {
    let listed = daemon.api.get("/v1/dead-letters").await.expect(200).json();
    let letters = listed["dead_letters"].as_array().unwrap().iter();
    letters.map(|letter| format!("{}:{}", text(&letter["item_id"]), letter["deaths"])).collect()
}

async fn wait_for_letters(daemon: &Daemon, wanted: &[&str]) {
    let are_there = async || (dead_letters(daemon).await == wanted).then_some(());
    eventually(&format!("the dead letters {wanted:?}"), are_there).await;
}

async fn order(project: &Project, daemon: &Daemon, remedy: &str, selection: Value) -> Value {
    let path = format!("/v1/queues/{}/{remedy}", project.queue_name("tickets"));
    daemon.api.post_json(&path, &selection).await.expect(200).json()
}

async fn wait_until_held(browser: &Browser) {
    browser.wake().await;
    browser.wait_for("#held:not([hidden])", "There are changes").await;
}

fn within(run: &Value, selector: &str) -> String {
    format!("[data-key^='{}'] {selector}", text(&run["run_id"]))
}

#[tokio::test]
async fn a_drop_or_a_redrive_takes_only_the_letters_that_its_question_named() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;
    let first = let_die(&project, &daemon, "t-1").await;
    for id in ["t-2", "t-3"] {
        let_die(&project, &daemon, id).await;
    }
    let browser = console_of(&daemon).await;
    browser.click_on("a", "Inspect").await;

    let drop_first = within(&first, "button");
    let aim = browser.point_at(&drop_first, "Drop").await;
    let wide = "t-5-with-a-long-name".repeat(5);
    for id in ["t-4", &wide] {
        let_die(&project, &daemon, id).await;
    }
    order(&project, &daemon, "drop", json!({"item_id": "t-2"})).await;
    wait_until_held(&browser).await;
    browser.wait_for("tr.stale:has(button:disabled)", "t-2").await;
    assert_eq!(browser.locate(&drop_first, "Drop").await, aim);
    browser.click(2).await;
    browser.wait_for("dialog[open]", "Drop the dead letter t-1 of").await;
    browser.click_on("dialog button", "Drop").await;
    browser.wait_for("#toast", "Dropped the dead letter t-1").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('dialog').length").await, 0);
    order(&project, &daemon, "drop", json!({"item_id": wide})).await;
    assert_eq!(dead_letters(&daemon).await, ["t-3:1", "t-4:1"]);
    browser.point_at("h1 a", "Show every queue").await;
    browser.wait_for(".letters:not(:has(.stale))", "t-4").await;

    browser.click_on("button", "Redrive all").await;
    let question = browser.wait_for("dialog[open]", "Redrive 2 dead letters").await;
    assert_contains(&question, "t-3: hide_unresolved");
    let_die(&project, &daemon, "t-6").await;
    browser.click_on("dialog button", "Redrive").await;
    browser.wait_for("#toast", "Redrove 2 dead letters").await;
    wait_for_letters(&daemon, &["t-3:2", "t-4:2", "t-6:1"]).await;

    browser.click_on("button", "Drop all").await;
    browser.wait_for("dialog[open]", "Drop 3 dead letters").await;
    let_die(&project, &daemon, "t-7").await;
    order(&project, &daemon, "redrive", json!({"item_id": "t-3"})).await;
    wait_for_letters(&daemon, &["t-3:3", "t-4:2", "t-6:1", "t-7:1"]).await;
    browser.click_on("dialog button", "Drop").await;
    let report = browser.wait_for("#toast", "Dropped 2 dead letters").await;
    assert_contains(&report, "1 letter was no longer as listed");
    assert_eq!(dead_letters(&daemon).await, ["t-3:3", "t-7:1"]);

    assert_eq!(order(&project, &daemon, "drop", json!({"letters": []})).await["dropped"], 0);
    assert_sound(&browser).await;
}

#[tokio::test]
async fn rows_stay_under_the_pointer_and_a_double_click_acts_once() {
    let project = Project::embedded().await;
    project.agent("reply", "", "You answer.");
    project.curing("reply", "replies", "sent", "");
    project.only_tool("refund", "approval: true\nhttp: {method: POST, url: $TOOLS/refund}");
    project.model.reply_with(|chat| call("refund", json!({"round": chat.round()})));
    let daemon = project.serve().await;
    let browser = console_of(&daemon).await;

    let pause = format!("tr[data-key='{}'] button", project.queue_name("tickets"));
    let aim = browser.point_at(&pause, "Pause").await;
    browser.click(2).await;
    wait_until_held(&browser).await;
    assert_eq!(browser.locate(&pause, "Resume").await, aim);
    let survey = daemon.api.get("/v1/queues").await.json();
    let paused = survey["queues"].as_array().unwrap().iter().map(|queue| &queue["paused"]);
    assert_eq!(paused.collect::<Vec<_>>(), [false, true]);
    browser.point_at("h1", "Needs attention").await;
    browser.wait_for("#attention", "is paused").await;
    browser.click_on(&pause, "Resume").await;

    let first = project.run_until(&daemon, &item("t-1", "Help"), "parked").await;
    browser.press("4").await;
    let approve = within(&first, "button");
    let aim = browser.point_at(&approve, "Approve").await;
    let second = project.run_until(&daemon, &item("t-2", "Help"), "parked").await;
    wait_until_held(&browser).await;
    assert_eq!(browser.locate(&approve, "Approve").await, aim);

    browser.click_on("nav a", "Runs").await;
    let aim = browser.point_at("td a", "t-1").await;
    let_die(&project, &daemon, "t-3").await;
    daemon.api.post(&run_path(&second, "/cancel"), "").await.expect(200);
    wait_until_held(&browser).await;
    browser.wait_for(&within(&second, ".badge"), "cancelled").await;
    assert_eq!(browser.locate("td a", "t-1").await, aim);
    browser.click(1).await;

    // The next call's card would take the place of this one's.
    let aim = browser.point_at(".decision button", "Approve").await;
    let call_id = json!({"call_id": first["pending_calls"][0]["call_id"]});
    daemon.api.post_json(&run_path(&first, "/approve"), &call_id).await.expect(200);
    browser.wait_for(".timeline", "Model call 2").await;
    wait_until_held(&browser).await;
    assert_eq!(browser.locate(".decision.stale button:disabled", "Approve").await, aim);
    browser.press("j").await;
    browser.wait_for(".decision:not(.stale)", r#""round": 1"#).await;
    assert_sound(&browser).await;
}
