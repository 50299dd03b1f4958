//! Policies against the real kernel. Each binds a thread of its own, as it would a program.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;

use super::rulesets::Rulesets;
use super::*;

/// A project in `project/`, with its state inside and a secret outside.
struct Machine {
    folder: TempDir,
    policy: Policy,
    rulesets: Mutex<Rulesets>,
}

impl Machine {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name: &str| folder.path().canonicalize().unwrap().join(name);
        for file in [
            "project/currier.yaml",
            "project/currier.yaml~",
            "project/a.agent.md",
            "project/more/b.skill.yaml",
            "project/more/b.skill.yaml.bak",
            "project/more/tool.py",
            "project/.env",
            "project/.env.local",
            "project/.a.agent.md.swp",
            "project/.git/config",
            "home/.ssh/id",
            "home/.aws/credentials",
            "home/.bashrc",
            "home/notes",
            "project/old.redb",
            "project/state/db",
            "project/state/db-wal",
            "project/state/dbx",
            "project/state/work/note",
            "project/state/runs/mine/work/hide.txt",
            "project/state/runs/other/work/hide.txt",
            "keys/v1/key",
            "keys/v1/readme",
            "data/in/file",
            "data/out/file",
        ] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "text").unwrap();
        }
        fs::create_dir(path("links")).unwrap();
        symlink("../keys/v1", path("links/current")).unwrap();
        let files = [path("project/currier.yaml"), path("project/state/db")];
        let others = [path("project/state/runs"), path("links/current/key")];
        let protected = Protected {
            hidden: files.iter().chain(&others).cloned().collect(),
            hidden_with_copies: files.into(),
            read_only: [path("project")].into(),
            open: [path("project/state"), path("project/.git")].into(),
            listed: [path("project/state/work")].into(),
            definitions: Arc::new(
                [path("project/a.agent.md"), path("project/more/b.skill.yaml")].into(),
            ),
            home: Some(path("home")),
            project: Some(path("project")),
            settings: path("project/currier.yaml"),
        };
        let own = Own {
            scratch: path("project/state/work"),
            run: Paths { read: Vec::new(), write: vec![path("project/state/runs/mine/work")] },
            ..Own::default()
        };
        let policy = Sandboxes::new(protected).policy(&Sandbox::Usual, own).unwrap().unwrap();
        Self { folder, policy, rulesets: Mutex::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    fn allow_only(&mut self, read: &[&str], write: &[&str]) {
        let paths = |names: &[&str]| names.iter().map(|name| self.path(name)).collect();
        let only = Some(Paths { read: paths(read), write: paths(write) });
        self.policy.sandbox = Sandbox::Explicit(Terms { only, network: true, logins: None });
    }

    fn restrictions(&self) -> Restrictions {
        self.policy.restrictions(&Environment::new(), &mut lock(&self.rulesets)).unwrap()
    }

    /// Returns once two launches in a row have got the same ruleset.
    fn settle(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let first = self.restrictions().ruleset.unwrap();
            let second = self.restrictions().ruleset.unwrap();
            // Two descriptors of one ruleset share their flags.
            rustix::fs::fcntl_setfl(&first, OFlags::NONBLOCK).unwrap();
            if rustix::fs::fcntl_getfl(&second).unwrap().contains(OFlags::NONBLOCK) {
                return;
            }
            assert!(Instant::now() < deadline, "no ruleset was used twice");
        }
    }

    fn confined<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let restrictions = self.restrictions();
        let thread = move || {
            restrictions.apply().unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(thread).join().unwrap())
    }

    /// `r` if the file can be read, and `w` if it can be written or made.
    #[track_caller]
    fn assert_rights(&self, expected: &[(&str, &str)]) {
        let rights = |name: &str| {
            let can_read = fs::read(self.path(name)).is_ok();
            let can_write = fs::write(self.path(name), "text").is_ok();
            ["r".repeat(can_read.into()), "w".repeat(can_write.into())].concat()
        };
        let found: Vec<_> =
            self.confined(|| expected.iter().map(|(name, _)| (*name, rights(name))).collect());
        let found: Vec<_> = found.iter().map(|(name, rights)| (*name, rights.as_str())).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn by_default_only_what_is_protected_is_closed_on_every_version() {
    for version in 1..=Kernel::here().landlock.max(1) {
        let mut machine = Machine::new();
        machine.policy.kernel.landlock = version;
        machine.assert_rights(&[
            ("project/currier.yaml", ""),
            ("project/currier.yaml~", ""),
            ("project/old.redb", ""),
            ("project/a.agent.md", ""),
            ("project/more/b.skill.yaml", ""),
            ("project/more/b.skill.yaml.bak", ""),
            ("project/more/tool.py", "r"),
            ("project/.env", ""),
            ("project/.env.local", ""),
            ("project/.a.agent.md.swp", ""),
            ("project/.git/config", ""),
            ("home/.ssh/id", ""),
            ("home/.bashrc", "r"),
            ("home/.bash_profile", ""),
            ("home/notes", "rw"),
            ("project/new.agent.md", ""),
            ("project/state/db", ""),
            ("project/state/db-wal", ""),
            ("project/state/dbx", "rw"),
            ("project/state/work/note", "rw"),
            ("project/state/work/new", "w"),
            ("project/state/runs/mine/work/hide.txt", "rw"),
            ("project/state/runs/other/work/hide.txt", ""),
            ("keys/v1/key", ""),
            ("keys/v1/readme", "rw"),
            ("data/out/new", "w"),
        ]);
    }
}

#[test]
fn a_protected_file_cannot_be_moved_linked_or_emptied() {
    for version in 1..=Kernel::here().landlock.max(1) {
        let mut machine = Machine::new();
        machine.policy.kernel.landlock = version;
        let elsewhere = machine.path("project/state/work/moved");
        machine.confined(|| {
            for name in ["project/state/db", "project/a.agent.md"] {
                let file = machine.path(name);
                assert!(fs::rename(&file, &elsewhere).is_err());
                assert!(fs::hard_link(&file, &elsewhere).is_err());
                assert!(fs::remove_file(&file).is_err());
                for mode in [OFlags::RDONLY, OFlags::RWMODE] {
                    assert!(rustix::fs::open(&file, mode | OFlags::TRUNC, Mode::empty()).is_err());
                }
            }
            assert!(fs::rename(machine.path("project"), machine.path("data/project")).is_err());
            assert!(fs::remove_file(machine.path("links/current")).is_err());
        });
        assert_eq!(fs::read_to_string(machine.path("project/a.agent.md")).unwrap(), "text");
    }
}

#[test]
fn a_list_allows_only_its_paths_and_a_hidden_one_only_by_name() {
    let mut machine = Machine::new();
    machine.allow_only(&["data/in", "keys/v1/key"], &["data/out"]);
    machine.assert_rights(&[
        ("data/in/file", "r"),
        ("data/out/file", "rw"),
        ("data/out/new", "w"),
        ("data/new", ""),
        ("keys/v1/key", "r"),
        ("keys/v1/readme", ""),
        ("project/a.agent.md", ""),
        ("project/state/work/note", "rw"),
    ]);

    machine.allow_only(&["project"], &["keys", "project/state"]);
    machine.assert_rights(&[
        ("project/a.agent.md", ""),
        ("project/more/tool.py", "r"),
        ("project/currier.yaml", ""),
        ("project/state/db", ""),
        ("keys/v1/key", ""),
    ]);

    machine.allow_only(&["project/a.agent.md", "home", "home/.ssh/id"], &[]);
    machine.assert_rights(&[
        ("project/a.agent.md", "r"),
        ("home/.ssh/id", "r"),
        ("home/.aws/credentials", ""),
    ]);
}

#[test]
fn a_login_is_open_only_to_a_command_that_names_it_or_its_user() {
    let logins = ["home/.ssh/id", "home/.aws/credentials", "project/.env", "project/.git/config"];
    for (said, setting, open) in [
        ("grep -r /srv/git process.env digit", None, [false; 4]),
        // This `.git` is no repository that git can vouch for.
        ("cd repo&&git push", None, [true, false, false, false]),
        ("/usr/bin/ssh host", None, [true, false, false, false]),
        ("import boto3, dotenv", None, [false, true, true, false]),
        (
            "grep --exclude-dir=.git --exclude .env -name .ssh # not git\n// nor ssh",
            None,
            [false; 4],
        ),
        ("cat ~/.ssh/id", None, [true, false, false, false]),
        ("$HOME/.aws/credentials ../.env", None, [false, true, true, false]),
        ("git", Some(false), [false; 4]),
        ("grep", Some(true), [true; 4]),
    ] {
        let mut machine = Machine::new();
        machine.policy.own.mentions.get_or_insert_default().add(said);
        machine.policy.own.cwd = machine.path("project");
        machine.policy.sandbox =
            Sandbox::Explicit(Terms { only: None, network: true, logins: setting });

        let found = machine.confined(|| logins.map(|name| fs::read(machine.path(name)).is_ok()));

        assert_eq!(found, open, "{said}");
    }
}

#[test]
fn a_login_is_closed_where_its_links_lead_and_a_secret_in_it_even_to_a_list() {
    let mut machine = Machine::new();
    symlink(machine.path("data/in/file"), machine.path("home/.aws/config")).unwrap();
    fs::create_dir_all(machine.path("home/.config/fish")).unwrap();
    symlink(machine.path("data/out/file"), machine.path("home/.config/fish/config.fish")).unwrap();
    machine.assert_rights(&[("data/in/file", ""), ("data/out/file", "r")]);

    fs::write(machine.path("home/.aws/token"), "text").unwrap();
    let secret = machine.path("home/.aws/token");
    Arc::make_mut(&mut machine.policy.protected).hidden.insert(secret);
    machine.allow_only(&["home/.aws"], &[]);
    machine.assert_rights(&[("home/.aws/credentials", "r"), ("home/.aws/token", "")]);
}

#[test]
fn the_repository_of_a_worktree_is_closed_and_stays_so_if_git_cannot_read_it() {
    let mut machine = Machine::new();
    fs::rename(machine.path("project/.git"), machine.path("data/bare")).unwrap();
    fs::create_dir_all(machine.path("data/bare/worktrees/one")).unwrap();
    fs::write(machine.path("data/bare/worktrees/one/commondir"), "../..\n").unwrap();
    fs::write(machine.path("project/.git"), "gitdir: ../data/bare/worktrees/one\n").unwrap();
    machine.assert_rights(&[("data/bare/config", ""), ("project/a.agent.md", "")]);

    machine.policy.own.mentions.get_or_insert_default().add("git diff");
    machine.policy.own.cwd = machine.path("project");
    machine.assert_rights(&[("data/bare/config", ""), ("project/a.agent.md", "")]);
}

#[test]
fn a_script_opens_a_login_only_if_no_program_can_write_it() {
    let mut machine = Machine::new();
    machine.policy.own.mentions = Some(Mentions::default());
    symlink(machine.path("project/more/tool.py"), machine.path("data/link.py")).unwrap();
    for (script, rights) in
        [("project/more/tool.py", "rw"), ("data/tool.py", ""), ("data/link.py", "")]
    {
        fs::write(machine.path(script), "run(['ssh', host])").unwrap();
        machine.policy.own.script = Some(machine.path(script));

        machine.assert_rights(&[("home/.ssh/id", rights)]);
    }
}

#[test]
fn a_ruleset_is_used_again_only_while_it_is_true() {
    let machine = Machine::new();
    let rename = |from: &str, to: &str| fs::rename(machine.path(from), machine.path(to)).unwrap();

    machine.settle();
    fs::write(machine.path("keys/v1/next"), "text").unwrap();
    machine.assert_rights(&[("keys/v1/next", "rw")]);

    machine.settle();
    rename("keys/v1/next", "keys/v1/key");
    machine.assert_rights(&[("keys/v1/key", "")]);

    machine.settle();
    rename("project/state/runs/mine", "project/state/runs/old");
    rename("project/state/runs/other", "project/state/runs/mine");
    machine.assert_rights(&[
        ("project/state/runs/old/work/hide.txt", ""),
        ("project/state/runs/mine/work/hide.txt", "rw"),
    ]);
}

#[test]
fn a_listed_path_that_became_a_link_opens_nothing_protected() {
    let mut machine = Machine::new();
    symlink(machine.path("project/state/db"), machine.path("data/store")).unwrap();
    symlink(machine.path("project/state/runs/other"), machine.path("data/run")).unwrap();
    symlink(machine.path("project"), machine.path("data/project")).unwrap();
    machine.allow_only(&[], &["data/store", "data/run", "data/project"]);

    machine.assert_rights(&[
        ("data/store", ""),
        ("data/run/work/hide.txt", ""),
        ("data/project/a.agent.md", ""),
        ("data/project/more/tool.py", "r"),
    ]);
}

#[test]
fn a_listed_path_is_not_followed_through_a_link_that_the_program_could_have_made() {
    let mut machine = Machine::new();
    for link in ["project/state/work/in", "data/out/in"] {
        symlink(machine.path("data/in"), machine.path(link)).unwrap();
    }
    machine.allow_only(&["data/out/in", "links/current"], &["project/state/work/in", "data/out"]);

    machine.assert_rights(&[("data/in/file", ""), ("keys/v1/readme", "r")]);
}

#[test]
fn a_hidden_socket_is_closed_where_the_kernel_says_that_it_is() {
    let mut machine = Machine::new();
    let sockets = ["data/in/open.sock", "data/in/hidden.sock"].map(|name| machine.path(name));
    let _listeners = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());
    Arc::make_mut(&mut machine.policy.protected).hidden.insert(sockets[1].clone());

    let connects =
        machine.confined(|| sockets.each_ref().map(|path| UnixStream::connect(path).is_ok()));

    assert_eq!(connects, [true, !Kernel::here().enforces(Part::Sockets)]);
}

