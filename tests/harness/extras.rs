//! Steps and waits that many topics share.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use super::client::PATIENCE;
use super::{Client, World};

/// Shell text that blocks until the test writes the file `go`.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.02; done";

/// Polls, for what sends no event.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A command that asks to leave the sandbox.
pub fn escalated(command: &str) -> Step {
    let arguments =
        json!({"command": command, "sandbox_permissions": "require_escalated", "justification": "it must"});
    Step::call("shell", arguments)
}

pub fn message(thread: &str, text: &str) -> Value {
    json!({"threadId": thread, "input": [{"type": "text", "text": text}]})
}

/// The words of the user's and the model's messages among `items`.
pub fn words<'a>(items: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    items
        .into_iter()
        .filter_map(|item| item["text"].as_str().or(item["content"][0]["text"].as_str()))
        .collect()
}

pub fn items_of(thread: &Value) -> Vec<&Value> {
    thread["turns"].as_array().unwrap().iter().flat_map(|turn| turn["items"].as_array().unwrap()).collect()
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn start(mut command: Command) -> Child {
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn finish(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn of(command: Command) -> Self {
        Self::finish(Self::start(command))
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, reason: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(reason), "{self:#?}");
    }
}

impl World {
    /// An editor with a new thread.
    pub fn session(&self) -> (Client, String) {
        let mut editor = self.editor();
        let thread = editor.thread(json!({}));
        (editor, thread)
    }

    /// Another editor, subscribed to the thread.
    pub fn joined(&self, thread: &str) -> Client {
        let mut editor = self.editor();
        editor.rejoin(thread);
        editor
    }
}

impl Client {
    /// Subscribes, and returns the thread.
    pub fn rejoin(&mut self, thread: &str) -> Value {
        self.call("thread/resume", json!({"threadId": thread}))["thread"].take()
    }

    pub fn stored(&mut self, thread: &str) -> Value {
        self.call("thread/read", json!({"threadId": thread, "includeTurns": true}))["thread"].take()
    }

    /// Runs a turn, however it ends.
    pub fn attempt(&mut self, thread: &str, text: &str) -> Value {
        let turn = self.begin(thread, text);
        self.finish(&turn)
    }

    /// The next turn to end, whoever started it.
    pub fn next_end(&mut self) -> Value {
        self.wait("turn/completed")["params"]["turn"].take()
    }

    /// Why the thread waits, or null.
    pub fn waiting(&mut self, thread: &str) -> Value {
        self.call("thread/read", json!({"threadId": thread}))["thread"]["waiting"].take()
    }

    /// Returns once everything that was queued for this client has been read.
    pub fn catch_up(&mut self) {
        self.call("thread/loaded/list", json!({}));
    }

    #[track_caller]
    pub fn assert_refused(&mut self, method: &str, params: Value, reason: &str) {
        let response = self.request(method, params);
        assert!(
            response["error"]["message"].as_str().is_some_and(|text| text.contains(reason)),
            "{response}"
        );
    }

    pub fn decide(&mut self, request: &Value, decision: &str) {
        self.send(json!({"id": request["id"], "result": {"decision": decision}}));
    }

    /// The deltas of this method so far, joined.
    pub fn streamed(&self, method: &str) -> String {
        self.params(method).iter().map(|params| params["delta"].as_str().unwrap()).collect()
    }

    /// What every subscriber must see alike. Deltas merge differently for each.
    pub fn events(&self) -> Vec<&Value> {
        let shared = ["turn/started", "item/started", "item/completed", "turn/completed"];
        self.seen.iter().filter(|message| shared.iter().any(|method| message["method"] == *method)).collect()
    }

    pub fn read_to_end(&mut self) {
        self.try_wait_for(|_| false);
    }
}
