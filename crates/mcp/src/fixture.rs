//! An MCP server inside the test. A stdio client reaches it through a real process, which relays its
//! pipes to a socket, so the socket closes when that process and its child are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const EVENT_STREAM: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";

pub struct Fixture {
    port: u16,
    /// What has happened, such as `start /folder`, `call echo` and `end`.
    events: watch::Sender<Vec<String>>,
    /// While this is true, `initialize` is not answered.
    pub held: watch::Sender<bool>,
    /// The one HTTP session that is valid.
    pub session: AtomicUsize,
    grown: AtomicBool,
}

impl Fixture {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let fixture = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            events: Default::default(),
            held: Default::default(),
            session: Default::default(),
            grown: Default::default(),
        });
        let serving = fixture.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(BufReader::new(stream)));
            }
        });
        fixture
    }

    /// Settings for a server named `f`.
    pub fn stdio(&self) -> String {
        let relay = format!(
            "echo a banner; exec 3<>/dev/tcp/127.0.0.1/{}; echo \"start ${{PWD##*/}}$GIVEN$API_KEY\" >&3; \
             cat <&0 >&3 2>&- & exec cat <&3",
            self.port
        );
        format!("[mcp_servers.f]\ncommand = 'bash'\nargs = ['-c', '{relay}']\n")
    }

    pub fn http(&self) -> String {
        format!("[mcp_servers.f]\nurl = 'http://127.0.0.1:{}/mcp'\n", self.port)
    }

    pub fn seen(&self, prefix: &str) -> Vec<String> {
        self.events.borrow().iter().filter(|event| event.starts_with(prefix)).cloned().collect()
    }

    pub async fn until(&self, event: &str, times: usize) {
        let happened = |events: &Vec<String>| events.iter().filter(|seen| *seen == event).count() >= times;
        self.events.subscribe().wait_for(happened).await.unwrap();
    }

    fn note(&self, event: impl Into<String>) {
        self.events.send_modify(|events| events.push(event.into()));
    }

    async fn serve(self: Arc<Self>, mut stream: BufReader<TcpStream>) {
        let first = line(&mut stream).await.unwrap_or_default();
        if !first.starts_with("start") {
            return self.serve_http(&first, stream).await;
        }
        self.note(first);
        while let Some(line) = line(&mut stream).await {
            let request: Value = serde_json::from_str(&line).unwrap();
            if request["params"]["name"] == "flood" {
                flood(&mut stream, "", "\n").await;
                break;
            }
            let Some(replies) = self.answer(&request).await else { break };
            for reply in replies {
                let _ = stream.write_all(format!("{}\n", written(&reply)).as_bytes()).await;
            }
        }
        self.note("end");
    }

    async fn serve_http(&self, first: &str, mut stream: BufReader<TcpStream>) {
        let (mut length, mut session) = (0, None);
        while let Some((name, value)) =
            line(&mut stream).await.as_deref().and_then(|line| line.split_once(": "))
        {
            match name {
                "content-length" => length = value.parse().unwrap(),
                "mcp-session-id" => session = value.parse().ok(),
                _ => self.note(format!("{name}: {value}")),
            }
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.unwrap();
        let valid = self.session.load(SeqCst);
        let (status, reply) = match serde_json::from_slice::<Value>(&body) {
            Ok(request) if request["params"]["name"] == "flood" => {
                let _ = stream.write_all(EVENT_STREAM).await;
                flood(&mut stream, "data: ", "\n\n").await;
                return self.note("end");
            }
            Ok(request) if request["params"]["name"] == "stream" => {
                return self.serve_events(&request, stream).await;
            }
            // The answers to a flood are never taken.
            Ok(answer) if answer["result"].is_object() && answer["result"]["action"].is_null() => {
                std::future::pending().await
            }
            Ok(_) if session.is_some_and(|session: usize| session != valid) => (404, String::new()),
            Ok(request) if first.starts_with("POST") => {
                match self.answer(&request).await.map(|mut all| all.pop()) {
                    Some(Some(reply)) => (200, reply.to_string()),
                    Some(None) => (202, String::new()),
                    None => return,
                }
            }
            _ => (405, String::new()),
        };
        let response = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: application/json\r\nmcp-session-id: {valid}\r\n\
             content-length: {}\r\n\r\n{reply}",
            reply.len()
        );
        let _ = stream.write_all(response.as_bytes()).await;
    }

    /// A call with a question waits for a second such call before it asks.
    async fn serve_events(&self, request: &Value, mut stream: BufReader<TcpStream>) {
        stream.write_all(EVENT_STREAM).await.unwrap();
        if let Some(question) = request["params"]["arguments"].get("question") {
            self.note("has a question");
            self.until("has a question", 2).await;
            let params =
                json!({"message": question, "requestedSchema": {"type": "object", "properties": {}}});
            let asking =
                json!({"jsonrpc": "2.0", "id": question, "method": "elicitation/create", "params": params});
            stream.write_all(format!("data: {asking}\n\n").as_bytes()).await.unwrap();
            self.until(&format!("answered {question}"), 1).await;
        }
        for reply in self.answer(request).await.unwrap() {
            stream.write_all(format!("data: {}\n\n", written(&reply)).as_bytes()).await.unwrap();
        }
    }

    /// `None` hangs up.
    async fn answer(&self, request: &Value) -> Option<Vec<Value>> {
        let mut replies = Vec::new();
        let params = &request["params"];
        let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
        let Some(method) = request["method"].as_str() else {
            self.note(format!("answered {}", request["id"]));
            return Some(replies);
        };
        let result = match method {
            "initialize" => {
                self.held.subscribe().wait_for(|held| !held).await.unwrap();
                let about = json!({"name": "fixture", "version": "1"});
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about})
            }
            "tools/list" if params["cursor"] != "2" => {
                json!({"tools": [tool("write")], "nextCursor": "2"})
            }
            "tools/list" if self.grown.load(SeqCst) => json!({"tools": [tool("echo"), tool("late")]}),
            "tools/list" => {
                let echo = json!({"name": "echo", "inputSchema": {}, "annotations": {"readOnlyHint": true}});
                // As from a server whose language has no absent string.
                json!({"tools": [echo], "nextCursor": ""})
            }
            "tools/call" => {
                let name = params["name"].as_str()?;
                self.note(format!("call {name}"));
                match name {
                    "quit" => return None,
                    "hang" => return Some(replies),
                    "ask" => replies.extend((0..1000).map(ping)),
                    "grow" => {
                        self.grown.store(true, SeqCst);
                        replies.push(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}));
                    }
                    _ => {}
                }
                json!({"content": [{"type": "text", "text": params["arguments"].to_string()}], "isError": name == "fail"})
            }
            "ping" => json!({}),
            _ if request["id"].is_number() => {
                let error = json!({"code": -32601, "message": "Method not found"});
                return Some(vec![json!({"jsonrpc": "2.0", "id": request["id"], "error": error})]);
            }
            notification => {
                self.note(notification);
                return Some(replies);
            }
        };
        replies.push(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
        Some(replies)
    }
}

/// A `Value` cannot hold the halves of a surrogate pair, so marks stand for them.
fn written(message: &Value) -> String {
    message.to_string().replace("<high>", r"\ud83e").replace("<low>", r"\udd80")
}

fn ping(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": "ping"})
}

/// Sends requests and reads nothing, until the client hangs up.
async fn flood(stream: &mut BufReader<TcpStream>, before: &str, after: &str) {
    for number in 0.. {
        // Long ids make long answers, which soon fill the buffers on the way.
        let id = format!("{number:04000}");
        if stream.write_all(format!("{before}{}{after}", ping(id)).as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn line(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut line = String::new();
    (stream.read_line(&mut line).await.ok()? > 0).then(|| line.trim_end().to_owned())
}
