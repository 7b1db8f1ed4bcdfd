//! The proxy's questions, and a job's ports. Every server is the test's own on the loopback, and since the
//! user's proxy stands for the world, no name is looked up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use threadkeep_sandbox::{Level, level};
use threadkeep_scripted::Step;

use crate::harness::{BINARY, Ran, UNTIL_GO, World, eventually};
use crate::scene::{Scene, assert_has, background, printed, text};

const APPROVAL: &str = "item/commandExecution/requestApproval";

/// Answers every request with `GOT-42`.
pub struct Server {
    pub port: u16,
    requests: Receiver<String>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(head.concat().split(' ').nth(1).unwrap_or_default().to_owned());
                let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nGOT-42\n");
            }
        });
        Self { port, requests }
    }

    /// The addresses that were asked for since the last call.
    pub fn reached(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }

    fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

pub fn behind(world_proxy: &Server, top: &str, params: Value) -> Scene {
    let world = World::new();
    world.configure(top, "");
    Scene::with_env(world, params, &[("http_proxy", &world_proxy.address())])
}

/// A script that asks the sandbox's proxy for each host in turn.
pub fn get(hosts: &str) -> String {
    format!(
        r#"for host in {hosts}; do exec 3<>"/dev/tcp/127.0.0.1/${{http_proxy##*:}}"; printf 'GET http://%s/ HTTP/1.0\r\n\r\n' $host >&3; tail -n1 <&3; done"#
    )
}

fn rule(host: &str, action: &str) -> Value {
    json!({"applyNetworkPolicyAmendment": {"network_policy_amendment": {"host": host, "action": action}}})
}

fn withdrawn(scene: &mut Scene, question: &Value) {
    scene.editor.wait_for(|message| {
        message["method"] == "serverRequest/resolved" && message["params"]["requestId"] == question["id"]
    });
}

#[test]
fn an_answer_lasts_for_the_command_the_thread_or_the_project() {
    let world = Server::start();
    let mut scene = behind(&world, "", json!({}));
    let question = scene.decide(Step::shell(get("a.test A.test.")), "accept");
    assert_eq!(question["networkApprovalContext"], json!({"host": "a.test", "protocol": "http"}));
    assert_eq!(question["proposedNetworkPolicyAmendments"][0], json!({"host": "a.test", "action": "allow"}));
    assert!(question["command"].is_null());
    assert_has(text(&question["reason"]), &["stays in the sandbox, and may send to a.test", "for host in"]);
    assert_eq!(world.reached(), ["http://a.test/"; 2]);

    scene.decide(Step::shell(get("a.test a.test")), "decline");
    assert_has(scene.last_output(), &["did not connect to a.test. The user declined"]);
    scene.decide(Step::shell(get("a.test")), "acceptForSession");
    scene.decide(Step::shell(get("b.test")), rule("b.test", "allow"));
    scene.decide(Step::shell(get("c.test")), rule("c.test", "deny"));
    scene.decide(Step::shell(get("d.test")), rule("*", "allow"));
    assert_eq!(world.reached(), ["http://a.test/", "http://b.test/"]);

    scene.crash();
    assert_has(scene.shell(&get("a.test b.test c.test")), &["c.test. The user's rules deny it"]);
    assert_eq!(world.reached(), ["http://a.test/", "http://b.test/"]);

    scene.thread = scene.editor.thread(json!({}));
    scene.decide(Step::shell(get("a.test b.test c.test")), "decline");
    assert_eq!(world.reached(), ["http://b.test/"]);
    assert_has(printed(&scene.world, &["permissions"]), &["1  allow connections to b.test", "2  deny"]);
    printed(&scene.world, &["permissions", "remove", "b.test"]);
    scene.decide(Step::shell(get("b.test")), "decline");
}

