//! A run's files.

use super::*;
use crate::support::documents::*;

/// Notes each download in place of saving it.
const WATCH_DOWNLOADS: &str = "(() => {
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => (window.blob = blob, create(blob));
    HTMLAnchorElement.prototype.click = function () {
        document.title = `${this.download} ${blob.type} ${blob.size}`;
    };
})()";

#[tokio::test]
async fn an_image_is_shown_and_a_page_is_only_a_download() {
    let project = Project::embedded().await;
    project.model.play(|_| Move::Say("Seen.".into()));
    let daemon = project.serve().await;
    let files = [(MARKUP, &PNG[..]), ("page.html", MARKUP.as_bytes()), ("a.svg", b"<svg/>")];
    let run = project.run_until(&daemon, &with_files("t-1", &files), "completed").await;

    let url = format!("http://{}/#/run?id={}", daemon.api.address, text(&run["run_id"]));
    let browser = Browser::open(&url).await;

    let widths = "[...document.querySelectorAll('.files img')].map((image) => image.naturalWidth)";
    let is_drawn = async || (browser.evaluate(widths).await == json!([300])).then_some(());
    eventually("the image to be drawn", is_drawn).await;
    browser.evaluate(WATCH_DOWNLOADS).await;
    browser.choose("Download page.html").await;
    browser
        .wait_for("title", &format!("page.html application/octet-stream {}", MARKUP.len()))
        .await;
    assert_sound(&browser).await;
}
