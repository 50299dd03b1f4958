//! Habits of real servers that it takes a whole run to show.

use super::*;

/// A server that says `complaint` of each request that `is_wrong`, and else asks for one call.
fn insist(project: &Project, complaint: &'static str, is_wrong: fn(&Chat) -> bool) {
    project.model.reply_with(move |chat| match chat.round() {
        _ if is_wrong(chat) => error(400, json!({"message": complaint})),
        0 => call("lookup", json!({})),
        _ => answer("Found."),
    });
}

fn call_ids(chat: &Chat) -> Vec<&str> {
    let calls = chat.all_messages().iter().filter_map(|message| message["tool_calls"].as_array());
    let ids: Vec<_> = calls.flatten().map(|call| text(&call["id"])).collect();
    let answered =
        chat.all_messages().iter().filter_map(|message| message["tool_call_id"].as_str());
    assert_eq!(answered.collect::<Vec<_>>(), ids);
    ids
}

#[tokio::test]
async fn the_finish_reason_disagrees_with_the_calls() {
    for (reason, dispatched, stop_reason) in [
        ("stop", 1, "completed"),
        ("length", 0, "truncated"),
        ("content_filter", 0, "refused"),
        ("novel", 0, "error"),
    ] {
        let project = with_one_attempt().await;
        project.model.script([
            completion(json!({"tool_calls": [lookup("a", "{}")]}), reason, Value::Null),
            completion(json!({"content": "Found."}), "tool_calls", Value::Null),
        ]);
        let run = project.run_once("Help").await;
        assert_eq!(
            (project.tools.count(), text(&run["stop_reason"])),
            (dispatched, stop_reason),
            "{reason}"
        );
    }
}

#[tokio::test]
async fn empty_or_missing_call_id() {
    let project = with_one_attempt().await;
    let calls = json!([lookup("", "{}"), {"function": {"name": "tag"}}]);
    project.model.script([
        completion(json!({"tool_calls": calls}), "tool_calls", Value::Null),
        answer("Found."),
    ]);

    assert_eq!(project.tool_results("Help").await, ["lookup done", "tag done"]);

    let chat = project.model.last_chat();
    let ids = call_ids(&chat);
    assert!(ids[0] != ids[1] && ids.iter().all(|id| id.len() == 9), "{ids:?}");
}

#[tokio::test]
async fn ids_repeat_across_turns() {
    let project = with_one_attempt().await;
    project.tools.reply_with(|request| Reply::new(200, request.json()["n"].to_string()));
    project.model.script([
        call("lookup", json!({"n": 1})),
        call("lookup", json!({"n": 2})),
        answer("Found."),
    ]);

    assert_eq!(project.tool_results("Help").await, ["1", "2"]);

    let chat = project.model.last_chat();
    assert_eq!(call_ids(&chat)[0], "call_0");
    assert_ne!(call_ids(&chat)[1], "call_0");
}

