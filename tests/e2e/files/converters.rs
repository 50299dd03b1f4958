//! Converters, and what bounds them.

use super::*;

fn office_item(id: &str) -> Value {
    with_files(id, &[("report.docx", OFFICE_FILE)])
}

#[tokio::test]
async fn the_text_is_made_once_across_a_kill_and_is_paged_and_searched() {
    let project = project_on("openai").await;
    let script = "echo x >> converted; seq 3000; tail -c +7";
    project.set("converters", json!({"application/*": shell(script)}));
    project.agent("triage", "reflection: false", "You read.");
    project.curing("triage", "tickets", "replies", "page_size_bytes: 1000");
    project.model.play(|seen| match seen.newest.strip_prefix("[HIDE id=") {
        Some(rest) => {
            let hide_id = rest.split(' ').next();
            Move::Call("hide_search", json!({"hide_id": hide_id, "query": "quarterly"}))
        }
        None => Move::Say(seen.newest.into()),
    });
    let held = project.model.server.hold(|_| true);
    let mut daemon = project.serve().await;
    project.submit(&daemon, &office_item("t-1")).await;
    project.model.wait_for_calls(1).await;
    daemon.kill().await;
    held.release();

    let daemon = project.serve().await;

    let run = daemon.api.wait_for_run("t-1", "completed").await;
    assert_contains(text(&run["output"]), "Matches start on page 14.");
    assert_eq!(project.work_lines("converted").len(), 1);
    assert_eq!(count_of(&daemon, &run, "file_converted").await, 1);
}

#[tokio::test]
async fn a_converter_is_stopped_at_each_limit() {
    need("python");
    let project = project_on("openai").await;
    let limited = |mut converter: Value, key: &str, limit: &str| {
        converter[key] = limit.into();
        converter
    };
    let greedy =
        json!({"program": "/usr/bin/python3", "args": ["-c", "print(len(bytearray(200 << 20)))"]});
    project.set(
        "converters",
        json!({
            "x/timeout": limited(shell("sleep 600"), "timeout", "200ms"),
            "x/output_bytes": limited(shell("yes"), "output_bytes", "64KiB"),
            "x/memory_bytes": limited(greedy, "memory_bytes", "64MiB"),
        }),
    );
    let daemon = project.serve().await;

    for key in ["timeout", "output_bytes", "memory_bytes"] {
        let mut item = office_item(key);
        item["hide"]["files"][0]["media_type"] = format!("x/{key}").into();
        let run = project.run_until(&daemon, &item, "dead").await;
        assert_eq!(run["reason"], "too_large", "{run}");
        assert_contains(text(&run["detail"]), &format!("raise `{key}`"));
    }
}

#[tokio::test]
async fn a_converter_has_neither_the_users_files_nor_the_network() {
    need("python");
    let project = project_on("openai").await;
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    let connect = format!("import urllib.request as web; web.urlopen('{}')", project.tools.url);
    let script = format!(
        "cat {} || echo no file; /usr/bin/python3 -c \"{connect}\" || echo no network",
        elsewhere.path().display()
    );
    project.set("converters", json!({DOCX: shell(&script)}));
    write_file(&project, "report.docx", OFFICE_FILE);

    let said = project.cli(&["run", "triage", "report.docx"]).await.success();

    assert!(said.ends_with("no file\nno network"), "{said}");
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn doctor_starts_each_converter_and_validate_checks_them() {
    let mut project = project_on("openai").await;
    convert_office_files(&project);
    let said = project.cli(&["doctor"]).await.success();
    assert_contains(&said, "ok    converter application/pdf: pdftotext starts");
    assert_contains(&said, &format!("ok    converter {DOCX}"));

    project.search_path = None;
    project.set("converters", json!({"image/tiff": shell("no-such-ocr")}));
    let checked = project.cli(&["doctor"]).await;
    assert_eq!(checked.code, Some(1));
    for part in ["warn  converter application/pdf", "poppler-utils", "FAIL  converter image/tiff"] {
        assert_contains(&checked.stdout, part);
    }

    for (converters, problem) in [
        (json!({"docx": shell("cat")}), "`docx` is not a media type"),
        (json!({"image/tiff": shell("ocr {{ path }}")}), "read the file from stdin"),
    ] {
        project.set("converters", converters);
        assert_contains(&project.cli(&["validate"]).await.failure(2), problem);
    }
}
