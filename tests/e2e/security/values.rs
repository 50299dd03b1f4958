//! Values stay values, and secrets stay out of results.

use super::*;

#[tokio::test]
async fn a_value_that_would_be_an_option_is_rejected_before_anyone_is_asked() {
    let project = Project::embedded().await;
    let command = "command: {program: /usr/bin/sort, args: ['{{file}}']";
    let sort =
        || project.model.script([call("sort", json!({"file": "--output=made"})), answer("Done.")]);

    project.only_tool("sort", &format!("approval: true\n{command}}}"));
    sort();
    assert_eq!(tool_events(&project.run_once("Help").await), ["sort:rejected"]);
    assert_contains(project.model.last_chat().newest(), "`file` would start an argument with `-`");
    assert!(!project.path("state/work/made").exists());

    project.only_tool("sort", &format!("{command}, options: true}}"));
    sort();
    assert_eq!(tool_events(&project.run_once("Help").await), ["sort:ok"]);
    assert!(project.path("state/work/made").exists());
}

#[tokio::test]
async fn an_error_page_that_quotes_the_query_shows_no_secret() {
    let project = Project::embedded().await;
    project.write("key", "hush~hush hush*");
    project
        .only_tool("act", "http: {method: POST, url: '$TOOLS/act', query: {key: '{{file:key}}'}}");
    project.tools.reply_with(|request| Reply::new(404, format!("No {}", request.uri)));
    project.model.script([call("act", json!({})), answer("Done.")]);

    let results = project.tool_results("Help").await;

    assert_contains(&project.tools.requests()[0].uri.to_string(), "hush%7Ehush+");
    assert_eq!(results, ["error: HTTP 404 Not Found: No /act?key=[secret]"]);
}
