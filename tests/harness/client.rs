//! A client that speaks raw JSON, so that tests see the wire and not our own types.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use serde_json::{Value, json};

/// Only a failing test ever waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// It reads only while it waits, so one that is left alone is a stalled client.
pub struct Client {
    /// Every message so far, in order.
    pub seen: Vec<Value>,
    pub process: Option<Child>,
    socket: Option<UnixStream>,
    unclaimed: Vec<usize>,
    incoming: Receiver<String>,
    outgoing: Box<dyn Write + Send>,
    last_id: u64,
}

impl Client {
    pub fn spawn(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Self::new(process.stdout.take().unwrap(), process.stdin.take().unwrap());
        client.process = Some(process);
        client
    }

    pub fn over(socket: UnixStream) -> Self {
        let mut client = Self::new(socket.try_clone().unwrap(), socket.try_clone().unwrap());
        client.socket = Some(socket);
        client
    }

    fn new(reader: impl Read + Send + 'static, writer: impl Write + Send + 'static) -> Self {
        let (lines, incoming) = sync_channel(0);
        std::thread::spawn(move || {
            let (mut reader, mut line) = (BufReader::new(reader), String::new());
            // A kill can cut the last line short.
            while reader.read_line(&mut line).is_ok()
                && line.ends_with('\n')
                && lines.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Self {
            seen: Vec::new(),
            process: None,
            socket: None,
            unclaimed: Vec::new(),
            incoming,
            outgoing: Box::new(writer),
            last_id: 0,
        }
    }

    pub fn initialized(mut self) -> Self {
        self.call("initialize", json!({"clientInfo": {"name": "test", "version": "1"}}));
        self
    }

    /// A connection that has closed shows in the next wait.
    pub fn send_line(&mut self, line: &[u8]) {
        let _ = self.outgoing.write_all(&[line, b"\n"].concat());
    }

    pub fn send(&mut self, message: Value) {
        self.send_line(message.to_string().as_bytes());
    }

    /// The oldest matching message that no earlier wait took, or `None` if the connection closes first.
    pub fn try_wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Option<Value> {
        if let Some(place) = self.unclaimed.iter().position(|index| matches(&self.seen[*index])) {
            return Some(self.seen[self.unclaimed.remove(place)].clone());
        }
        loop {
            let message: Value = match self.incoming.recv_timeout(PATIENCE) {
                Ok(line) => serde_json::from_str(&line).unwrap(),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("nothing came after {:#?}", self.seen.last()),
            };
            self.seen.push(message.clone());
            if matches(&message) {
                return Some(message);
            }
            self.unclaimed.push(self.seen.len() - 1);
        }
    }

    pub fn wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        self.try_wait_for(matches)
            .unwrap_or_else(|| panic!("the connection closed after {:#?}", self.seen.last()))
    }

    /// The next notification or request of this method.
    pub fn wait(&mut self, method: &str) -> Value {
        self.wait_for(|message| message["method"] == method)
    }

    /// The whole response.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.send(json!({"id": id, "method": method, "params": params}));
        self.wait_for(|message| message["id"] == id && message["method"].is_null())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.request(method, params);
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    /// Starts a thread in the client's directory, and returns its id.
    pub fn thread(&mut self, params: Value) -> String {
        self.call("thread/start", params)["thread"]["id"].as_str().unwrap().to_owned()
    }

    /// Starts a turn, and returns its id.
    pub fn begin(&mut self, thread: &str, text: &str) -> String {
        let params = json!({"threadId": thread, "input": [{"type": "text", "text": text}]});
        self.call("turn/start", params)["turn"]["id"].as_str().unwrap().to_owned()
    }

    /// The turn as it ended.
    pub fn finish(&mut self, turn: &str) -> Value {
        self.wait_for(|message| {
            message["method"] == "turn/completed" && message["params"]["turn"]["id"] == turn
        })["params"]["turn"]
            .take()
    }

    /// Runs a turn that must complete, and returns its id.
    pub fn turn(&mut self, thread: &str, text: &str) -> String {
        let id = self.begin(thread, text);
        let turn = self.finish(&id);
        assert_eq!(turn["status"], "completed", "{turn}");
        id
    }

    /// The parameters of every message of this method so far.
    pub fn params(&self, method: &str) -> Vec<&Value> {
        self.seen
            .iter()
            .filter(|message| message["method"] == method)
            .map(|message| &message["params"])
            .collect()
    }

    /// The completed items of one type so far.
    pub fn items(&self, kind: &str) -> Vec<&Value> {
        self.params("item/completed")
            .into_iter()
            .map(|params| &params["item"])
            .filter(|item| item["type"] == kind)
            .collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(socket) = &self.socket {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
