//! The configurations in the manual, each pointed at a fake in place of its own host.

use super::*;

const PAGE: &str = include_str!("../../../docs/providers.md");
const CHAT: &str = "/v1/chat/completions";
const BEARER: Option<(&str, &str)> = Some(("authorization", "Bearer made-up-key"));

/// The heading, the request's path, and the header with the key.
type Server = (&'static str, &'static str, Option<(&'static str, &'static str)>);

const SERVERS: [Server; 10] = [
    ("OpenAI", "/v1/responses", BEARER),
    ("Azure", "/openai/v1/responses", Some(("api-key", "made-up-key"))),
    ("Anthropic", "/v1/messages", Some(("x-api-key", "made-up-key"))),
    ("Gemini", "/v1beta/openai/chat/completions", BEARER),
    ("Mistral", CHAT, BEARER),
    ("DeepSeek", CHAT, BEARER),
    ("OpenRouter", "/api/v1/chat/completions", BEARER),
    ("vLLM", CHAT, None),
    ("Ollama", CHAT, None),
    ("llama.cpp", CHAT, None),
];

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The settings under a heading, with `origin` as the server.
fn settings_for(heading: &str, origin: &str) -> String {
    let section = PAGE.split_once(&format!("\n### {heading}\n")).expect(heading).1;
    let settings = between(section, "```yaml\n", "```").unwrap();
    let url = reqwest::Url::parse(between(settings, "base_url: ", "\n").unwrap()).unwrap();
    let settings = settings.replace(&url.origin().ascii_serialization(), origin);
    assert!(
        settings.contains(&format!("base_url: {origin}")) && settings.matches("://").count() == 1
    );
    settings
}

#[tokio::test]
async fn each_servers_configuration_gives_its_path_and_key_header() {
    for (heading, path, key) in SERVERS {
        let project = with_one_attempt().await;
        let settings = settings_for(heading, &project.model.server.url);
        project.write("currier.yaml", &settings);
        project.write("input.txt", "Help");
        project.model.play(|seen| Move::Say(format!("Re: {}", seen.newest)));
        let mut command = project.command(&["run", "triage", "input.txt"]);
        command.envs(between(&settings, "{{env:", "}}").map(|name| (name, "made-up-key")));

        assert_eq!(finish(&mut command, b"").await.success(), "Re: Help", "{heading}");

        let request = project.model.server.requests().pop().unwrap();
        assert_eq!(request.uri, path, "{heading}");
        let mut headers =
            request.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        assert_eq!(headers.find(|(_, value)| value.contains("made-up-key")), key, "{heading}");
    }
}
