//! An e-mail with a PDF and an image, and a `once` tool that returns a PDF, under the sweep.

use serde_json::json;

use super::steps::{assert_model_calls, was_in_flight};
use super::supervisor::Supervisor;
use super::sweep::sweep;
use crate::support::documents::*;
use crate::support::*;

#[tokio::test]
async fn each_file_is_converted_once_and_every_request_has_them_all() {
    sweep(async |crash_at| {
        let project = Project::embedded().await.with_poppler();
        project
            .write("triage.curing.yaml", "{name: triage, agent: triage, queue: $PROJECT-tickets}");
        project.tools.reply_with(|_| Reply::bytes(pdf(&["Receipt 99"])));
        project.model.play(|seen| match seen.results.first() {
            Some(result) => Move::Say((*result).into()),
            None => Move::Call("refund", json!({})),
        });
        let attachments =
            [("a.pdf", "application/pdf", &INVOICE[..]), ("b.png", "image/png", &PNG)];
        let item = with_files("t-1", &[("m.eml", &mail("March", &attachments))]);
        let mut supervisor = Supervisor::start(&project, crash_at).await;

        let run = supervisor.run_until(&project, &item, "completed").await;

        let trace = supervisor.trace().await;
        for request in project.model.taken() {
            assert!(files_in(&request) == [PNG.clone()]);
            assert_contains(&request.to_string(), INVOICE_LINE);
        }
        assert_model_calls(&project, &trace, 2);
        assert!(project.tools.count() <= 1);
        let is_known = tool_events(&run) == ["refund:ok"];
        let was_only_announced = trace.last().is_some_and(|point| point.contains("tool_started"));
        assert!(is_known || was_only_announced || was_in_flight(&trace, "tool:refund"));
        assert_eq!(text(&run["output"]).contains("Receipt 99"), is_known);
        let events = supervisor.daemon.api.events(&run).await;
        let conversions = events.iter().filter(|event| event["type"] == "file_converted");
        assert_eq!(conversions.count(), 2 + usize::from(is_known));
        trace
    })
    .await;
}
