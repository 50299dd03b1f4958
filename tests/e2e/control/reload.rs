use rustix::process::Signal;
use serde_json::json;

use super::serve;
use crate::support::*;

fn system_prompt(project: &Project) -> String {
    project.model.last_chat().said_by("system")[0].to_owned()
}

#[tokio::test]
async fn sighup_changes_new_runs_and_not_those_in_flight() {
    let project = Project::on_rabbitmq().await;
    project.model.script([call("lookup", json!({})), answer("Done.")]);
    let tool = project.tools.hold(|_| true);
    let daemon = project.serve().await;
    project.tickets().send(&item("t-1", "Old")).await;
    project.tools.wait_for_requests(1).await;

    project.agent("triage", "skills: [crm]", "You are terse.");
    project.curing("triage", "tickets", "sorted", "");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded").await;
    tool.release();

    assert_eq!(project.replies().take().await.answer(), "Done.");
    assert_contains(&system_prompt(&project), "You sort tickets.");
    project.tickets().send(&item("t-2", "New")).await;
    assert_eq!(project.queue("sorted").take().await.answer(), "Done.");
    assert_contains(&system_prompt(&project), "You are terse.");
}

#[tokio::test]
async fn a_bad_reload_keeps_the_old_definitions_and_says_why() {
    let project = Project::embedded().await;
    let daemon = serve(&project).await;
    project.agent("triage", "skils: [crm]", "You are terse.");

    daemon.signal(Signal::HUP);
    let logged = daemon.wait_for_log("reload failed; the old definitions stand").await;

    for said in [logged.to_string(), project.cli(&["reload"]).await.failure(1)] {
        assert_contains(&said, "triage.agent.md");
        assert_contains(&said, "skils");
    }
    daemon.api.wait_for_metric("reload_failed", &[], 1).await;
    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;
    assert_contains(&system_prompt(&project), "You sort tickets.");

    project.agent("triage", "", "You are terse.");
    project.cli(&["reload"]).await.success();
    daemon.api.wait_for_metric("reload_failed", &[], 0).await;
}

#[tokio::test]
async fn a_queue_can_be_added_removed_and_added_again() {
    let project = Project::on_rabbitmq().await;
    let daemon = serve(&project).await;
    let tickets = project.tickets();

    project.curing("triage", "letters", "replies", "");
    project.cli(&["reload"]).await.success();

    let letters = project.queue("letters");
    eventually("the new queue", async || letters.depth().await).await;
    letters.send(&item("l-1", "Dear")).await;
    assert_eq!(project.replies().take().await.answer(), "Re: Dear");
    eventually("no consumer", async || (tickets.consumers().await == Some(0)).then_some(())).await;
    tickets.send(&item("t-1", "Kept")).await;
    daemon.api.wait_for_readyz(200).await;

    project.curing("triage", "tickets", "replies", "");
    project.cli(&["reload"]).await.success();
    assert_eq!(project.replies().take().await.answer(), "Re: Kept");
}

#[tokio::test]
async fn what_takes_a_restart_is_said() {
    let project = Project::embedded().await;
    let _daemon = serve(&project).await;
    project.set("providers.big", json!({"kind": "openai", "base_url": "$MODEL", "model": "big"}));

    assert_contains(&project.cli(&["reload"]).await.stderr, "takes a restart");

    project.agent("triage", "provider: big", "You sort tickets.");
    assert_contains(&project.cli(&["reload"]).await.failure(1), "restart the daemon");
}
