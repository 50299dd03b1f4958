//! What agent, skill and lifecycle files put before the model, turn by turn.

use serde_json::json;

use crate::support::*;

const BILLING: &str = r#"name: billing
system_prompt_append: Amounts are in cents.
extract: [{tool: invoice, pattern: 'account=(\w+)', store: account}]
tools:
  - name: invoice
    description: Fetch an invoice.
    parameters: {type: object, properties: {number: {type: integer}}, required: [number]}
    http: {method: GET, url: "$TOOLS/invoice"}
"#;

async fn with_billing() -> Project {
    let project = Project::embedded().await;
    project.write("billing.skill.yaml", BILLING);
    project.write("reads.toolset.yaml", "name: reads\ntools: [lookup, invoice]");
    project
}

#[tokio::test]
async fn a_turns_scope_replaces_the_agents_for_that_turn_alone() {
    let project = with_billing().await;
    let turns = [
        "You sort tickets.",
        "skills: [billing]\nOne.",
        "Two.",
        "toolsets: [reads]\ntools: [tag]\nThree.",
        "tools: []\nFour.",
    ];
    project.agent("triage", "skills: [crm]", &turns.join("\n---\n"));
    project.model.reply_with(|chat| answer(&format!("Answer {}", chat.round() + 1)));

    assert_eq!(project.run_once("Help").await["output"], "Answer 4");

    let chats = project.model.chats();
    let offered: Vec<_> = chats.iter().map(|chat| chat.offered_tools().join(" ")).collect();
    assert_eq!(offered, ["invoice", "lookup tag refund", "lookup invoice tag", ""]);
    assert_eq!(chats[0].said_by("system"), ["You sort tickets.\n\nAmounts are in cents."]);
    assert_eq!(chats[1].said_by("system"), ["You sort tickets."]);
    assert_eq!(chats[3].said_by("user"), ["Help\n\nOne.", "Two.", "Three.", "Four."]);
}

#[tokio::test]
async fn a_code_fence_is_text_and_validate_counts_the_turns() {
    let project = Project::embedded().await;
    let prompt = "Write a record that starts:\n```\n---\nstatus: proposed\n---\n```\nName nobody.";
    project.agent("triage", "", prompt);
    project.agent("editor", "", &format!("You edit.\n---\n{prompt}\n---\nShorten it."));

    project.run_once("Help").await;
    let validated = project.cli(&["validate"]).await.success();

    let [chat] = &project.model.chats()[..] else { panic!("expected one model call") };
    assert_eq!(chat.said_by("system"), [prompt]);
    assert_eq!(chat.said_by("user"), ["Help"]);
    assert_contains(&validated, "agent editor: 2 turn(s)\nagent triage: 0 turn(s)\n");
}

#[tokio::test]
async fn a_call_out_of_scope_unknown_or_ill_formed_never_leaves() {
    let project = with_billing().await;
    project.agent("triage", "skills: [crm]", "You sort tickets.\n---\nskills: [billing]\nGo.");
    project.model.script([
        calls(&[("refund", json!({})), ("erase", json!({})), ("invoice", json!({"number": "x"}))]),
        answer("Done."),
    ]);

    let results = project.tool_results("Help").await;

    assert_eq!(results.iter().filter(|result| result.starts_with("error:")).count(), 3);
    assert_eq!(project.tools.count(), 0);
}

#[tokio::test]
async fn clear_drops_the_transcript_and_keeps_what_was_extracted() {
    let project = with_billing().await;
    let body = "You sort tickets.\n---\nFind it.\n---\nclear: true\nFile {{account}}.";
    project.agent("triage", "skills: [billing]", body);
    project.tools.reply_with(|_| Reply::new(200, "total=5 account=acme"));
    project.model.reply_with(|chat| match chat.newest() {
        "Help\n\nFind it." => call("invoice", json!({"number": 7})),
        _ => answer("Done."),
    });

    project.run_once("Help").await;

    let chat = project.model.last_chat();
    assert_eq!(chat.roles(), ["system", "user"]);
    assert_eq!(chat.newest(), "File acme.");
}

#[tokio::test]
async fn a_lifecycle_file_overrides_the_agent_and_supplies_variables() {
    let project = with_billing().await;
    let body = "{{agent_name}}|{{schedule}}|{{tags}}|{{team}}|{{now}}\n---\nNever sent.";
    project.agent("triage", "skills: [crm]\ntemperature: 1", body);
    project.write(
        "triage.lifecycle.yaml",
        "agent: triage\nschedule: once\ntags: [a, b]\nmodel: larger\ntemperature: 0\n\
         skills: [billing]\nparameters: {team: support}\nprompts: ['Ask {{.team}}.', Sum up.]",
    );

    project.run_once("Help {{team}}").await;

    let chat = project.model.last_chat();
    let first_line = chat.said_by("system")[0].lines().next().unwrap();
    let (variables, now) = first_line.rsplit_once('|').unwrap();
    assert_eq!(variables, "triage|once|a,b|support");
    assert!(jiff::civil::DateTime::strptime("%Y-%m-%d %H:%M:%S", now).is_ok(), "{now}");
    assert_eq!(chat.said_by("user"), ["Help {{team}}\n\nAsk support.", "Sum up."]);
    assert_eq!((&chat.0["model"], chat.0["temperature"].as_f64()), (&json!("larger"), Some(0.0)));
    assert_eq!(chat.offered_tools(), ["invoice"]);
}

#[tokio::test]
async fn require_tool_that_nothing_in_scope_satisfies_fails_before_any_model_call() {
    let project = with_billing().await;
    for (keys, headers) in [
        ("skills: [crm]", "require_tool: [invoice]"),
        ("skills: [crm]", "require_tool: [lookup]\ntools: []"),
        ("skills: [crm]\nno_tools_for_last_turn: true", "require_tool: [lookup]"),
    ] {
        project.agent("triage", keys, &format!("You sort tickets.\n---\n{headers}\nGo."));
        let line = 6 + keys.lines().count();

        for verb in [&["validate"][..], &["run", "triage", "--text", "Help"]] {
            let complaint = project.cli(verb).await.failure(2);
            assert_contains(&complaint, &format!("triage.agent.md:{line}"));
            assert_contains(&complaint, "require_tool");
        }
    }
    assert_eq!(project.model.server.count(), 0);
}

#[tokio::test]
async fn require_tool_refuses_text_until_the_tool_is_dispatched_even_if_it_fails() {
    let project = Project::embedded().await;
    project.agent("triage", "skills: [crm]", "You sort tickets.\n---\nrequire_tool: [tag]\nGo.");
    project.tools.reply_with(|_| Reply::new(500, "broken"));
    project.model.script([answer("Early."), call("tag", json!({})), answer("Late.")]);

    assert_eq!(project.run_once("Help").await["output"], "Late.");
    assert_contains(project.model.chats()[1].newest(), "tag");
}
