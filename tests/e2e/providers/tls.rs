//! A model server with a certificate from a private CA.

use super::*;

#[tokio::test]
async fn a_private_ca_is_trusted_only_once_it_is_configured() {
    let project = with_one_attempt().await;
    make_certificates(&project.path("")).await;
    project.model.script([answer("In private.")]);
    let front = tls_before(&project.model.server, &project.path(""));
    set(&project, "base_url", format!("{front}/v1"));
    let mut daemon = project.serve().await;

    project.run_until(&daemon, &item("t-1", "Help"), "waiting").await;
    assert_contains(
        text(&daemon.wait_for_log("provider unavailable").await["detail"]),
        "certificate",
    );

    daemon.stop().await;
    set(&project, "ca_file", "ca.pem");
    let run = project.serve().await.api.wait_for_run("t-1", "completed").await;
    assert_eq!(run["output"], "In private.");
}
