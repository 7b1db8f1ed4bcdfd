//! One editor with one thread, for the tests of what the agent does.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use crate::harness::{Client, World};

pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x02\0\0\0\x03\x08\x02\0\0\0";

pub struct Scene {
    pub editor: Client,
    pub thread: String,
    pub world: World,
    env: Vec<(String, String)>,
}

impl Scene {
    pub fn new() -> Self {
        Self::start(World::new(), json!({}))
    }

    /// As [`World::configure`] takes them.
    pub fn configured(top: &str, rest: &str) -> Self {
        let world = World::new();
        world.configure(top, rest);
        Self::start(world, json!({}))
    }

    pub fn start(world: World, params: Value) -> Self {
        Self::with_env(world, params, &[])
    }

    pub fn with_env(world: World, params: Value, env: &[(&str, &str)]) -> Self {
        let env: Vec<_> = env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut editor = editor(&world, &env);
        Self { thread: editor.thread(params), editor, world, env }
    }

    /// Kills the daemon, and resumes the thread in a new one.
    pub fn crash(&mut self) -> Value {
        self.world.crash();
        self.resume(&[])
    }

    /// Resumes the thread from a new editor, with these variables too.
    pub fn resume(&mut self, env: &[(&str, &str)]) -> Value {
        self.env.extend(env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self.editor = editor(&self.world, &self.env);
        self.call("thread/resume", json!({}))["thread"].take()
    }

    /// The whole response to a request about the thread.
    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        params["threadId"] = json!(self.thread);
        self.editor.request(method, params)
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.request(method, params);
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    pub fn begin(&mut self, steps: impl IntoIterator<Item = Step>) -> String {
        self.world.model.script(steps);
        self.editor.begin(&self.thread, "go")
    }

    /// The next turn to end.
    pub fn end(&mut self) -> Value {
        self.editor.wait("turn/completed")["params"]["turn"].take()
    }

    pub fn complete(&mut self) {
        let turn = self.end();
        assert_eq!(turn["status"], "completed", "{turn}");
    }

    /// The next turn to end must fail. Returns its error.
    pub fn failure(&mut self) -> Value {
        let mut turn = self.end();
        assert_eq!(turn["status"], "failed", "{turn}");
        turn["error"].take()
    }

    pub fn play(&mut self, steps: impl IntoIterator<Item = Step>) -> String {
        let turn = self.begin(steps);
        self.complete();
        turn
    }

    pub fn say(&mut self, text: &str) -> String {
        self.editor.turn(&self.thread, text)
    }

    /// Runs a turn with these parameters, and with a message if they have none.
    pub fn turn_with(&mut self, mut params: Value) {
        if params["input"].is_null() {
            params["input"] = json!([{"type": "text", "text": "go"}]);
        }
        self.call("turn/start", params);
        self.complete();
    }

    /// What the model is told of one call.
    pub fn result_of(&mut self, step: Step) -> String {
        self.play([step]);
        self.last_output()
    }

    pub fn shell(&mut self, command: &str) -> String {
        self.result_of(Step::shell(command))
    }

    pub fn last_output(&self) -> String {
        self.world.model.last_request().last_output()
    }

    /// Answers the next request of the daemon, and returns its parameters.
    pub fn answer(&mut self, result: Value) -> Value {
        let mut request =
            self.editor.wait_for(|message| is_request(message) || message["method"] == "turn/completed");
        assert!(is_request(&request), "the turn ended without asking: {request}");
        self.editor.send(json!({"id": request["id"], "result": result}));
        request["params"].take()
    }

    /// Runs a turn of one call that must ask, and returns the question.
    pub fn decide(&mut self, step: Step, decision: impl Into<Value>) -> Value {
        self.begin([step]);
        let question = self.answer(json!({"decision": decision.into()}));
        self.complete();
        question
    }

    pub fn questions(&self) -> usize {
        self.editor.seen.iter().filter(|message| is_request(message)).count()
    }

    pub fn warnings(&self) -> String {
        let warnings = self.editor.params("warning");
        warnings.iter().map(|params| text(&params["message"])).collect::<Vec<_>>().join("\n")
    }

    pub fn wait_for_warning(&mut self, words: &str) {
        self.editor.wait_for(|message| {
            message["method"] == "warning" && text(&message["params"]["message"]).contains(words)
        });
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.world.work.join(path).symlink_metadata().is_ok()
    }

    pub fn compact(&mut self) -> Value {
        self.call("thread/compact/start", json!({}));
        self.end()
    }

    /// The causes that the usage report gives.
    pub fn prefix_breaks(&mut self) -> Vec<String> {
        let usage = self.call("usage/read", json!({"groupBy": "thread"}));
        list(&usage["prefixBreaks"]).iter().map(|found| text(&found["cause"]).to_owned()).collect()
    }
}

fn editor(world: &World, env: &[(String, String)]) -> Client {
    let mut command = world.command(&["app-server"]);
    command.envs(env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    Client::spawn(command).initialized()
}

fn is_request(message: &Value) -> bool {
    !message["id"].is_null() && message["method"].is_string()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, words: &[&str]) {
    let text = text.as_ref();
    for words in words {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
}

pub fn escalated(command: &str) -> Step {
    let arguments =
        json!({"command": command, "sandbox_permissions": "require_escalated", "justification": "it must"});
    Step::call("shell", arguments)
}

pub fn background(command: &str) -> Part {
    Part::call("shell", json!({"command": command, "background": true}))
}

/// Whether a command of the binary succeeded, and all that it printed.
pub fn cli(world: &World, arguments: &[&str]) -> (bool, String) {
    let output = world.command(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn printed(world: &World, arguments: &[&str]) -> String {
    let (succeeded, output) = cli(world, arguments);
    assert!(succeeded, "{arguments:?}: {output}");
    output
}

pub fn make_pipe(path: &Path) {
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}

/// A named pipe that processes hold open for writing, which shows when the last of them has gone.
pub struct Lifeline(Receiver<()>);

impl Lifeline {
    pub fn at(path: &Path) -> Self {
        make_pipe(path);
        let (path, (events, receiver)) = (path.to_owned(), channel());
        std::thread::spawn(move || {
            let mut pipe = File::open(path).unwrap();
            let _ = events.send(());
            std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
            let _ = events.send(());
        });
        Self(receiver)
    }

    pub fn wait_until_held(&self) {
        self.0.recv_timeout(Duration::from_secs(60)).expect("nothing opened the pipe");
    }

    pub fn wait_until_released(&self) {
        self.0.recv_timeout(Duration::from_secs(60)).expect("a process still holds the pipe");
    }
}
