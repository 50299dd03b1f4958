//! `compare`: its verdicts, its sample, its cost and its reports.

use super::*;

/// Under the new prompt, an input such as `old => new` is obeyed as `new`.
fn obey_by_prompt(chat: &Chat) -> Reply {
    let (old, new) = chat.input().split_once(" => ").unwrap_or((chat.input(), chat.input()));
    let input = if system(chat).contains("NEW") { new } else { old };
    if input.starts_with("die") {
        return answer("");
    }
    let mut chat = chat.clone();
    chat.0["messages"][1]["content"] = input.into();
    obey(&chat)
}

/// A daemon has run these items, and `.new` holds the definitions with another prompt.
async fn with_traffic(items: &[(&str, String, &str)]) -> (Project, Daemon) {
    let project = Project::embedded().await;
    project.model.reply_with(obey_by_prompt);
    project.tools.reply_with(|request| Reply::new(200, format!("real {}", request.tool())));
    project.set("providers.default.prices", json!({"input": 1000, "output": 0}));
    project.write("triage.curing.yaml", ROUTES);
    let daemon = project.serve_for_cli().await;
    for (id, input, status) in items {
        project.run_until(&daemon, &item(id, input), status).await;
    }
    copy_with_new_prompt(&project, ".new");
    (project, daemon)
}

fn copy_with_new_prompt(project: &Project, folder: &str) {
    std::fs::create_dir(project.path(folder)).unwrap();
    for name in ["triage.agent.md", "triage.curing.yaml", "crm.skill.yaml"] {
        project.write(&format!("{folder}/{name}"), &project.read(name).replace("You", "NEW"));
    }
}

fn moved(id: &'static str, from: &str, to: &str) -> (&'static str, String, &'static str) {
    let input =
        format!("{} => {}", json!([{"team": from, "why": 1}]), json!([{"team": to, "why": 2}]));
    (id, input, "completed")
}