#[test]
fn without_network_there_are_only_local_sockets() {
    use rustix::net::{AddressFamily, SocketType, ipproto, socket};
    let mut machine = Machine::new();
    machine.policy.sandbox = Sandbox::Explicit(Terms { only: None, network: false, logins: None });

    machine.confined(|| {
        for family in [AddressFamily::INET, AddressFamily::INET6] {
            for (kind, protocol) in [
                (SocketType::STREAM, None),
                (SocketType::STREAM, Some(ipproto::MPTCP)),
                (SocketType::DGRAM, None),
            ] {
                let refusal = socket(family, kind, protocol).unwrap_err();
                assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
            }
        }
        socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
    });
}

#[test]
fn each_kernel_names_what_it_lacks_and_refuses_only_terms_that_need_it() {
    let list =
        Sandbox::Explicit(Terms { only: Some(Paths::default()), network: true, logins: None });
    let offline = Sandbox::Explicit(Terms { only: None, network: false, logins: None });
    for (landlock, has_seccomp, lacking, takes) in [
        (9, true, "", [true, true]),
        (3, true, "signals sockets", [true, true]),
        (2, true, "signals sockets", [true, true]),
        (2, false, "truncation signals sockets network", [false, false]),
        (6, false, "sockets network", [true, false]),
        (0, true, "files memory truncation signals sockets", [false, false]),
    ] {
        let kernel = Kernel { landlock, has_seccomp };
        let names: Vec<_> = kernel.unenforced().map(Part::as_str).collect();
        assert_eq!(names.join(" "), lacking);
        assert_eq!([&list, &offline].map(|sandbox| kernel.check(sandbox).is_ok()), takes);
        assert_eq!(kernel.check(&Sandbox::Usual), Ok(()));
    }
}
