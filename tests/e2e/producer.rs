//! The Python producer that the README shows.

use tokio::process::Command;

use crate::support::*;

async fn produce(queue: &str, text: &str) -> Finished {
    need("pika");
    // Debian's python3-pika is for Debian's interpreter, which may not be first on the PATH.
    let python = std::env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/producer.py");
    let mut command = Command::new(python);
    command.args([script, queue, text]).env("AMQP_URL", Rabbit::url());
    finish(&mut command, b"").await
}

#[tokio::test]
async fn its_item_is_answered() {
    let project = Project::on_rabbitmq().await;
    let _daemon = project.serve().await;

    let id = produce(&project.tickets().name, "Grüße").await.success();

    let output = project.replies().take().await;
    assert_eq!(output.answer(), "Re: Grüße");
    assert_eq!(output.json()["source"]["item_id"], id);
}

#[tokio::test]
async fn it_fails_when_no_queue_takes_the_item() {
    let failed = produce("never-declared", "Help").await;

    assert_contains(&failed.failure(1), "UnroutableError");
}