#[tokio::test]
async fn each_run_gets_its_verdict_and_no_call_is_sent_or_invented() {
    let (lookup, refund) = (json!(["lookup", {"a": 1, "b": 2}]), json!(["refund", {"sum": 5}]));
    let change = |id, old: Value, new: Value| (id, format!("{old} => {new}"), "completed");
    let (project, daemon) = with_traffic(&[
        change("same", json!([lookup, refund]), json!([["lookup", {"b": 2.0, "a": 1}], refund])),
        moved("team-1", "bugs", "finance"),
        moved("team-2", "bugs", "finance"),
        moved("only-why", "bugs", "bugs"),
        change("no-write", json!([refund, {}]), json!([{}])),
        change("other-sum", json!([refund]), json!([["refund", {"sum": 500}], "Paid."])),
        ("fails", "[{}] => die".into(), "completed"),
        ("mended", "die => [{}]".into(), "dead"),
    ])
    .await;
    let sent = project.tools.count();
    let queue = project.queue_name("tickets");
    let options =
        ["--queue", &queue, "--newer-than", "7d", "--definitions", ".new", "--ignore", "why"];

    let (rows, compared) = project.compare(&options).await;

    let ids = ["same", "team-1", "only-why", "no-write", "other-sum", "fails", "mended"];
    let verdicts = ["same", "changed", "same", "changed", "diverged", "failed", "fixed"];
    assert_eq!(ids.map(|id| text(&rows[id]["verdict"])), verdicts);
    assert_eq!(rows["same"]["after"]["text"], "Got: real lookup|real refund");
    assert_eq!(
        rows["same"]["run_id"],
        daemon.api.wait_for_run("same", "completed").await["run_id"]
    );
    assert_contains(text(&rows["other-sum"]["detail"]), r#"the call refund {"sum":500}"#);
    let goes_on =
        |chat: &Chat| chat.round() > 0 && chat.everything().contains(r#""{\"sum\":500}""#);
    assert!(!project.model.chats().iter().any(goes_on));
    assert_eq!((project.tools.count(), daemon.api.runs("").await.len()), (sent, 8));
    let summary = compared.failure(1);
    assert!(
        summary.find("the expected cost is about $0.1").unwrap()
            < summary.find("progress: 1 of 8").unwrap()
    );
    for part in [
        "changed         3",
        "team: bugs → finance, 2",
        "(routes): all → finance, all, 2",
        r#"(writes): refund {"sum":5} → none, 1"#,
        "Before: 156 tokens, $0.1200. After: 143 tokens, $0.1100.",
        "1 of the runs completed before, and fail now",
    ] {
        assert_contains(&summary, part);
    }
}

#[tokio::test]
async fn the_sample_is_seeded_and_filtered_and_the_cost_is_capped() {
    let ids = ["a", "b", "c", "d", "e", "f"];
    let (project, mut daemon) = with_traffic(&ids.map(|id| moved(id, "x", "y"))).await;
    daemon.stop().await;
    // Its agents now have two definitions, which a comparison need not mind.
    copy_with_new_prompt(&project, "new");
    let run = async |options: &[&str]| {
        project.compare(&[&["--definitions", "new"], options].concat()).await
    };
    let sample = async |seed: &str| {
        let mut ids = Vec::from_iter(
            run(&["--sample", "3", "--seed", seed]).await.0.as_object().unwrap().keys().cloned(),
        );
        ids.sort();
        ids
    };

    let first = sample("0").await;
    assert_eq!((first.len(), &first), (3, &sample("0").await));
    let mut seed = 1;
    while sample(&seed.to_string()).await == first {
        seed += 1;
        assert!(seed < 8);
    }
    let asked = project.model.server.count();
    let dry = run(&["--dry-run", "--baseline"]).await.1;
    assert_contains(&dry.stderr, "expect about 156 tokens; the expected cost is about $0.1200");
    assert_contains(&dry.stderr, "lies among the project's definitions");
    assert_contains(&run(&["--older-than", "1h"]).await.1.failure(1), "no run that has ended");
    let (rows, capped) = run(&["--max-usd", "0.02"]).await;
    assert_eq!((rows.as_object().unwrap().len(), project.model.server.count()), (2, asked + 2));
    assert_contains(&capped.stderr, "stopped at --max-usd");
    assert_contains(&capped.stderr, "4 of the sample were not compared");
    let unjudged = run(&["--max-usd", "0.02", "--max-changed", "100"]).await.1;
    assert_contains(&unjudged.failure(1), "--max-usd ran out");
    run(&["--item-id", "a", "--max-changed", "100"]).await.1.success();
    assert_contains(
        &run(&["--item-id", "a", "--max-changed", "99%"]).await.1.failure(1),
        "100.0% of the runs differ",
    );
    project.set("providers.other", json!({"base_url": "$MODEL", "model": "second"}));
    assert_contains(
        &run(&["--provider", "other", "--max-usd", "1"]).await.1.failure(2),
        "needs `prices`",
    );
    for (options, model) in [(["--provider", "other"], "second"), (["--model", "third"], "third")] {
        run(&[&options[..], &["--limit", "1"]].concat()).await.1.success();
        assert_eq!(project.model.last_chat().0["model"], model);
    }
}

#[tokio::test]
async fn runs_list_filters_by_age() {
    let (project, _daemon) = with_traffic(&[moved("a", "x", "x")]).await;
    for (option, age, count) in [
        ("--newer-than", "1h", 1),
        ("--newer-than", "0", 0),
        ("--older-than", "1h", 0),
        ("--older-than", "1ms", 1),
    ] {
        for more in [&[][..], &["--item-id", "a"]] {
            let listed =
                project.cli(&[&["runs", "list", "--json", option, age], more].concat()).await;
            assert_eq!(listed.json_lines().len(), count, "{option} {age} {more:?}");
        }
    }
    project.cli(&["runs", "list", "--newer-than", "soon"]).await.failure(2);
}

#[tokio::test]
async fn the_page_shows_the_answers_the_noise_and_a_judge_who_was_asked_in_both_orders() {
    let markup = "<img src=x onerror=alert(1)></pre><script>";
    let (project, _daemon) = with_traffic(&[
        moved("wins", "bugs", markup),
        moved("biased", "bugs", "sales"),
        ("noisy", "[{}]".into(), "completed"),
    ])
    .await;
    project.model.reply_with(move |chat| {
        if !system(chat).contains("The criterion: Right team.") {
            return if chat.input() == "[{}]" {
                answer(r#"{"n": 1}"#)
            } else {
                obey_by_prompt(chat)
            };
        }
        let shown: Value = serde_json::from_str(chat.input()).unwrap();
        let verdict = if text(&shown["second"]).contains(markup) { "second" } else { "first" };
        answer(&json!({"reason": "It fits.", "verdict": verdict}).to_string())
    });
    let options =
        ["--definitions", ".new", "--baseline", "--judge", "Right team.", "--html", "report.html"];

    let (rows, compared) = project.compare(&options).await;

    let ids = ["wins", "biased", "noisy"];
    assert_eq!(ids.map(|id| text(&rows[id]["judge"]["opinion"])), ["better", "unclear", "unclear"]);
    assert_eq!(ids.map(|id| text(&rows[id]["baseline"]["verdict"])), ["same", "same", "changed"]);
    assert_contains(
        &compared.stderr,
        "100.0% of 3 runs differ, and 33.3% do under the old definitions",
    );
    assert_contains(&compared.stderr, "team changed in 2 runs, and in 0 of the baseline");
    assert_contains(&compared.stderr, "A model's opinion (fake) of the new answers");
    let browser = Browser::open(&format!("file://{}", project.path("report.html").display())).await;
    browser.wait_for(".side pre", markup).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img, link').length").await, 0);
    let places = "[...document.querySelector('.run').querySelectorAll('.side')].map((e) => [e.offsetTop, e.offsetLeft])";
    let places = browser.evaluate(places).await;
    assert!(places[0][0] == places[1][0] && places[0][1] != places[1][1], "{places}");
    assert_eq!(browser.complaints().await, [Value::Null; 0]);
}
