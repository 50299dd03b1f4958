//! What `currier run` shows on a terminal while it works.

use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncReadExt as _;
use tokio::process::{Child, Command};

use crate::support::*;

/// `currier run` with a pty as its standard error, and its standard output in the file `answer`.
struct Terminal {
    script: Child,
    shown: Vec<u8>,
}

impl Terminal {
    fn running(project: &Project) -> Self {
        let search_path = project.search_path.clone().unwrap_or_default();
        let line = format!(
            "env -i PATH='{}' '{BINARY}' run triage --text Help >answer",
            search_path.display()
        );
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).current_dir(project.path(""));
        script.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        Self { script: script.spawn().unwrap(), shown: Vec::new() }
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.shown).replace("\r\n", "\n")
    }

    async fn wait_for(&mut self, part: &str) {
        while !self.screen().contains(part) {
            let more = self.script.stdout.as_mut().unwrap().read_buf(&mut self.shown);
            let count = within_deadline(part, more).await.unwrap();
            assert!(count > 0, "no {part:?} in:\n{}", self.screen());
        }
    }

    /// Expects success, and returns the whole screen.
    async fn finish(mut self) -> String {
        let rest = self.script.stdout.as_mut().unwrap().read_to_end(&mut self.shown);
        within_deadline("the command to end", rest).await.unwrap();
        assert!(self.script.wait().await.unwrap().success(), "{}", self.screen());
        self.screen()
    }
}

#[track_caller]
fn assert_in_order(mut screen: &str, parts: &[&str]) {
    for part in parts {
        assert_contains(screen, part);
        screen = screen.split_once(part).unwrap().1;
    }
}

#[track_caller]
fn assert_is_only_text(screen: &str) {
    assert!(!screen.contains(|c: char| c.is_control() && c != '\n'), "{screen:?}");
}

#[tokio::test]
async fn turns_and_calls_are_shown_as_they_happen_and_only_to_a_terminal() {
    let project = Project::embedded().await;
    project.model.script([call("lookup", json!({"order": 7})), answer("Done.")]);
    project.tools.reply_with(|_| Reply::new(200, "shipped\u{1b}[2J"));
    let hold = project.tools.hold(|_| true);
    let mut terminal = Terminal::running(&project);

    terminal.wait_for(r#"lookup {"order":7}"#).await;
    hold.release();

    let screen = terminal.finish().await;
    assert_in_order(&screen, &["turn 1", "call 1 to", "lookup {", "shipped", "call 2 to"]);
    assert_is_only_text(&screen);
    assert_eq!(project.read("answer"), "Done.\n");
    let piped = project.cli(&["run", "triage", "--text", "Help"]).await;
    assert_eq!((&*piped.stdout, &*piped.stderr), ("Done.\n", ""));
}

#[tokio::test]
async fn streamed_text_is_shown_and_stays_text() {
    let project = Project::embedded().await;
    project.set("providers.default.stream", true);
    let parts = ["One\r", "\ntwo \u{1b}", "]0;title\u{7}\u{9b}2J\u{8}", " three"];
    let chunk = |delta| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let body = chunk(json!({"reasoning_content": "Hmm."}))
        + &parts.map(|part| chunk(json!({"content": part}))).concat()
        + "data: [DONE]\n\n";
    project.model.script([Reply::new(200, body).header("content-type", "text/event-stream")]);

    let screen = Terminal::running(&project).finish().await;

    assert_in_order(
        &screen,
        &["call 1 to", "\n  ~ Hmm.\n  | One\n  | two ", " three\nmodel_replied"],
    );
    assert_is_only_text(&screen);
    assert_eq!(project.read("answer"), parts.concat() + "\n");
}

#[tokio::test]
async fn a_harnesss_text_and_tools_are_shown_while_it_works() {
    let plan = "begin; say Looking.; use_shell; await go; answer Done.";
    let (project, stand_ins) = Project::on_runner("claude", "tools: [bash]", plan).await;
    let mut terminal = Terminal::running(&project);

    terminal.wait_for("  | Looking.\n").await;
    stand_ins.write("go", "");

    let screen = terminal.finish().await;
    assert_in_order(
        &screen,
        &["runner_launched", "  | Looking.", "runner_progressed", "runner_ended"],
    );
    assert_eq!(project.read("answer"), "Done.\n");
}
