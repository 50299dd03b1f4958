//! A server that closes a kept connection just as it is used again.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// Gives `reply` to the first `answers` POSTs of each connection, and hangs up on the next.
struct Closer {
    url: String,
    /// Whether each POST was answered.
    posts: Arc<Mutex<Vec<bool>>>,
}

impl Closer {
    async fn start(answers: usize, reply: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let posts = Arc::<Mutex<Vec<bool>>>::default();
        let seen = posts.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, answers, reply.to_string(), seen.clone()));
            }
        });
        Self { url, posts }
    }

    fn posts(&self) -> Vec<bool> {
        self.posts.lock().unwrap().clone()
    }
}

async fn serve(socket: TcpStream, answers: usize, reply: String, posts: Arc<Mutex<Vec<bool>>>) {
    let mut socket = BufReader::new(socket);
    for number in 0..=answers {
        if !read_request(&mut socket).await.is_some_and(|head| head.starts_with("post")) {
            return;
        }
        posts.lock().unwrap().push(number < answers);
        if number < answers {
            let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
            let response = format!("{head}: {}\r\n\r\n{reply}", reply.len());
            socket.write_all(response.as_bytes()).await.unwrap();
        }
    }
}

/// The head, in lower case.
async fn read_request(socket: &mut BufReader<TcpStream>) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await.ok()?;
    Some(head)
}

#[tokio::test]
async fn a_model_request_is_sent_again_for_nothing() {
    for stream in [false, true] {
        let project = with_one_attempt().await;
        let reply =
            json!({"choices": [{"message": {"content": "Fine."}, "finish_reason": "stop"}]});
        let server = Closer::start(1, reply).await;
        set(&project, "base_url", server.url.as_str());
        set(&project, "stream", stream);
        project.agent("triage", "", "Be brief.\n---\nOne.\n---\nTwo.\n---\nThree.\n---\nFour.");

        let run = project.run_once("Help").await;

        assert_completed_at_no_attempt(&run);
        assert_eq!(run["model_calls"], 4);
        let posts = server.posts();
        assert!(posts.contains(&false), "no connection was reused");
        assert_eq!(posts.iter().filter(|was_answered| **was_answered).count(), 4);
    }
}

async fn outcomes_of_once_calls(server: &Closer) -> Vec<String> {
    let project = with_one_attempt().await;
    project.only_tool("pay", &format!("effect: once\nhttp: {{method: POST, url: {}}}", server.url));
    project.model.script([
        call("pay", json!({"n": 1})),
        call("pay", json!({"n": 2})),
        answer("Paid."),
    ]);
    tool_events(&project.run_once("Help").await)
}

#[tokio::test]
async fn a_once_call_reuses_no_connection() {
    let server = Closer::start(1, json!("paid")).await;

    assert_eq!(outcomes_of_once_calls(&server).await, ["pay:ok", "pay:ok"]);
    assert_eq!(server.posts(), [true, true]);
}

#[tokio::test]
async fn a_once_call_whose_connection_closes_is_not_sent_again() {
    let server = Closer::start(0, json!("paid")).await;

    assert_eq!(outcomes_of_once_calls(&server).await, ["pay:unknown", "pay:unknown"]);
    assert_eq!(server.posts(), [false, false]);
}
