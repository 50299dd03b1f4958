//! Schemas on the wire: structured output, and tools' parameters.

use super::*;

#[tokio::test]
async fn the_server_holds_the_answer_to_the_schema_and_we_check_the_rest() {
    for (kind, model) in TODAYS {
        let project = on_model(kind, model).await;
        project.agent("triage", CLOSED_SCHEMA, "You sort tickets.");
        project.model.play(|seen| match seen.newest {
            _ if seen.schema.is_null() => Move::Say("Bugs, I think.".into()),
            "Help" => Move::Say(r#"{"folder":"b"}"#.into()),
            _ => Move::Say(FILED.into()),
        });

        assert_eq!(project.run_once("Help").await["output"], FILED, "{kind}");

        assert_contains(&project.model.taken()[1].to_string(), "shorter than 3");
    }
}

#[tokio::test]
async fn a_refused_schema_is_left_out_from_then_on_and_others_are_still_sent() {
    let project = on_model("anthropic", "claude-sonnet-5-6").await;
    let tree = "output_schema: {type: object, additionalProperties: false, \
        properties: {folder: {type: string}, within: {$ref: '#'}}}";
    project.agent("triage", tree, "You sort tickets.");
    project.agent("filer", CLOSED_SCHEMA, "You file tickets.");
    project.curing("filer", "files", "replies", "");
    let daemon = project.serve().await;

    for id in ["t-1", "t-2"] {
        assert_completed_at_no_attempt(
            &project.run_until(&daemon, &item(id, "Help"), "completed").await,
        );
    }
    daemon.api.enqueue(&project.queue_name("files"), &item("f-1", "Help")).await.expect(202);
    daemon.api.wait_for_run("f-1", "completed").await;

    assert_eq!(project.model.refusals().len(), 1);
    let held = project.model.taken().into_iter().map(|body| body.get("output_config").is_some());
    assert_eq!(held.collect::<Vec<_>>(), [false, false, true]);
}

#[tokio::test]
async fn a_choice_at_the_root_of_a_tools_schema_is_sent_flat_and_still_checked() {
    let tool = "http: {method: POST, url: '$TOOLS/lookup'}\n\
        parameters: {type: object, properties: {id: {type: string}, name: {type: string}}, \
        oneOf: [{required: [id]}, {required: [name]}]}";
    for (kind, model) in TODAYS {
        let project = on_model(kind, model).await;
        project.only_tool("lookup", tool);
        project.model.play(|seen| match seen.results[..] {
            [] => Move::Call("lookup", json!({"id": "1", "name": "Ada"})),
            [_] => Move::Call("lookup", json!({"id": "1"})),
            _ => Move::Say(seen.results.join("\n")),
        });

        let run = project.run_once("Help").await;

        assert_contains(text(&run["output"]), "not valid under exactly one");
        assert_eq!(project.tools.requests()[0].json(), json!({"id": "1"}), "{kind}");
    }
}

#[tokio::test]
async fn a_get_tool_sends_the_arguments_of_an_alternative() {
    let parameters = "parameters: {type: object, properties: {limit: {type: integer}}, \
        oneOf: [{properties: {name: {type: string}}, required: [name]}, {required: [id]}]}";
    for (path, sent) in
        [("lookup", "/lookup?limit=5&name=Ada"), ("lookup/{{name}}", "/lookup/Ada?limit=5")]
    {
        let project = with_one_attempt().await;
        project.only_tool("lookup", &format!("http: {{url: '$TOOLS/{path}'}}\n{parameters}"));
        project.model.script([call("lookup", json!({"limit": 5, "name": "Ada"})), answer("Done.")]);

        assert_completed_at_no_attempt(&project.run_once("Help").await);

        assert_eq!(project.tools.requests()[0].uri.to_string(), sent);
    }
}
