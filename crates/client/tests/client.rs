//! The client against a socket that the test serves, to stage what a real daemon does only by accident.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;
use threadkeep_client::{Client, Connection, Connector, Error, Event, Events};
use threadkeep_protocol::*;

fn connector(home: &Path) -> Connector {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/failing-daemon.sh");
    Connector { home: Home::at(home), hello: Hello::current(Vec::new(), None), program }
}

fn listen(home: &Home) -> UnixListener {
    home.create().unwrap();
    UnixListener::bind(SocketAddress::new(&home.socket()).unwrap().path()).unwrap()
}

/// Connects to a daemon that meets each hello with the next reply, or hangs up where that is `None`.
fn connect_to(home: &Path, replies: &[Option<HelloReply>]) -> Result<Connection, Error> {
    let connector = connector(home);
    let listener = listen(&connector.home);
    thread::scope(|scope| {
        scope.spawn(|| {
            for reply in replies {
                let mut peer = Peer::new(listener.accept().unwrap().0);
                assert_eq!(Hello::from_line(peer.line().as_bytes()).unwrap(), connector.hello);
                if let Some(reply) = reply {
                    peer.0.get_mut().write_all(&reply.to_line()).unwrap();
                }
            }
        });
        connector.connect()
    })
}

struct Peer(BufReader<UnixStream>);

impl Peer {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    fn send(&mut self, message: Value) {
        self.0.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn warn(&mut self, message: &str) {
        self.send(json!({ "method": "warning", "params": { "message": message } }));
    }
}

async fn client_of(daemon: impl FnOnce(Peer) + Send + 'static) -> (Client, Events) {
    let (stream, theirs) = UnixStream::pair().unwrap();
    thread::spawn(|| {
        let mut peer = Peer::new(theirs);
        let id = peer.receive()["id"].take();
        peer.send(json!({ "id": id, "result": InitializeResponse::default() }));
        daemon(peer);
    });
    Client::initialize(Connection { stream, warning: None }, "test").await.unwrap()
}

async fn next_warning(events: &mut Events) -> String {
    match events.next().await.unwrap() {
        Event::Notification(ServerNotification::Warning(warning)) => warning.message,
        event => panic!("expected a warning, got {event:?}"),
    }
}

#[test]
fn a_daemon_that_is_dying_or_retiring_is_tried_again() {
    let accepted = HelloReply::Accepted { warning: Some("older".to_owned()) };
    let home = TempDir::new().unwrap();
    let connection = connect_to(home.path(), &[None, Some(HelloReply::Retiring), Some(accepted)]);
    assert_eq!(connection.unwrap().warning.as_deref(), Some("older"));
}

#[test]
fn a_refusal_comes_with_its_reason_even_from_a_home_too_deep_for_a_socket_path() {
    let root = TempDir::new().unwrap();
    let home = root.path().join("deep/".repeat(if cfg!(target_os = "linux") { 40 } else { 1 }));
    let refused = connect_to(&home, &[Some(HelloReply::Refused { reason: "elsewhere".to_owned() })]);
    assert!(matches!(refused, Err(Error::Refused(reason)) if reason == "elsewhere"));
}

#[test]
fn a_started_daemon_inherits_no_key_or_descriptor_and_its_complaint_is_shown() {
    let root = TempDir::new().unwrap();
    let mut connector = connector(&root.path().join("home"));
    let (inheritable, _) = UnixStream::pair().unwrap();
    rustix::io::fcntl_setfd(&inheritable, rustix::io::FdFlags::empty()).unwrap();
    let descriptor = inheritable.as_raw_fd().to_string();
    connector.hello.cwd = "/project".into();
    let added = [
        ("OPENAI_API_KEY", "sk-secret"),
        ("THREADKEEP_API_KEY", "sk-secret"),
        ("THREADKEEP_TEST_FD", &descriptor),
        ("CODEX_HOME", "codex"),
    ];
    connector.hello.env.extend(added.map(|(name, value)| (name.into(), value.into())));

    let Err(Error::Start(complaint)) = connector.connect() else { panic!("the start should fail") };
    assert!(
        complaint.starts_with("no room\narguments: daemon run --background\ndirectory: /\n"),
        "{complaint}"
    );
    assert!(complaint.contains(&format!("THREADKEEP_HOME={}", connector.home.path().display())));
    assert!(complaint.contains("CODEX_HOME=/project/codex"));
    assert!(!complaint.contains("sk-secret") && !complaint.contains("leaked"), "{complaint}");
    assert_eq!(connector.home.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_call_is_answered_behind_any_backlog_of_unread_events() {
    let padding = " ".repeat(4096);
    let (client, mut events) = client_of(move |mut daemon| {
        (0..2000).for_each(|number| daemon.warn(&format!("{number}{padding}")));
        let id = daemon.receive()["id"].take();
        daemon.send(json!({ "id": id, "result": {} }));
    })
    .await;
    client.call(DaemonStopParams::default()).await.unwrap();
    for number in 0..2000 {
        assert_eq!(next_warning(&mut events).await.trim(), number.to_string());
    }
}

#[tokio::test]
async fn responses_find_their_calls_in_any_order() {
    let (client, _) = client_of(|mut daemon| {
        for request in [daemon.receive(), daemon.receive()].iter().rev() {
            daemon.send(json!({ "id": request["id"], "error": { "code": 1, "message": request["method"] } }));
        }
    })
    .await;
    let (status, doctor) =
        tokio::join!(client.call(DaemonStatusParams {}), client.call(DaemonDoctorParams::default()));
    assert_eq!(status.unwrap_err().to_string(), "daemon/status");
    assert_eq!(doctor.unwrap_err().to_string(), "daemon/doctor");
}

#[tokio::test]
async fn known_requests_are_delivered_and_unknown_messages_do_no_harm() {
    let (client, mut events) = client_of(|mut daemon| {
        daemon.send(json!({ "method": "later/notice", "params": {} }));
        daemon.send(json!({ "id": 1, "method": "later/question", "params": {} }));
        let withdrawal = daemon.receive();
        let params = FileChangeRequestApprovalParams::default();
        daemon.send(json!({ "id": 2, "method": FileChangeRequestApprovalParams::METHOD, "params": params }));
        let answer = daemon.receive();
        daemon.warn(&format!("{} {}", withdrawal["error"]["code"], answer["result"]["decision"]));
    })
    .await;
    let Event::Request { id, .. } = events.next().await.unwrap() else { panic!("expected a request") };
    let decision = FileChangeApprovalDecision::Decline;
    client.respond(id, FileChangeRequestApprovalResponse { decision }).await.unwrap();
    assert_eq!(next_warning(&mut events).await, r#"-32601 "decline""#);
}

#[tokio::test]
async fn a_lost_connection_fails_calls_but_keeps_the_events_before_it() {
    let (client, mut events) = client_of(|mut daemon| {
        daemon.receive();
        daemon.warn("last words");
        daemon.send(json!({ "id": null, "error": { "code": 1, "message": "too slow" } }));
    })
    .await;
    for _ in 0..2 {
        let error = client.call(DaemonStatusParams {}).await.unwrap_err();
        assert_eq!(error.to_string(), "lost the connection to the daemon: too slow");
    }
    assert_eq!(next_warning(&mut events).await, "last words");
    assert!(matches!(events.next().await, Err(Error::Disconnected { .. })));
}

#[tokio::test]
async fn dropping_the_client_closes_the_connection() {
    let (report, read) = tokio::sync::oneshot::channel();
    drop(client_of(|mut daemon| report.send(daemon.line()).unwrap()).await);
    assert_eq!(read.await.unwrap(), "");
}
