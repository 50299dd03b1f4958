//! The project in `config/invoices-by-mail`.

use super::*;

#[tokio::test]
async fn an_invoice_that_comes_by_mail_is_booked() {
    let project = Project::with_example("invoices-by-mail").await.with_poppler();
    let bill = json!({"supplier": "Acme Paper Ltd", "number": "2026-0412", "date": "2026-03-03", "currency": "EUR", "total": 119.5});
    let answer = bill.to_string();
    project.model.play(move |_| Move::Say(answer.clone()));
    let command = |words: &[&str]| {
        let mut command = project.command(words);
        command.args(["--config", "example/currier.yaml"]);
        command.env("MODEL_URL", project.model.url()).env("MODEL", "fake");
        command.env("BOOKS_URL", &project.tools.url).env("BOOKS_TOKEN", "made-up-token");
        command
    };

    finish(&mut command(&["submit", "invoices", "example/invoice.eml"]), b"").await.success();
    let _daemon = Daemon::start(&mut command(&["serve"])).await;

    project.tools.wait_for_requests(1).await;
    let seen = project.model.taken().pop().unwrap().to_string();
    for part in ["Subject: Invoice 2026-0412", "Total due: 119.50 EUR"] {
        assert_contains(&seen, part);
    }
    let booked = project.tools.requests_to("bills");
    assert_eq!(booked.iter().map(Request::json).collect::<Vec<_>>(), [bill]);
    assert_eq!(booked[0].header("authorization"), "Bearer made-up-token");
}
