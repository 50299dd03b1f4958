//! Runs that wait on purpose.

use super::*;
use crate::waits::*;

#[tokio::test]
async fn a_tree_that_sleeps_needs_no_attention_and_is_walked_both_ways() {
    let project = with_waits("").await;
    let daemon = project.serve().await;
    let input = script(&[delegating(&script(&[sleeping(3 * DAY + 3600)]))]);
    let run = project.run_until(&daemon, &item("t-1", &input), "waiting").await;
    daemon.api.wait_for_metric("runs", &[("status", "waiting")], 2).await;
    let browser = console_of(&daemon).await;
    browser.wait_for("#attention", "Nothing is stuck").await;

    browser.evaluate(&format!("location.hash = '#/run?id={}'", text(&run["run_id"]))).await;
    browser.wait_for(".notice", "waiting for the child of delegate").await;
    browser.click_on("aside a", "helper").await;
    browser.wait_for(".notice", "sleeping in wait, for 3d more, until ").await;
    browser.click_on("aside a", "Its parent").await;

    browser.wait_for("aside", "With its children").await;
    assert_sound(&browser).await;
}
