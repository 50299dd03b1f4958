use super::project;
use crate::config::Findings;
use crate::config::cases::{Case, InOrder, Suite, ToolStub};

const SKILL: &str =
    "{name: s, tools: [{name: lookup, description: d, http: {url: 'http://a.test/'}}]}";
const AGENT: &str =
    "---\nname: a\nskills: [s]\noutput_schema: {properties: {team: {}}}\n---\nHelp.";

fn read(text: &str) -> Result<Suite, String> {
    let files = [("s.skill.yaml", SKILL), ("a.agent.md", AGENT)];
    let config = project(&files).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.test.yaml");
    std::fs::write(&path, text).unwrap();
    let mut findings = Findings::default();
    Suite::read(&path, &config, &mut findings).ok_or_else(|| findings.errors[0].to_string())
}

fn read_case(keys: &str) -> Result<Case, String> {
    Ok(read(&format!("agent: a\ncases:\n  - name: c\n    {keys}"))?.cases.remove(0))
}

#[test]
fn a_stub_is_a_result_an_error_or_a_list_of_those() {
    let result = |text: &str| ToolStub::Result(text.into());
    for (written, answers, repeats) in [
        ("Done.", vec![result("Done.")], true),
        ("{price: 19.90, zip: 01234}", vec![result(r#"{"price":19.90,"zip":"01234"}"#)], true),
        ("{error: no, code: 7}", vec![result(r#"{"error":"no","code":7}"#)], true),
        ("[[1, 2]]", vec![result("[1,2]")], false),
        (
            "[{error: down}, {no_answer: slow}, '']",
            vec![ToolStub::Error("down".into()), ToolStub::Unknown("slow".into()), result("")],
            false,
        ),
    ] {
        let case = read_case(&format!("text: t\n    tools: {{lookup: {written}}}")).unwrap();
        assert_eq!(case.stubs.tools["lookup"], InOrder { answers, repeats });
    }
}

#[test]
fn a_slip_is_named_with_its_line() {
    for (keys, fault) in [
        ("tools: {lokup: x}", ":5: `tools`: the agent has no tool `lokup`; did you mean `lookup`?"),
        ("tools: {lookup: []}", ":5: `tools.lookup`: is a list of answers, and has none"),
        ("tools: {lookup: }", "has no value"),
        ("approvals: {lookup: yes}", "must be `approve`"),
        ("expect: [answer.tema != 'x']", ":5: `expect`: `output_schema` has no field `tema`"),
        ("expect: refund not in tools_used", "`refund` is not defined (a word goes in quotes)"),
        ("expect: status ==", "the expression is not valid"),
        (r#"expect: '"lokup" not in tools_used'"#, "the agent has no tool `lokup`; did you mean"),
        (r#"expect: '"finance" not in routes'"#, "there is no route `finance`"),
        (r#"expect: '"lookup" not in calls'"#, "`calls` holds no names"),
        (r#"expect: '"answer.team == 1"'"#, "names nothing of the run"),
        ("expect: status != 'complete'", "there is no status `complete`"),
        ("expect: calls[0].argumnts.k != 1", "a call has no field `argumnts`"),
        ("approvals: {lookup: deny}", "`lookup` needs no approval"),
        ("expects: x", "did you mean `expect`?"),
        ("goal: met", "needs an agent with a goal"),
        ("harness: Done.", "needs an agent with a `runner`"),
        ("now: tomorrow", "must be a time"),
        ("file: gone.txt", "there is no file"),
        ("attach: [gone.pdf]", ":5: `attach`: there is no file"),
        ("attach: {name: a, base64: '!'}", "is not base64"),
        ("follow_ups: [{attach: {name: a}}]", "a file is a path, or"),
        ("tools: {lookup: {result: r, attach: gone.pdf}}", "`tools.lookup`: there is no file"),
        ("message: m", ":3: a case takes one of"),
        ("routing_key: k", "are for a `message`"),
    ] {
        let problem = read_case(&format!("text: t\n    {keys}")).err().unwrap();
        assert!(problem.contains(fault), "{keys}: {problem}");
    }
    for (file, fault) in [
        ("agent: a\ncases: [{name: c, message: m}]", "needs `queue`"),
        ("agent: a\ncases: [{name: c}]", "the agent has no turns"),
        ("agent: a\ncases: [{name: c, text: t}, {name: c, text: t}]", "`c`"),
        ("agent: a\ncases: []", "has no case"),
        ("agent: b\ncases: []", "there is no agent `b`"),
        ("cases: []", "either `agent` or `queue`"),
    ] {
        let problem = read(file).err().unwrap();
        assert!(problem.contains(fault), "{file}: {problem}");
    }
}

#[test]
fn words_within_text_are_not_taken_for_names() {
    for source in
        [r#""Order status == 'shipped'" not in text"#, r#""look" in tools_used | join(",")"#]
    {
        let keys = format!("text: t\n    expect: {}", serde_json::json!(source));
        assert_eq!(read_case(&keys).err(), None);
    }
}
