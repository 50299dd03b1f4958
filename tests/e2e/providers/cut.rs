//! A reply to a prompt that the server cut is no answer, and an odd count alone is no cut.

use super::window::{assert_read_whole, forty_kilobytes, is_recount, on_ollama};
use super::*;

fn say_nothing(project: &Project) {
    project.model.server.describe_with(|_| Reply::new(404, ""));
}

async fn is_read_whole(input: String, prepare: impl FnOnce(&Project)) {
    let project = on_ollama().await;
    prepare(&project);

    let run = project.run_once(&input).await;

    assert!(project.model.chats().iter().any(|chat| chat.tokens() > 4096), "nothing was cut");
    assert_read_whole(&project, &run, &input);
}

#[tokio::test]
async fn a_cut_prompt_is_an_overflow_whatever_the_setting() {
    tokio::join!(
        is_read_whole(forty_kilobytes(), |project| set(project, "context_window", 32_768)),
        is_read_whole(forty_kilobytes(), say_nothing),
        // By our estimate this fits, and the count after the cut is just what we expect.
        is_read_whole("1234567 ".repeat(750), |_| {}),
        is_read_whole("1234567 ".repeat(750), say_nothing),
    );
}

#[tokio::test]
async fn a_fallback_that_cuts_gives_no_answer_either() {
    let down = Fake::start().await;
    down.reply_with(|_| Reply::new(401, ""));
    is_read_whole(forty_kilobytes(), |project| {
        project.set("providers.local", json!({"base_url": "$MODEL", "model": "fake"}));
        set(project, "base_url", down.url.as_str());
        set(project, "fallback", json!(["local"]));
    })
    .await;
}

/// The task and two results of `result` do not fit, so the server would drop the task.
async fn keeps_the_task_in_view(result: String, prepare: impl FnOnce(&Project)) {
    let project = with_one_attempt().await;
    project.tools.reply_with(move |_| Reply::new(200, result.clone()));
    project.model.play_ollama(4096, |chat| match chat.said_by("user").first() {
        Some(task) if !task.starts_with("Help") => answer("What?"),
        Some(_) if chat.round() < 2 => call("lookup", json!({"n": chat.round()})),
        Some(_) => answer("Helped."),
        None => answer("I see no task."),
    });
    prepare(&project);

    let run = project.run_once(&format!("Help {}", "word ".repeat(200))).await;

    assert!(project.model.chats().iter().any(|chat| chat.tokens() > 4096), "nothing was dropped");
    assert_eq!(run["output"], "Helped.", "{run:#}");
}

#[tokio::test]
async fn a_prompt_that_lost_whole_messages_is_an_overflow() {
    let prose = || "word ".repeat(1700);
    tokio::join!(
        keeps_the_task_in_view(prose(), |project| set(project, "context_window", 32_768)),
        keeps_the_task_in_view(prose(), say_nothing),
        keeps_the_task_in_view("1234567 ".repeat(270), |_| {}),
    );
}

#[tokio::test]
async fn so_is_one_that_lost_its_task_to_a_single_result_and_whose_count_still_rose() {
    let preparations: [fn(&Project); 2] =
        [|project| set(project, "context_window", 32_768), say_nothing];
    for prepare in preparations {
        let project = with_one_attempt().await;
        project.tools.reply_with(|_| Reply::new(200, "word ".repeat(2600)));
        project.model.play_ollama(4096, |chat| match chat.said_by("user").first() {
            Some(_) if chat.round() == 0 => call("lookup", json!({})),
            Some(_) => answer("Helped."),
            None => answer("I see no task."),
        });
        prepare(&project);

        let run = project.run_once(&format!("Help {}", "word ".repeat(1000))).await;

        assert!(
            project.model.chats().iter().any(|chat| chat.tokens() > 4096),
            "nothing was dropped"
        );
        assert_eq!(run["output"], "Helped.", "{run:#}");
    }
}

#[tokio::test]
async fn a_cut_is_found_in_a_window_of_any_size_that_is_smaller_than_the_setting() {
    let project = with_one_attempt().await;
    project.agent("triage", "reflection: false\ncontext_window: 32768", "You sort tickets.");
    project.model.play_ollama(10_000, |chat| match Page::find(&chat.said_by("user").concat()) {
        Some(_) => answer("Paged."),
        None => answer("I saw the end."),
    });

    let run = project.run_once(&"123 word ".repeat(2700)).await;

    assert_eq!(run["output"], "Paged.", "{run:#}");
}

/// Three items of two calls each, on a server that sees everything and counts like this.
async fn loses_nothing(input: String, count: fn(&Chat) -> usize) {
    let project = with_one_attempt().await;
    project.model.reply_with(move |chat| {
        let reply = if chat.round() == 0 { call("lookup", json!({})) } else { answer("Fine.") };
        reply.counting(count(chat))
    });
    let daemon = project.serve().await;

    for id in ["t-1", "t-2", "t-3"] {
        let run = project.run_until(&daemon, &item(id, &input), "completed").await;
        assert_eq!((&run["output"], &run["model_calls"]), (&json!("Fine."), &json!(2)));
    }

    let recounts = project.model.chats().iter().filter(|chat| is_recount(chat)).count();
    assert!(recounts <= 3, "{recounts} requests went on doubts");
}

#[tokio::test]
async fn a_server_that_counts_in_another_way_loses_no_item() {
    tokio::join!(
        loses_nothing(forty_kilobytes(), |_| 0),
        loses_nothing(forty_kilobytes(), |_| 1100),
        loses_nothing(forty_kilobytes(), |_| 2050),
        loses_nothing(forty_kilobytes(), |chat| chat.all_messages().len()),
        loses_nothing(forty_kilobytes(), |chat| chat.tokens() / 10),
        loses_nothing("word ".repeat(3000), |chat| chat.tokens().next_multiple_of(1024)),
        // All but the newest message was cached.
        loses_nothing(forty_kilobytes(), |chat| chat.newest().len() / 4),
        // Sixteen spaces make one token.
        loses_nothing(format!("a{}z", " ".repeat(40_000)), |chat| {
            chat.tokens() - chat.everything().matches(&" ".repeat(16)).count() * 3
        }),
    );
}