#[tokio::test]
async fn truncated_arguments_labelled_as_finished() {
    for (arguments, tokens) in [(r#"{"body":"Dear"#, 7), ("{}", 100)] {
        let project = with_one_attempt().await;
        project.agent("triage", "skills: [crm]\nmax_output_tokens: 100", "You sort tickets.");
        let usage = json!({"prompt_tokens": 10, "completion_tokens": tokens});
        project.model.script([
            completion(json!({"tool_calls": [lookup("a", arguments)]}), "tool_calls", usage),
            answer("Sorry."),
        ]);

        assert_contains(&project.tool_results("Help").await[0], "arguments");

        assert_eq!(project.tools.count(), 0);
        assert_eq!(
            project.model.last_chat().all_messages()[2]["tool_calls"],
            json!([lookup("a", "{}")])
        );
    }
}

#[tokio::test]
async fn a_bad_generation_comes_back_as_http_400() {
    let project = with_one_attempt().await;
    let rejection = error(400, json!({"code": "tool_use_failed", "failed_generation": "lookup{"}));
    project.model.script([rejection.clone()]);
    let daemon = project.serve().await;
    let run = project.run_until(&daemon, &item("t-1", "Help"), "dead").await;
    assert_contains(text(&run["detail"]), "malformed");
    assert_eq!((project.model.server.count(), project.tools.count()), (3, 0));

    let once = std::sync::Mutex::new(Some(rejection));
    project.model.reply_with(move |_| once.lock().unwrap().take().unwrap_or(answer("Fine.")));
    project.run_until(&daemon, &item("t-2", "Help"), "completed").await;
}

#[tokio::test]
async fn max_tokens_versus_max_completion_tokens() {
    for (configured, refused, taken) in [
        (false, "max_tokens", "max_completion_tokens"),
        (true, "max_completion_tokens", "max_tokens"),
    ] {
        let project = with_one_attempt().await;
        set(&project, "quirks.max_completion_tokens", configured);
        project.model.reply_with(move |chat| match chat.0.get(refused) {
            Some(_) => error(400, json!({"code": "unsupported_parameter", "param": refused})),
            None => answer("Fine."),
        });
        let daemon = project.serve().await;

        for id in ["t-1", "t-2"] {
            project.run_until(&daemon, &item(id, "Help"), "completed").await;
        }

        let used: Vec<_> =
            project.model.chats().iter().map(|chat| chat.0[taken].is_u64()).collect();
        assert_eq!(used, [false, true, true]);
        assert_eq!(daemon.logged("adapted to the server").len(), 1);
    }
}

#[tokio::test]
async fn each_demand_on_the_history_is_learned_from_one_rejection() {
    fn reply(chat: &Chat) -> Option<&Value> {
        chat.all_messages().get(2)
    }
    type Demand = (&'static str, fn(&Chat) -> bool);
    let demands: [Demand; 3] = [
        ("invalid message content type: <nil>", |chat| {
            reply(chat).is_some_and(|reply| reply["content"].is_null())
        }),
        ("The reasoning_content in the thinking mode must be passed back to the API.", |chat| {
            reply(chat).is_some_and(|reply| reply["reasoning_content"].is_null())
        }),
        ("Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9.", |chat| {
            call_ids(chat).iter().any(|id| id.len() != 9)
        }),
    ];
    for (complaint, is_wrong) in demands {
        let project = with_one_attempt().await;
        insist(&project, complaint, is_wrong);
        assert_completed_at_no_attempt(&project.run_once("Help").await);
        assert_eq!(project.model.rounds_about("Help"), [0, 1, 1], "{complaint}");
    }
}

#[tokio::test]
async fn require_tool_uses_tool_choice_where_the_server_takes_it() {
    let project = with_one_attempt().await;
    project.agent(
        "triage",
        "skills: [crm]",
        "You sort tickets.\n---\nrequire_tool: [lookup]\nLook.",
    );
    let choices = || {
        json!(project.model.chats().iter().map(|chat| &chat.0["tool_choice"]).collect::<Vec<_>>())
    };

    insist(&project, "", |_| false);
    assert_completed_at_no_attempt(&project.run_once("Help").await);
    assert_eq!(choices(), json!(["required", null]));

    insist(&project, "tool_choice is not supported", |chat| chat.0.get("tool_choice").is_some());
    assert_completed_at_no_attempt(&project.run_once("Help again").await);
    assert_eq!(choices(), json!(["required", null, "required", null, null]));
}

#[tokio::test]
async fn reasoning_with_only_a_closing_tag_is_no_answer_even_when_the_token_limit_cuts_it() {
    for parts in [
        &["They seem cross.\n</think>\n\nBugs."][..],
        &["They seem", " cross.\n</think>\n\nBugs."],
        &["They seem cross.</think>Bu", "Go on.</think>gs."],
    ] {
        let project = with_one_attempt().await;
        project.model.reply_with(move |chat| {
            let finish = if chat.round() + 1 < parts.len() { "length" } else { "stop" };
            completion(json!({"content": parts[chat.round()]}), finish, Value::Null)
        });

        assert_eq!(project.run_once("Help").await["output"], "Bugs.", "{parts:?}");
    }
}