#[test]
fn the_timeout_stands_still_while_a_question_is_open() {
    let world = Server::start();
    let mut scene = behind(&world, "", json!({}));
    let limited = |command: String| json!({"command": command, "timeout_ms": 3000});
    let (asks, hangs) = (limited(get("a.test") + "; sleep 600"), limited("sleep 600".to_owned()));
    let calls = [asks, hangs].map(|arguments| threadkeep_scripted::Part::call("shell", arguments));
    scene.begin([Step::reply(calls)]);
    let question = scene.editor.wait(APPROVAL);
    // The second command started later and has the same limit, so its end shows that the time has passed.
    scene.editor.wait_for(|message| {
        message["method"] == "item/completed" && message["params"]["item"]["command"] == "sleep 600"
    });
    scene.editor.decide(&question, "accept");
    scene.complete();
    assert_has(text(&scene.editor.items("commandExecution")[1]["aggregatedOutput"]), &["GOT-42"]);
}

#[test]
fn with_nobody_to_ask_only_listed_hosts_are_reached_and_the_model_hears_how_to_list_one() {
    let world = Server::start();
    let ours = "network = { allow = ['*.a.test'], deny = ['bad.a.test'] }";
    let codexs = "features.network_proxy = { enabled = true, domains = { '*.a.test' = 'allow', 'bad.a.test' = 'deny' } }";
    for top in [ours, codexs] {
        let mut scene = behind(&world, top, json!({"approvalPolicy": "never"}));
        let output = scene.shell(&get("good.a.test bad.a.test b.test"));
        assert_has(output, &["bad.a.test. The user's rules deny", "`threadkeep permissions allow b.test`"]);
        printed(&scene.world, &["permissions", "allow", "b.test"]);
        scene.shell(&get("b.test"));
        scene.world.model.script([Step::shell(get("b.test"))]);
        scene.turn_with(json!({"collaborationMode": {"mode": "plan", "settings": {"model": "scripted"}}}));
        assert_eq!(world.reached(), ["http://good.a.test/", "http://b.test/"]);
        assert_eq!(scene.questions(), 0);
    }
}

#[test]
fn exec_names_the_host_that_it_could_not_ask_about() {
    let (world_proxy, world) = (Server::start(), World::new());
    world.model.script([Step::shell(get("a.test"))]);
    let mut exec = world.command(&["exec", "-c", "approval_policy=on-request", "go"]);
    exec.env("http_proxy", world_proxy.address());
    assert_has(Ran::of(exec).stderr, &["letting a command connect to a.test needs approval"]);
    assert_has(world.model.last_request().last_output(), &["`threadkeep permissions allow a.test`"]);
    assert_eq!(world_proxy.reached(), [""; 0]);
}

#[test]
fn this_machine_is_reached_only_where_the_user_has_named_it() {
    let (named, other) = (Server::start(), Server::start());
    let mut scene = Scene::configured(&format!("network.allow = ['*', 'localhost:{}']", named.port), "");
    let hosts = format!("localhost:{0} localhost:{1} 127.0.0.1:{1} 0x7f.1:{1}", named.port, other.port);
    assert_has(scene.shell(&get(&hosts)), &["GOT-42", "127.0.0.1 is not a public address"]);
    assert_eq!((named.reached().len(), other.reached().len(), scene.questions()), (1, 0, 0));
}

#[test]
fn the_user_hears_why_an_allowed_host_was_not_reached_but_not_of_their_own_denials() {
    // The port stays this test's own, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("127.0.0.1:{}", socket.local_addr().unwrap().port());
    let mut scene =
        Scene::configured(&format!("network.allow = ['{closed}']\nnetwork.deny = ['a.test']"), "");
    assert_has(scene.shell(&get(&format!("a.test {closed} {closed}"))), &["did not connect to a.test"]);
    let warnings = scene.warnings();
    assert_eq!(warnings.matches("did not connect to 127.0.0.1").count(), 1, "{warnings}");
    assert!(!warnings.contains("a.test"), "{warnings}");
}

