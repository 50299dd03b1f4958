//! Where a checkout comes from, and what its repository cannot make happen.

use super::*;

#[tokio::test]
async fn a_ref_is_a_branch_a_tag_or_a_commit_and_never_an_option() {
    let source = Source::with("echo first > file").await;
    let first = source.sh("git rev-parse HEAD").await;
    let names = "git -c user.name=A -c user.email=a@example.com tag -am A v1; git update-ref refs/heads/-n HEAD";
    source.sh(&format!("{names}; echo second > file; {COMMIT}")).await;
    let workspace = json!({"repository": source.path(), "ref": "{{ branch }}"});
    let project = with_shell(&format!("workspace: {workspace}")).await;
    route(&project, "[]");
    let daemon = project.serve().await;
    let run_on = async |branch: &str, status: &str| {
        let id = uuid::Uuid::now_v7().to_string();
        let ticket = json!({"id": id, "hide": {"text": "cat file"}, "payload": {"branch": branch}});
        project.run_until(&daemon, &ticket, status).await
    };
    let option = format!("--upload-pack=touch${{IFS}}{}", project.path("ran").display());

    for branch in [&option, "", "absent", "*", "main:refs/heads/x", "^main", "main~1", "a\0"] {
        assert_contains(
            text(&run_on(branch, "dead").await["detail"]),
            "checkout could not be made",
        );
    }
    assert!(!project.path("ran").exists() && project.model.chats().is_empty());
    for (branch, content) in
        [("main", "second"), ("v1", "first"), ("-n", "first"), (&first, "first")]
    {
        assert_eq!(said(&run_on(branch, "completed").await), content, "{branch}");
    }
    let unnamed = project.run_until(&daemon, &item("t-1", "true"), "dead").await;
    assert_eq!(unnamed["reason"], "template_error");
}

#[tokio::test]
async fn a_run_reaches_neither_its_source_nor_another_run() {
    let source = Source::with("echo a > file").await;
    let project = with_shell(&format!("{}\ntool_rounds: 6", source.key())).await;
    let daemon = project.serve().await;
    let other = project.run_until(&daemon, &item("other", "echo b >> file"), "completed").await;
    let (source_path, other_path) = (source.path().display(), folder_of(&project, &other));
    let tries = [
        "git status && git log && git diff && test $(cat file) = a".to_owned(),
        format!("echo b >> '{source_path}/file'"),
        format!("git push '{source_path}' HEAD:refs/heads/new"),
        "git push origin HEAD:refs/heads/new".to_owned(),
        format!("cat {}/work/file", other_path.display()),
    ];

    let run = project.run_until(&daemon, &item("t-1", &tries.join("\n")), "completed").await;

    assert_eq!(tool_events(&run), [&["shell:ok"][..], &["shell:error"; 4]].concat());
    assert_eq!(source.sh("git status --short; git branch").await, "* main");
}

