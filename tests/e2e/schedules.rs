//! Agents that start by themselves.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

const EVERY_SECOND: &str = "schedule: '* * * * * *'";

/// The agent's completed runs, oldest first, once there are `count`.
async fn runs_of(daemon: &Daemon, agent: &str, count: usize) -> Vec<Value> {
    let query = format!("queue=schedule.{agent}&status=completed");
    let enough = async || Some(daemon.api.runs(&query).await).filter(|runs| runs.len() >= count);
    let mut runs = eventually(&format!("{count} firings of {agent}"), enough).await;
    runs.sort_by_key(second);
    runs
}

fn second(run: &Value) -> i64 {
    text(&run["payload"]["scheduled_at"]).parse::<Timestamp>().unwrap().as_second()
}

#[tokio::test]
async fn each_firing_is_one_item_and_only_the_latest_missed_one_is_made_up() {
    let project = Project::embedded().await;
    project.agent("report", EVERY_SECOND, "You report.\n---\nIt is {{scheduled_at}}.");
    let mut daemon = project.serve().await;
    let early = runs_of(&daemon, "report", 2).await;
    let at = text(&early[0]["payload"]["scheduled_at"]);
    assert_eq!(early[0]["item_id"], format!("report@{at}"));
    assert_eq!(early[0]["output"], format!("Re: It is {at}."));

    daemon.kill().await;
    let killed = Timestamp::now().as_second();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let restarted = Timestamp::now().as_second();
    let daemon = project.serve().await;

    let since_the_kill = async || {
        let runs = daemon.api.runs("").await;
        let mut seconds: Vec<_> = runs.iter().map(second).collect();
        seconds.sort();
        let (before, after): (Vec<_>, Vec<_>) = seconds.iter().partition(|at| **at <= killed);
        (after.len() >= 2).then_some((before, after))
    };
    let (before, after): (Vec<i64>, Vec<i64>) =
        eventually("two more firings", since_the_kill).await;
    assert!(after[0] >= restarted, "{after:?} makes up more than the latest");
    assert!(before.is_sorted_by(|a, b| a + 1 == *b), "{before:?}");
    assert_eq!(after[0] + 1, after[1]);
}

#[tokio::test]
async fn a_firing_in_its_time_zone_is_made_up_after_a_stop() {
    need("tzdata");
    let project = Project::embedded().await;
    // The schedule must be known before it is due, however slow the start is.
    for lead in [2, 8, 32] {
        let due = Timestamp::now().as_second() + lead;
        // Kathmandu is 5:45 ahead of UTC all year.
        let local = Timestamp::from_second(due + 345 * 60).unwrap().strftime("%-S %-M %-H * * *");
        project.agent(
            "report",
            &format!("schedule: '{local}'\ntimezone: Asia/Kathmandu"),
            "You report.",
        );
        project.serve().await.stop().await;
        if Timestamp::now().as_second() >= due {
            continue;
        }
        eventually("it to be missed", async || (Timestamp::now().as_second() > due).then_some(()))
            .await;

        let daemon = project.serve().await;

        let made_up = async || {
            daemon.api.runs("status=completed").await.into_iter().find(|run| second(run) == due)
        };
        let run = eventually("the firing", made_up).await;
        return assert_contains(text(&run["output"]), "This is your scheduled run for");
    }
    panic!("the daemon never started and stopped in time");
}

#[tokio::test]
async fn each_instance_fires_once_and_their_pattern_does_not() {
    let project = Project::on_rabbitmq().await;
    project.agent("digest", "schedule: once", "You report.\n---\nReport on {{team}}.");
    project.write(
        "digest.lifecycle.yaml",
        "agent: digest\noutput: {queue: $PROJECT-replies}\ndisable: [grey]\ninstances:\n\
         - {name: red, vars: {team: Red}}\n- {name: blue, vars: {team: Blue}}\n- {name: grey}\n",
    );
    let mut daemon = project.serve().await;

    let mut answers =
        [project.replies().take().await.answer(), project.replies().take().await.answer()];

    answers.sort();
    assert_eq!(answers, ["Re: Report on Blue.", "Re: Report on Red."]);
    daemon.stop().await;
    project.agent("later", EVERY_SECOND, "You report.");
    let daemon = project.serve().await;
    runs_of(&daemon, "later", 1).await;
    let runs = daemon.api.runs("").await;
    assert_eq!(runs.iter().filter(|run| run["queue"] != "schedule.later").count(), 2, "{runs:#?}");
}

#[tokio::test]
async fn queue_input_reads_its_queue_and_neither_it_nor_a_disabled_agent_fires() {
    let project = Project::embedded().await;
    project.agent(
        "reader",
        "schedule: once\nqueue_input: inbox",
        "You read.\n---\nGreet {{.name}}.",
    );
    project.agent("idle", "schedule: once\nenabled: false", "You rest.");
    let daemon = project.serve().await;

    daemon.api.enqueue("inbox", &json!({"id": "a", "payload": {"name": "Ada"}})).await.expect(202);

    assert_eq!(daemon.api.wait_for_run("a", "completed").await["output"], "Re: Greet Ada.");
    for queue in ["schedule.reader", "schedule.idle"] {
        daemon.api.enqueue(queue, &item("b", "Help")).await.expect_problem(404);
    }
}

#[tokio::test]
async fn a_faulty_schedule_is_named_with_its_line() {
    let project = Project::embedded().await;
    for (keys, place, fault) in [
        ("schedule: daily", "report.agent.md:3", "five or six fields"),
        ("schedule: 0 0 31 2 *", "report.agent.md:3", "never comes"),
        ("schedule: 0 9 * * *\ntimezone: Europe/Atlantis", "report.agent.md:4", "no zone"),
    ] {
        project.agent("report", keys, "You report.");

        let error = project.cli(&["validate"]).await.failure(2);

        assert_contains(&error, place);
        assert_contains(&error, fault);
    }
}

#[tokio::test]
async fn a_schedule_that_last_fired_in_a_wrong_year_goes_on() {
    let project = Project::embedded().await;
    let database = project.on_postgres("10s").await;
    project.agent("report", EVERY_SECOND, "You report.");
    let mut daemon = project.serve().await;
    runs_of(&daemon, "report", 1).await;
    daemon.stop().await;
    let ahead =
        "update currier.marks set value = value + 4e10 where position('schedule:' in name) = 1";
    database.execute(ahead).await;
    let restarted = Timestamp::now().as_second();

    let daemon = project.serve().await;

    let has_fired =
        async || daemon.api.runs("").await.iter().map(second).find(|at| *at > restarted);
    eventually("a firing after the restart", has_fired).await;
}
