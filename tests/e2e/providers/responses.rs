//! `kind: responses`.

use super::echo::run_across_a_kill;
use super::*;

async fn on_responses() -> Project {
    on_model("responses", "gpt-6.3-astra").await
}

fn types_in(body: &Value) -> Vec<&str> {
    body["input"].as_array().unwrap().iter().map(|item| text(&item["type"])).collect()
}

#[tokio::test]
async fn items_go_back_unchanged_after_a_kill_and_commentary_is_no_answer() {
    for stream in [false, true] {
        let project = on_responses().await;
        set(&project, "stream", stream);

        run_across_a_kill(&project, || {}).await;

        assert_eq!(project.model.refusals(), [""; 0]);
        let [_, second] = &project.model.taken()[..] else { panic!("not two requests") };
        assert_eq!(
            types_in(second),
            ["message", "reasoning", "message", "function_call", "function_call_output"]
        );
        assert_eq!(second["input"][2]["phase"], "commentary");
        assert_eq!(second["input"][3]["id"], "fc_1");
        let daemon = project.serve().await;
        let run = daemon.api.wait_for_run("t-1", "completed").await;
        assert_eq!(run["output"], FILED);
        let counts = ["input_tokens", "cached_tokens", "reasoning_tokens"];
        assert_eq!(counts.map(|count| &run["usage"][count]), [20, 8, 4]);
        assert_eq!(&daemon.api.get(&run_path(&run, "/context")).await.expect(200).json(), second);
    }
}

#[tokio::test]
async fn reasoning_that_the_server_cannot_read_is_dropped_once_and_for_that_run_alone() {
    let project = on_responses().await;
    project.model.play(|seen| match seen.results.len() {
        round @ 0..2 => Move::Call("lookup", json!({"round": round})),
        _ => Move::Say("Found.".into()),
    });

    run_across_a_kill(&project, || set(&project, "model", "gpt-6-luna")).await;

    assert_eq!(project.model.refusals().len(), 1);
    let reasoning =
        |body: &Value| types_in(body).into_iter().filter(|of| *of == "reasoning").count();
    let taken = project.model.taken();
    assert_eq!(taken.iter().map(reasoning).collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(taken[2]["input"][1]["phase"], "commentary");
}

#[tokio::test]
async fn a_run_goes_on_in_another_kind_as_a_fallback_or_under_the_same_name() {
    let [chat, responses, messages] = TODAYS;
    for (from, to) in [(responses, messages), (messages, responses), (responses, chat)] {
        for is_fallback in [true, false] {
            let project = on_model(from.0, from.1).await;
            let other = Model::start().await;
            other.play(look_up_once);
            let provider = json!({"kind": to.0, "model": to.1, "base_url": other.url()});

            run_across_a_kill(&project, || {
                project.model.play(|_| Move::Fail(Reply::new(503, "")));
                if is_fallback {
                    set(&project, "fallback", json!(["other"]));
                }
                project.set(
                    if is_fallback { "providers.other" } else { "providers.default" },
                    provider,
                );
            })
            .await;

            let first = other.exchanges()[0].request.to_string();
            assert_contains(&first, "lookup done");
            for own in ["sealed", "signature", "fc_1"] {
                assert_lacks(&first, own);
            }
        }
    }
}

#[tokio::test]
async fn an_outage_inside_a_stream_opens_the_circuit_and_a_flagged_prompt_is_refused() {
    let project = on_responses().await;
    set(&project, "stream", true);
    let failed =
        json!({"type": "response.failed", "response": {"error": {"code": "server_error"}}});
    let broken = Reply::new(200, format!("data: {failed}\n\n"));
    project.model.play(move |_| Move::Fail(broken.clone()));
    let daemon = project.serve().await;
    project.submit(&daemon, &item("t-1", "Help")).await;
    assert_eq!(daemon.wait_for_log("provider unavailable").await["cause"], "failing");

    project.model.play(|seen| match seen.newest {
        "Evil" => Move::Fail(error(400, json!({"code": "invalid_prompt", "message": "Flagged."}))),
        _ => look_up_once(seen),
    });

    assert_completed_at_no_attempt(&daemon.api.wait_for_run("t-1", "completed").await);
    assert_eq!(project.run_until(&daemon, &item("t-2", "Evil"), "dead").await["reason"], "refused");
}

#[tokio::test]
async fn a_recording_of_it_plays_back() {
    let project = on_responses().await;
    set(&project, "record", "replies.jsonl");
    project.run_once("Help").await;

    project.set("providers.default", json!({"kind": "replay", "file": "replies.jsonl"}));

    assert_eq!(project.run_once("Help").await["output"], FILED);
    assert_eq!((project.model.server.count(), project.tools.count()), (2, 2));
}

#[tokio::test]
async fn after_commentary_alone_the_model_goes_on_with_its_tools_within_a_bound() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "c2ln"});
    let items = [reasoning, phased("commentary", "I will look it up.")];
    for (commentaries, calls, requests) in [(3, 1, 5), (usize::MAX, 0, 8)] {
        let project = on_responses().await;
        let output = json!(items);
        project.model.server.reply_with(move |request| {
            let body = request.json();
            let count = |kind| types_in(&body).into_iter().filter(|of| *of == kind).count();
            let call = json!({"type": "function_call", "call_id": "c", "name": "lookup"});
            let output = if count("function_call") > 0 || body["tools"].is_null() {
                json!([phased("final_answer", "Done.")])
            } else if count("reasoning") < commentaries {
                output.clone()
            } else {
                json!([call])
            };
            response("completed", output)
        });

        assert_eq!(project.run_once("Help").await["output"], "Done.");

        assert_eq!((project.tools.count(), project.model.server.count()), (calls, requests));
        let second = project.model.server.requests()[1].json();
        assert_eq!(second["input"].as_array().unwrap()[1..3], items);
    }
}
