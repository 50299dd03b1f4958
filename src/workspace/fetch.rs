//! Copying one commit and its history from the source. Only here is git not confined, since it
//! needs the user's logins, and no program has had the folder yet.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{Checkout, git};
use crate::config::Secrets;
use crate::data::text;

const FETCHED: &str = "refs/fetched";
pub const FETCHED_COMMIT: &str = "refs/fetched^{commit}";

const INHERITED: [&str; 9] = [
    "SSH_AUTH_SOCK",
    "GIT_SSH_COMMAND",
    "GIT_SSL_CAINFO",
    "SSL_CERT_FILE",
    "http_proxy",
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
    "NO_PROXY",
];

/// Nobody is there to type a password, and a source that lacks objects is not to fetch them.
const UNATTENDED: [(&str, &str); 4] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS", "/bin/false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("GIT_NO_LAZY_FETCH", "1"),
];

/// A local source is often another user's. `upload-pack` runs nothing that its settings name.
const LOCAL_UPLOAD: &str = "--upload-pack=git -c 'safe.directory=*' upload-pack";

const LOGIN_HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$CURRIER_GIT_USER" "$CURRIER_GIT_PASSWORD"; }; f"#;

impl Checkout<'_> {
    pub(super) async fn fetch(&self, reference: &str, timeout: Duration) -> Result<(), String> {
        // In a refspec these would be a separator and a pattern. git refuses the other oddities.
        let is_special = |letter: char| letter.is_control() || ":*".contains(letter);
        if reference.is_empty() || reference.contains(is_special) {
            return Err(format!("`{}` is no branch, tag or commit", text::line(reference, 100)));
        }
        let mut secrets = Secrets::default();
        let source = self.workspace.repository.reveal(&mut secrets)?;
        let (source, login) = without_login(source);
        let folder = self.folder.repository();
        let init = ["init", "--bare", "--template=", "--initial-branch=currier", "."];
        let init = git::invocation(&init, folder.clone())?;
        git::output_of(init.run(b"", timeout, self.patch_bytes).await, &secrets)?;

        let refspec = format!("+{reference}:{FETCHED}");
        let mut arguments = vec!["--git-dir=.", "fetch", "--quiet", "--no-tags"];
        arguments.extend(["--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow"]);
        arguments.extend(self.workspace.local_source().map(|_| LOCAL_UPLOAD));
        arguments.extend(["--", &source, &refspec]);
        let mut fetch = git::invocation(&arguments, folder)?;
        let inherited = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        fetch.env.extend(INHERITED.into_iter().filter_map(inherited));
        fetch.env.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        fetch.env.extend(login);
        git::output_of(fetch.run(b"", timeout, self.patch_bytes).await, &secrets).map(drop)
    }
}

/// Any program can read git's arguments, so a URL's login moves to variables.
fn without_login(source: String) -> (String, Vec<(String, String)>) {
    let has_login = |url: &Url| {
        url.scheme().starts_with("http") && (!url.username().is_empty() || url.password().is_some())
    };
    let Some(mut url) = Url::parse(&source).ok().filter(has_login) else { return (source, vec![]) };
    let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    // The empty value drops the user's own helpers, which would store the login.
    let variables = [
        ("CURRIER_GIT_USER", decoded(url.username())),
        ("CURRIER_GIT_PASSWORD", decoded(url.password().unwrap_or_default())),
        ("GIT_CONFIG_COUNT", "2".into()),
        ("GIT_CONFIG_KEY_0", "credential.helper".into()),
        ("GIT_CONFIG_VALUE_0", String::new()),
        ("GIT_CONFIG_KEY_1", format!("credential.{}.helper", url.origin().ascii_serialization())),
        ("GIT_CONFIG_VALUE_1", LOGIN_HELPER.into()),
    ];
    url.set_username("").and(url.set_password(None)).ok();
    (url.into(), variables.map(|(name, value)| (name.to_owned(), value)).into())
}
