//! Claude's thinking, through each way in which a run changes its history.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const BOUND: &str = "bound to a different conversation";

/// The model makes these calls of `lookup` while it may, and then gives `answers` in turn.
async fn thinking_on(model: &str, calls: usize, answers: &'static [&str]) -> Project {
    let project = on_model("anthropic", model).await;
    let called = AtomicUsize::new(0);
    let answered = AtomicUsize::new(0);
    project.model.play(move |seen| {
        if seen.can_call("lookup") && called.fetch_add(1, Ordering::Relaxed) < calls {
            return Move::Call("lookup", json!({"n": called.load(Ordering::Relaxed)}));
        }
        Move::Say(answers[answered.fetch_add(1, Ordering::Relaxed).min(answers.len() - 1)].into())
    });
    project
}

fn thinking_blocks(body: &Value) -> usize {
    body["messages"].to_string().matches("\"signature\"").count()
}

fn times_unbound(project: &Project) -> usize {
    project.model.refusals().iter().filter(|said| said.contains(BOUND)).count()
}

#[tokio::test]
async fn thinking_goes_back_for_as_long_as_nothing_before_it_has_changed() {
    let turns = |second: &str| format!("You sort tickets.\n---\nLook.\n---\n{second}");
    let plain = || "You sort tickets.".to_owned();
    // The keys, the prompts, and the thinking blocks in each request that was taken.
    let cases = [
        ("", turns("Go on."), vec![0, 1, 2, 3]),
        ("", turns("tools: [tag]\nTag.\n---\ntools: [tag]\nAgain."), vec![0, 1, 2, 0, 1]),
        ("", turns("clear: true\nAfresh.\n---\nAgain."), vec![0, 1, 2, 0, 1]),
        ("", turns("tools: []\nSum up."), vec![0, 1, 2, 3]),
        ("no_tools_for_last_turn: true", turns("Sum up."), vec![0, 1, 2, 3]),
        ("tool_rounds: 2\non_max_rounds: finalize", plain(), vec![0, 1, 2]),
        (CLOSED_SCHEMA, plain(), vec![0, 1, 2, 3]),
        (CLOSED_SCHEMA, turns("File it."), vec![0, 1, 2, 0]),
    ];
    for (keys, prompts, expected) in cases {
        let project = thinking_on("claude-sonnet-5-6", 2, &["Seen.", FILED]).await;
        project.agent("triage", &format!("skills: [crm]\n{keys}"), &prompts);

        let run = project.run_once("Help").await;

        assert_completed_at_no_attempt(&run);
        let sent: Vec<_> = project.model.taken().iter().map(thinking_blocks).collect();
        assert_eq!(sent, expected, "{keys} {prompts}");
        assert!(project.model.refusals().len() <= 1, "{:?}", project.model.refusals());
        assert_eq!(run["usage"]["reasoning_tokens"], 2 * sent.len());
    }
}

#[tokio::test]
async fn thinking_survives_paging_and_shrinking() {
    for (model, result_bytes) in
        [("claude-sonnet-5-6", 60_000), ("claude-sonnet-5-6", 3500), ("claude-haiku-4-5", 3500)]
    {
        let project = thinking_on(model, 8, &["Found."]).await;
        let keys = "skills: [crm]\nthinking: true\ntool_rounds: 9\ncontext_window: 8000";
        project.agent("triage", keys, "You sort tickets.");
        project.tools.reply_with(move |_| Reply::new(200, "order ".repeat(result_bytes / 6)));

        assert_completed_at_no_attempt(&project.run_once("Help").await);

        let taken = project.model.taken();
        assert_contains(&taken[8].to_string(), "left out to fit the context window");
        assert_eq!(times_unbound(&project), usize::from(model == "claude-sonnet-5-6"));
        assert!(taken[4..].iter().any(|body| thinking_blocks(body) > 0));
    }
}

#[tokio::test]
async fn thinking_survives_the_reading_of_a_long_input() {
    let project = on_model("anthropic", "claude-sonnet-5-6").await;
    project.agent("triage", "context_window: 4000\ntemperature: 0", "You sort tickets.");
    project.model.play(|seen| match seen.newest.split_once("Call hide_next with hide_id=") {
        Some((_, order)) if seen.can_call("hide_next") => {
            let words: Vec<_> = order.split([' ', '=']).collect();
            let page: u32 = words[3].parse().unwrap();
            Move::Call("hide_next", json!({"hide_id": words[0], "current_page": page}))
        }
        _ => Move::Say("Noted.".into()),
    });

    let run = project.run_once(&"order ".repeat(1600)).await;

    assert_completed_at_no_attempt(&run);
    assert!(tool_events(&run).len() > 1, "{run:#}");
}

#[tokio::test]
async fn thinking_survives_a_conversations_next_run_and_the_context_shows_what_was_sent() {
    let project = on_model("anthropic", "claude-sonnet-5-6").await;
    set(&project, "stream", true);
    project.agent("triage", "skills: [crm]", "You help {{name}}.");
    let daemon = project.serve().await;
    let mut sent = Vec::new();

    for (id, name) in [("t-1", "Ada"), ("t-2", "Ada"), ("t-3", "Bo"), ("t-4", "Bo")] {
        let mut message = follow_up("c-1", id, "Help");
        message["payload"] = json!({"name": name});
        let run = project.run_until(&daemon, &message, "completed").await;
        let last = project.model.taken().pop().unwrap();
        assert_eq!(daemon.api.get(&run_path(&run, "/context")).await.expect(200).json(), last);
        sent.push(thinking_blocks(&last));
    }

    assert_eq!(sent, [1, 2, 0, 1]);
    assert_eq!(times_unbound(&project), 1);
}

#[tokio::test]
async fn refusals_of_a_forced_call_a_temperature_and_each_way_to_think_need_no_settings() {
    for thinking in ["", "thinking: true", "thinking: false"] {
        let project = on_model("anthropic", "claude-sonnet-5-6").await;
        let prompts =
            "You sort tickets.\n---\nrequire_tool: [lookup]\nLook.\n---\ntools: []\nSum up.";
        project.agent("triage", &format!("skills: [crm]\ntemperature: 0\n{thinking}"), prompts);

        assert_completed_at_no_attempt(&project.run_once("Help").await);

        assert_eq!(project.model.taken()[2]["tool_choice"], json!({"type": "none"}));
    }
}

#[tokio::test]
async fn cache_reads_take_nothing_of_tokens_per_minute() {
    let project = on_model("anthropic", "fake").await;
    set(&project, "tokens_per_minute", 100_000);
    set(&project, "max_concurrency", 1);
    // Counted, each of these would hold the next request back for an hour.
    let usage =
        json!({"input_tokens": 5, "cache_read_input_tokens": 6_000_000, "output_tokens": 1});
    let content = json!([{"type": "text", "text": "Fine."}]);
    let reply = json!({"content": content, "stop_reason": "end_turn", "usage": usage});
    project.model.script([Reply::json(&reply)]);
    let daemon = project.serve().await;

    submit_many(&project, &daemon, 2).await;

    wait_for_runs(&daemon, "completed", 2).await;
}