#[test]
fn a_change_of_settings_judges_a_waiting_connection_again_and_an_interrupt_withdraws_it() {
    let world = Server::start();
    let mut scene = behind(&world, "", json!({}));
    let turn = scene.begin([Step::shell(get("a.test"))]);
    let question = scene.editor.wait(APPROVAL);
    scene.call("turn/interrupt", json!({"turnId": turn}));
    withdrawn(&mut scene, &question);
    scene.end();

    scene.begin([Step::shell(get("a.test"))]);
    let question = scene.editor.wait(APPROVAL);
    scene.call("thread/settings/update", json!({"approvalPolicy": "never"}));
    scene.editor.decide(&question, "acceptForSession");
    scene.complete();
    assert_has(scene.last_output(), &["Nobody can be asked"]);
    assert_eq!(world.reached(), [""; 0]);
}

#[test]
fn the_automatic_reviewer_is_shown_the_host_and_the_command() {
    let world = Server::start();
    let mut scene = behind(&world, "", json!({"approvalsReviewer": "auto_review"}));
    scene.play([Step::shell(get("a.test")), Step::say(r#"{"approve": true}"#)]);
    assert_has(scene.world.model.requests()[1].all_text(), &[r#""host":"a.test""#, "for host in"]);
    assert_eq!((world.reached().len(), scene.questions()), (1, 0));
}

#[test]
fn a_job_may_ask_after_its_turn_and_holds_no_turn_up() {
    let world = Server::start();
    let mut scene = behind(&world, "", json!({}));
    scene.play([Step::reply([background(&format!("echo up; {UNTIL_GO}; {} > got", get("a.test b.test")))])]);
    scene.world.write("go", "");
    let question = scene.editor.wait(APPROVAL);
    scene.say("meanwhile");
    scene.editor.decide(&question, "accept");
    let question = scene.editor.wait(APPROVAL);
    assert_eq!(world.reached(), ["http://a.test/"]);

    let id = scene.editor.items("commandExecution")[0]["processId"].clone();
    scene.play([Step::call("job", json!({"id": id, "then": "stop"}))]);
    withdrawn(&mut scene, &question);
}

/// Starts a job that serves on `port`, and returns a step that stops it.
fn serve_in_job(scene: &mut Scene, port: u16) -> Step {
    scene.world.write("steps.json", r#"{"steps": []}"#);
    scene.play([Step::reply([background(&format!("'{BINARY}' scripted steps.json --port {port}"))])]);
    let id = scene.editor.items("commandExecution").pop().unwrap()["processId"].clone();
    Step::call("job", json!({"id": id, "then": "stop"}))
}

fn is_served(port: u16) -> bool {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else { return false };
    let mut answer = [0; 4];
    let sent = server.write_all(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n");
    sent.and_then(|()| server.read_exact(&mut answer)).is_ok() && answer == *b"HTTP"
}

#[test]
fn a_jobs_port_opens_after_a_yes_and_closes_with_the_job() {
    if level() != Level::Namespaces {
        return;
    }
    // Holding the port until the question has come keeps other tests from taking it.
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port();
    let mut scene = Scene::new();

    let stop = serve_in_job(&mut scene, port);
    let question = scene.editor.wait(APPROVAL);
    assert_eq!(question["params"]["command"], format!("open port {port}"));
    assert_has(
        text(&question["params"]["reason"]),
        &[&format!("localhost:{port} until it ends"), "scripted"],
    );
    scene.editor.decide(&question, "accept");
    scene.wait_for_warning("cannot be opened on this machine");
    scene.play([stop]);

    let stop = serve_in_job(&mut scene, port);
    let question = scene.editor.wait(APPROVAL);
    drop(held);
    let always = &question["params"]["availableDecisions"][2];
    scene.editor.send(json!({"id": question["id"], "result": {"decision": always}}));
    eventually("the port opens", || is_served(port));
    scene.play([stop]);
    // News that comes during an answer costs another request, so only a port that stays shut is news.
    assert!(!scene.world.model.last_request().contains(&format!("localhost:{port}")));
    eventually("the port closes", || TcpListener::bind(("127.0.0.1", port)).is_ok());

    scene.thread = scene.editor.thread(json!({}));
    serve_in_job(&mut scene, port);
    eventually("the rule opens the port", || is_served(port));
    assert_eq!(scene.questions(), 2);
}
