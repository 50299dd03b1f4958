//! A daemon freezes inside a transaction, with rows locked.

use super::*;

/// An idle transaction lasts half of it, which must be long enough to be seen.
const LEASE: &str = "4s";

/// The message that ends each statement. Until it comes, the server does not call a session idle.
const SYNC: &[u8] = b"S\0\0\0\x04";
const IN_MID_STATEMENT: &str = "state = 'active' and wait_event = 'ClientRead'";

async fn wait_for_writer(database: &Database, condition: &str) {
    let writers = "select from pg_stat_activity where datname = current_database()
        and application_name like 'currier %' and backend_xid is not null";
    database.wait_until_it_finds(&format!("{writers} and {condition}")).await;
}

fn unlocked(table: &str) -> String {
    format!("select from currier.{table} for update skip locked")
}

/// Returns once the daemon has asked the model, whose first reply calls a `once` tool.
async fn start_a_run(project: &Project) -> Daemon {
    project.model.script([call("refund", json!({})), answer("Done.")]);
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    project.model.wait_for_calls(1).await;
    daemon
}

/// Returns the finished run and its journal.
async fn expect_an_heir_to_finish(project: &Project, database: &Database) -> (Value, Vec<Value>) {
    project.use_store(&database.url, LEASE);
    let mut heir = project.serve().await;
    let run = heir.api.wait_for_run("t-1", "completed").await;
    let journal = heir.api.events(&run).await;
    heir.stop().await;
    assert_eq!((&run["attempts"], tool_events(&run)), (&json!(0), vec!["refund:ok".into()]));
    (run, journal)
}

async fn expect_a_harmless_thaw(
    project: &Project,
    mut sleeper: Daemon,
    (run, journal): (Value, Vec<Value>),
) {
    project.model.script([answer("Fine.")]);
    sleeper.signal(Signal::CONT);

    let path = format!("/v1/queues/{}/items", project.queue_name("tickets"));
    let more = item("t-2", "More");
    let accepted = async || (sleeper.api.post_json(&path, &more).await.status == 202).then_some(());
    eventually("the thawed daemon to take an item", accepted).await;
    assert_eq!(sleeper.wait_for_log("completed").await["item"], "t-2");
    // The drain waits for whatever the old run's driver does.
    sleeper.stop().await;

    assert_eq!(project.serve().await.api.events(&run).await, journal);
    // The first reply was never recorded, so the heir asked for it again.
    assert_eq!((project.tools.count(), project.model.rounds_about("Help")), (1, vec![0, 0, 1]));
}

#[tokio::test]
async fn the_server_ends_a_transaction_that_is_left_idle() {
    let project = Project::embedded().await;
    let database = project.on_postgres(LEASE).await;
    let model = project.model.hold(|_| true);
    let sleeper = start_a_run(&project).await;
    let obstacle = database.lock("select from currier.runs for update").await;
    model.release();
    wait_for_writer(&database, "wait_event_type = 'Lock'").await;

    sleeper.freeze().await;
    drop(obstacle);

    wait_for_writer(&database, "state = 'idle in transaction'").await;
    assert!(!database.finds(&unlocked("runs")).await);
    // There is no other daemon yet that could end it.
    database.wait_until_it_finds(&unlocked("runs")).await;
    let finished = expect_an_heir_to_finish(&project, &database).await;
    expect_a_harmless_thaw(&project, sleeper, finished).await;
}

/// Freezes a daemon when it has sent all but the end of the first statement that holds `cue`.
async fn freeze_in_mid_statement(cue: &'static str, table: &str, model_replies: bool) {
    let project = Project::embedded().await;
    let database = Database::new().await;
    let proxy = Proxy::to(&database.url).await;
    project.use_store(&proxy.url, LEASE);
    let mut model = Some(project.model.hold(|_| true));
    let sleeper = start_a_run(&project).await;

    proxy.go_silent_at(cue, SYNC);
    model.take_if(|_| model_replies);
    let stalled = format!("{IN_MID_STATEMENT} and query like '%insert into {table}%'");
    wait_for_writer(&database, &stalled).await;
    sleeper.freeze().await;
    drop(model);

    let finished = expect_an_heir_to_finish(&project, &database).await;
    proxy.restore();
    expect_a_harmless_thaw(&project, sleeper, finished).await;
}

#[tokio::test]
async fn another_daemon_ends_a_commit_that_stopped_in_mid_statement() {
    freeze_in_mid_statement("tool_started", "journal", true).await;
}

/// The frozen daemon holds the very row that a takeover deletes. A renewal names the daemon's queues.
#[tokio::test]
async fn another_daemon_ends_a_renewal_that_stopped_in_mid_statement() {
    freeze_in_mid_statement("-replies", "owners", false).await;
}

/// The frozen daemon has written nothing, but holds the lock that every start needs.
#[tokio::test]
async fn another_daemon_ends_a_start_that_stopped_in_mid_statement() {
    let project = Project::embedded().await;
    let database = project.on_postgres(LEASE).await;
    let _eldest = project.serve().await;
    let proxy = Proxy::to(&database.url).await;
    project.use_store(&proxy.url, LEASE);
    proxy.go_silent_at("pg_namespace", SYNC);

    let _stalled = project.command(&["serve"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    let holders = "select from pg_stat_activity join pg_locks using (pid)
        where datname = current_database() and locktype = 'advisory' and backend_xid is null";
    database.wait_until_it_finds(&format!("{holders} and {IN_MID_STATEMENT}")).await;

    project.use_store(&database.url, LEASE);
    let newcomer = project.serve().await;
    assert!(newcomer.api.runs("").await.is_empty());
}
