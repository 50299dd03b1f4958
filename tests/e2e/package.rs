//! The Debian package. Nothing is installed outside a scratch root.

use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use tokio::process::Command;

use crate::support::*;

const TOKEN: &str = "/etc/credstore/currier.admin";

async fn run(package: &Package, folder: &Path, arguments: &[&str]) -> String {
    finish(&mut package.command(folder, arguments), b"").await.success()
}

fn assert_is_complete(package: &Package) {
    let control = package.read("/DEBIAN/control");
    assert_contains(&control, concat!("Version: ", env!("CARGO_PKG_VERSION")));
    assert_contains(&control, "Depends: libc6 (>= ");
    assert_contains(&control, "Recommends: libnss-systemd, pandoc, poppler-utils");
    assert_contains(
        &package.read("/lib/systemd/system/currier.service"),
        "=/usr/bin/currier serve",
    );
    for path in [
        "man/man1/currier.1.gz",
        "bash-completion/completions/currier",
        "zsh/vendor-completions/_currier",
        "fish/vendor_completions.d/currier.fish",
        "doc/currier/docs/runbook.md",
        "currier/prometheus/alerts.yml",
        "currier/grafana/currier.json",
    ] {
        let file = package.path("/usr/share").join(path).metadata();
        assert!(file.is_ok_and(|file| file.len() > 500), "{path} is missing or empty");
    }
    let conffiles = package.read("/DEBIAN/conffiles");
    for file in std::fs::read_dir(package.path("/etc/currier")).unwrap() {
        let name = file.unwrap().file_name();
        assert_contains(&conffiles, &format!("/etc/currier/{}\n", name.display()));
    }
}

/// With `DPKG_ROOT` set, the scripts leave the running system alone.
async fn run_script(package: &Package, script: &str, arguments: &[&str]) {
    let mut command = Command::new(package.path("/DEBIAN").join(script));
    finish(command.args(arguments).env("DPKG_ROOT", package.path("/")), b"").await.success();
}

async fn assert_purging_keeps_the_store(package: &Package) {
    let store = package.path("/var/lib/currier/currier.redb");
    std::fs::create_dir_all(store.parent().unwrap()).unwrap();
    std::fs::write(&store, "runs").unwrap();
    for (script, action) in
        [("postinst", "configure"), ("prerm", "remove"), ("postrm", "remove"), ("postrm", "purge")]
    {
        run_script(package, script, &[action]).await;
    }
    assert!(store.exists());
    assert!(!package.path(TOKEN).exists());
}

async fn assert_it_makes_a_token_unless_there_is_one(package: &Package) {
    run_script(package, "postinst", &["configure"]).await;
    let first = package.read(TOKEN);
    assert_eq!(first.trim().len(), 64);
    assert_eq!(package.path(TOKEN).metadata().unwrap().mode() & 0o777, 0o600);

    run_script(package, "postinst", &["configure", "0.0.1"]).await;
    assert_eq!(package.read(TOKEN), first);

    std::fs::remove_file(package.path(TOKEN)).unwrap();
    run_script(package, "postinst", &["configure", "0.0.1"]).await;
    assert_ne!(package.read(TOKEN), first);
}

/// The daemon gets the token as systemd would pass it, and root's command sees the package's `/etc`.
async fn assert_the_token_works_with_no_setting(package: &Package) {
    let project = Project::embedded().await;
    let credentials = tempfile::tempdir().unwrap();
    std::fs::copy(package.path(TOKEN), credentials.path().join("admin")).unwrap();
    let daemon = project
        .serve_with(&[("CREDENTIALS_DIRECTORY", credentials.path().to_str().unwrap())])
        .await;
    daemon.api.get("/v1/runs").await.expect(401);
    daemon.api.with_token(package.read(TOKEN).trim()).get("/v1/runs").await.expect(200);

    let settings =
        package.read("/etc/currier/currier.yaml").replace("127.0.0.1:7750", &daemon.api.address);
    std::fs::write(package.path("/etc/currier/currier.yaml"), settings).unwrap();
    let mut command = as_root("unshare");
    let script = r#"mount --bind "$0/etc" /etc && exec "$0/usr/bin/currier" queues list"#;
    command.args(["--mount", "sh", "-c", script]).arg(package.path("/")).current_dir("/");
    assert_contains(&finish(&mut command, b"").await.success(), &project.queue_name("tickets"));
}

#[tokio::test]
async fn it_is_complete_and_works_from_an_empty_folder() {
    let package = Package::unpack().await;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert_is_complete(&package);

    let settings = package.path("/etc/currier/currier.yaml");
    let mut validate = package.command(folder, &["validate", "--config"]);
    let validated = finish(validate.arg(settings), b"").await;
    assert_eq!(validated.stderr, "");
    assert_contains(&validated.success(), "queue:inbox");

    assert_contains(&run(&package, folder, &["demo"]).await, "Nothing was repeated");
    run(&package, folder, &["init"]).await;
    assert!(folder.join("currier.yaml").exists());
    assert_contains(&run(&package, folder, &["validate"]).await, "ok: ");

    assert_it_makes_a_token_unless_there_is_one(&package).await;
    assert_the_token_works_with_no_setting(&package).await;
    assert_purging_keeps_the_store(&package).await;
}
