//! With no token, the API is for the daemon's own user, outside any sandbox.

use super::*;

/// Prints the status and the body of the answer to `GET $2` at `$1`. `$3` is a token, and `$4`
/// is Python to run once it has connected.
const GET: &str = r#"
import ctypes, os, socket, sys
address, path, token, trick = sys.argv[1:]
host, port = address.rsplit(":", 1)
line = socket.create_connection((host.strip("[]"), int(port)))
exec(trick)
line.sendall(f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
answer = line.makefile("rb").read().decode(errors="replace")
print(answer.split()[1], answer.partition("\r\n\r\n")[2][:300])
"#;

async fn get_as(user: &str, daemon: &Daemon, path: &str) -> String {
    need("python");
    let mut command = as_root("setpriv");
    command.args([
        "--reuid",
        user,
        "/usr/bin/python3",
        "-c",
        GET,
        &daemon.api.address,
        path,
        "",
        "",
    ]);
    finish(command.current_dir("/"), b"").await.success()
}

#[tokio::test]
async fn another_user_gets_403_and_is_told_of_the_token() {
    let project = Project::embedded().await;
    let daemon = project.serve().await;

    for path in ["/v1/store/backup", "/v1/runs", "/v1/openapi.json"] {
        let answer = get_as("nobody", &daemon, path).await;
        assert!(answer.starts_with("403") && answer.contains("`api.token`"), "{answer}");
    }

    assert!(get_as("nobody", &daemon, "/metrics").await.starts_with("200"));
    assert!(get_as("root", &daemon, "/v1/runs").await.starts_with("200"));
    daemon.api.get("/v1/store/backup").await.expect(200);
}

#[tokio::test]
async fn a_confined_program_needs_a_token_even_if_it_hides_its_socket() {
    let project = with_shell(json!({})).await;
    project.write("get.py", GET);
    project.set("api.submit_token", "submit-token");
    let get = async |daemon: &Daemon, token: &str, trick: &str| {
        let address = &daemon.api.address;
        let script =
            format!("/usr/bin/python3 ../../get.py {address} /v1/runs '{token}' '{trick}'");
        shell(&project, daemon, &script).await
    };
    let in_flight = "a, b = socket.socketpair(); line.sendall(b\"GET /v1/runs HTTP/1.0\\r\\n\"); \
        socket.send_fds(a, [b\"x\"], [line.fileno()]); ring = line.detach(); \
        os.write(ring, b\"\\r\\n\"); os.close(ring); __import__(\"time\").sleep(0.3); \
        print(os.read(socket.recv_fds(b, 1, 1)[1][0], 99).split()[1].decode()); sys.exit()";
    let mut daemon = project.serve().await;

    assert_contains(&get(&daemon, "", "").await, "a program in a sandbox");
    for trick in
        ["", "ctypes.CDLL(None).prctl(4, 0)", "os.fork() and sys.exit(os.wait()[1])", in_flight]
    {
        let answer = get(&daemon, "submit-token", trick).await;
        assert!(answer.starts_with("403"), "{trick}: {answer}");
    }
    let lift = ["python3 -c 'import resource; resource.setrlimit(10, (-1, -1))'"];
    assert_eq!(succeeding(&project, &daemon, &lift).await, [""; 0]);

    daemon.stop().await;
    project.set("api.token", "admin-token");
    let mut daemon = project.serve().await;
    daemon.api = daemon.api.with_token("admin-token");
    assert!(get(&daemon, "", "").await.starts_with("401"));
    assert!(get(&daemon, "admin-token", "").await.starts_with("200"));
}

#[tokio::test]
async fn a_hook_uses_the_api_as_its_user_does() {
    need("python");
    let project = Project::embedded().await;
    project.write("get.py", GET);
    let hook = "/usr/bin/python3 get.py $(/bin/cat address) /v1/runs \"\" \"\" > said";
    project.agent("triage", &format!("hooks: {{pre_run: '{hook}'}}"), "You sort tickets.");
    let daemon = project.serve().await;
    project.write("address", &daemon.api.address);

    project.run_until(&daemon, &item("t-1", "Help"), "completed").await;

    assert!(project.read("said").starts_with("200"));
}
