//! The cases that ship. `scripts/record-examples` renews their recordings.

use super::*;

#[tokio::test]
async fn every_example_and_a_new_project_pass_offline_with_no_key() {
    let project = Project::embedded().await.with_poppler();
    project.cli(&["init", "fresh"]).await.success();
    let examples =
        walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).max_depth(2);
    let examples = examples.into_iter().map(|entry| entry.unwrap().into_path());
    let mut all: Vec<_> = examples.filter(|path| path.ends_with("currier.yaml")).collect();
    assert!(all.len() >= 7, "{all:?}");
    all.push(project.path("fresh/currier.yaml"));

    for settings in all {
        let arguments = ["test", "--offline", "--config", settings.to_str().unwrap()];
        let report = project.cli(&arguments).await.success();
        assert_contains(&report, "passed, 0 failed");
        assert_eq!(report.matches("opinion (").count(), report.matches("(scripted)").count());
    }
}