#[tokio::test]
async fn nothing_in_a_repository_runs_by_itself() {
    let marks = TempDir::new().unwrap();
    let mark = format!("touch {}/ran", marks.path().display());
    let files = format!(
        r"printf '#!/bin/sh\n{mark}\n' > git; chmod +x git; cp git cat; cp git sh; printf 'a\n' > file
        echo '* filter=own diff=own text eol=crlf' > .gitattributes"
    );
    let source = Source::with(&files).await;
    let settings = format!(
        "git config core.fsmonitor '{mark}'; git config filter.own.smudge '{mark}'; git config filter.own.clean '{mark}'; \
         git config diff.own.textconv '{mark}'; git config uploadpack.packObjectsHook '{mark}'; \
         for hook in post-checkout reference-transaction post-index-change; do cp /bin/false .git/hooks/$hook; done"
    );
    source.sh(&settings).await;
    let mut project = with_shell(&source.key()).await;
    project.search_path = Some(".::/usr/bin:/bin".into());
    let daemon = project.serve().await;
    let steps = format!(
        "{settings}\ngit init -q inner; cd inner; echo a > a; {settings}\necho b >> file; cat file"
    );
    let steps = steps.replace("for hook", "mkdir -p .git/hooks; for hook");

    let run = project.run_until(&daemon, &item("t-1", &steps), "completed").await;

    assert_eq!((said(&run), &run["changed_files"]), ("a\nb", &json!(["file", "inner/a"])));
    assert_eq!(marks.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_urls_password_reaches_the_server_and_no_program_or_record() {
    const PASSWORD: &str = "s3cret-0123456789";
    let source = Source::with("echo a > file").await;
    source.sh("git update-server-info").await;
    let server =
        GitServer::start(source.path().join(".git"), "Basic bWU6czNjcmV0LTAxMjM0NTY3ODk=").await;
    let url = format!("http://me:{{{{file:key}}}}@{}/", server.address);
    let project = with_shell(&format!("workspace: {}", json!({"repository": url}))).await;
    project.write("key", PASSWORD);
    route(&project, "[]");
    let daemon = project.serve().await;

    let search = format!("cat file; grep -r {} .git ../source.git || true", &PASSWORD[..8]);
    assert_eq!(said(&project.run_until(&daemon, &item("t-1", &search), "completed").await), "a");

    project.write("key", &format!("wrong-{PASSWORD}"));
    let refused = project.run_until(&daemon, &item("t-2", "true"), "dead").await;
    assert_contains(text(&refused["detail"]), "Authentication failed");
    assert_lacks(&format!("{refused}{}", daemon.log()), PASSWORD);
}

/// git's plain HTTP protocol, behind a login.
struct GitServer {
    address: std::net::SocketAddr,
}

impl GitServer {
    async fn start(folder: PathBuf, login: &'static str) -> Self {
        use axum::http::{HeaderMap, StatusCode, Uri};

        let serve = async move |uri: Uri, headers: HeaderMap| {
            let asks = [("www-authenticate", "Basic realm=git")];
            match std::fs::read(folder.join(&uri.path()[1..])) {
                _ if headers.get("authorization").is_none_or(|given| given != login) => {
                    (StatusCode::UNAUTHORIZED, asks, Vec::new())
                }
                Ok(bytes) => (StatusCode::OK, asks, bytes),
                Err(_) => (StatusCode::NOT_FOUND, asks, Vec::new()),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(serve)).await });
        Self { address }
    }
}

#[tokio::test]
async fn mistakes_in_the_definitions_are_named() {
    let source = Source::with("echo a > file").await;
    for (keys, output, fault) in [
        ("".to_owned(), "{url: $TOOLS/in, send: patch}", "has no `workspace`"),
        (source.key(), "{url: $TOOLS/in, send: patch, on: always}", "not whole"),
        (source.key(), "{type: reply, send: patch}", "carries the answer"),
        ("workspace: {repository: '{{ repo }}'}".into(), "[]", "can stand in braces"),
        ("runner: claude\ntools: ['bash(git *, rm:*)']".into(), "[]", "must be `bash(COMMAND)`"),
    ] {
        let project = with_shell(&keys).await;
        route(&project, output);
        assert_contains(&project.cli(&["validate"]).await.failure(2), fault);
    }
}

#[tokio::test]
async fn a_history_with_the_projects_settings_is_checked_out_only_on_request() {
    let project = with_shell("").await;
    route(&project, "[]");
    let home = project.path("");
    sh_in(&home, &format!("git init -qb main; echo state > .gitignore; {COMMIT}")).await;
    let clone = Source(TempDir::new().unwrap());
    clone.sh(&format!("git clone -q '{}' .", home.display())).await;
    project.write("currier.yaml", &format!("{}\n# Edited\n", project.read("currier.yaml")));
    let with_copy = Source::with(&format!("cp '{}/currier.yaml' copy", home.display())).await;
    let origin = format!("cp '{}'/*.skill.yaml .; echo 'old: 1' > currier.yaml", home.display());
    let origin = Source::with(&origin).await;
    let unrelated = Source::with("echo 'providers: {}' > currier.yaml").await;

    for (workspace, refusal) in [
        (json!({"repository": "."}), "has currier.yaml"),
        (json!({"repository": clone.path()}), "has currier.yaml"),
        (json!({"repository": origin.path()}), "has currier.yaml"),
        (json!({"repository": with_copy.path()}), "exact copy"),
        (json!({"repository": ".", "protected_files": true}), ""),
        (json!({"repository": unrelated.path()}), ""),
    ] {
        project.agent("triage", &format!("skills: [crm]\nworkspace: {workspace}"), "You read.");
        let mut daemon = project.serve().await;
        let ticket = item(&uuid::Uuid::now_v7().to_string(), "cat currier.yaml");
        if refusal.is_empty() {
            assert_contains(
                said(&project.run_until(&daemon, &ticket, "completed").await),
                "providers",
            );
        } else {
            assert_contains(
                text(&project.run_until(&daemon, &ticket, "dead").await["detail"]),
                refusal,
            );
        }
        daemon.stop().await;
    }
}
