//! The memory server, which reads its whole file, changes it and writes it back, with no lock.

use serde_json::{Value, json};

use super::{define, node, obey_the_input, order, server_script};
use crate::support::*;

async fn with_memory() -> Project {
    let project = Project::embedded().await;
    std::fs::create_dir(project.path("data")).unwrap();
    let args = ["-c", r#"echo $$ >> pids; exec "$@""#, "sh", &node(), &server_script("memory")];
    let env = [json!({"name": "MEMORY_FILE_PATH", "value": project.path("data/memory.jsonl")})];
    let tools = ["create_entities", "delete_entities", "read_graph"];
    define(&project, json!({"command": "/bin/sh", "args": args, "env": env}), &tools);
    project.model.reply_with(obey_the_input);
    project
}

fn entity(name: &str) -> Value {
    json!({"name": name, "entityType": "customer", "observations": []})
}

#[tokio::test]
async fn forty_writes_among_reads_are_all_kept_by_one_process() {
    let project = with_memory().await;
    project.set(&format!("queues.{}.concurrency", project.queue_name("tickets")), 50);
    let together = project.model.hold(|chat| chat.round() == 0);
    let daemon = project.serve().await;
    let orders: Vec<_> = (0..50)
        .map(|number| match format!("t-{number}") {
            id if number % 5 == 0 => order(&id, "read_graph", json!({})),
            id => order(&id, "create_entities", json!({"entities": [entity(&id)]})),
        })
        .collect();
    for order in &orders {
        project.submit(&daemon, order).await;
    }
    project.model.wait_for_calls(orders.len()).await;
    together.release();

    for order in &orders {
        let run = daemon.api.wait_for_run(text(&order["id"]), "completed").await;
        assert_eq!(run["tool_events"][0]["outcome"], "ok", "{run:#}");
    }
    let read =
        project.run_until(&daemon, &order("all", "read_graph", json!({})), "completed").await;
    let graph: Value = serde_json::from_str(text(&read["output"])).unwrap();
    assert_eq!(graph["entities"].as_array().unwrap().len(), 40);
    assert_eq!(project.process_ids().len(), 1);
}

#[tokio::test]
async fn structured_content_follows_a_summary_but_not_a_copy_of_itself() {
    let project = with_memory().await;
    project.model.script([
        calls(&[
            ("create_entities", json!({"entities": [entity("Ada")]})),
            ("delete_entities", json!({"entityNames": ["Ada"]})),
        ]),
        answer("Done."),
    ]);

    let results = project.tool_results("Help").await;

    assert_eq!(serde_json::from_str::<Value>(&results[0]).unwrap(), json!([entity("Ada")]));
    let (summary, data) = results[1].split_once('\n').unwrap();
    assert_eq!(summary, "Entities deleted successfully");
    let data: Value = serde_json::from_str(data).unwrap();
    assert_eq!(data, json!({"success": true, "message": summary}));
}
