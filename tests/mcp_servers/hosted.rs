//! An MCP server of revision 2026-07-28 on loopback, for tests to shape.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Request, Scripted, Step};

use crate::scene::Scene;

pub struct Hosted {
    pub server: Scripted,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub tools: Vec<Value>,
    pub instructions: String,
    /// It answers nothing until this opens.
    pub gate: Option<Gate>,
    /// The one token that it takes, if it wants one.
    pub token: Option<String>,
    /// A call is refused for want of this scope.
    pub missing_scope: Option<&'static str>,
}

pub fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
}

impl Hosted {
    pub fn start(tools: &[&str]) -> Self {
        let tools = tools.iter().map(|name| tool(name, &format!("<{name}>"))).collect();
        let state = Arc::new(Mutex::new(State { tools, ..State::default() }));
        let hosted = Self { server: Scripted::start(), state: state.clone() };
        let answer = move |request: &Request| {
            let gate = state.lock().gate.clone();
            gate.inspect(Gate::wait);
            state.lock().answer(request)
        };
        hosted.server.route("/mcp", Step::with(answer));
        hosted
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// A thread that has it as `h`, and waits for it.
    pub fn scene(&self, settings: &str) -> Scene {
        Scene::configured("mcp_optional_startup_grace_ms = 60000", &(self.settings() + settings))
    }

    pub fn settings(&self) -> String {
        format!("[mcp_servers.h]\nurl = '{}/mcp'\n", self.address())
    }
}

impl State {
    fn answer(&self, request: &Request) -> Step {
        if let Some(token) = &self.token
            && request.header("authorization") != Some(&format!("Bearer {token}"))
        {
            return Step::http(401, "").header("www-authenticate", "Bearer scope=\"read\"");
        }
        if request.method != "POST" {
            return Step::http(405, "");
        }
        let Some(id) = request.body().get("id") else { return Step::http(202, "") };
        let params = &request.body()["params"];
        let mut result = match request.body()["method"].as_str().unwrap() {
            "server/discover" => json!({
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
                "instructions": self.instructions,
            }),
            "tools/list" => json!({"tools": self.tools}),
            "tools/call" if let Some(scope) = self.missing_scope => {
                let challenge = format!("Bearer error=\"insufficient_scope\", scope=\"{scope}\"");
                return Step::http(403, "").header("www-authenticate", &challenge);
            }
            "tools/call" => call(params),
            "resources/list" => json!({"resources": [{"uri": "fruit://plum", "name": "Plum"}]}),
            "resources/templates/list" => {
                json!({"resourceTemplates": [{"uriTemplate": "fruit://{name}", "name": "Any"}]})
            }
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": "It is purple."}]}),
            "prompts/list" => {
                json!({"prompts": [{"name": "taste", "arguments": [{"name": "fruit", "required": true}]}]})
            }
            "prompts/get" => {
                let text = format!("Taste the {}.", params["arguments"]["fruit"].as_str().unwrap());
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
            }
            method => panic!("a server of this revision has no {method}"),
        };
        for (field, value) in
            [("resultType", json!("complete")), ("ttlMs", json!(0)), ("cacheScope", json!("private"))]
        {
            result.as_object_mut().unwrap().entry(field).or_insert(value);
        }
        Step::http(200, json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }
}

fn call(params: &Value) -> Value {
    let text = match params["name"].as_str().unwrap() {
        "long" => (0..4000).map(|number| format!("paragraph {number} of the report\n")).collect(),
        "ask" if params["requestState"] == "asked" => {
            format!("you said {}", params["inputResponses"]["q"]["action"])
                + &params["inputResponses"]["q"]["content"].to_string()
        }
        "ask" => {
            let fields =
                json!({"count": {"type": "integer"}, "fruit": {"type": "string", "default": "plum"}});
            let question =
                json!({"message": "How many?", "requestedSchema": {"type": "object", "properties": fields}});
            let requests = json!({"q": {"method": "elicitation/create", "params": question}});
            return json!({"resultType": "input_required", "inputRequests": requests, "requestState": "asked"});
        }
        name => format!("ran {name} with {}", params["arguments"]),
    };
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn call_by_name(tool: &str) -> Step {
    Step::call("call_mcp_tool", json!({"name": format!("mcp__h__{tool}"), "arguments": {"text": "x"}}))
}

/// Waits until the thread's server is said to have this status.
pub fn wait_for_status(scene: &mut Scene, status: &str) -> Value {
    let is_meant = |message: &Value| {
        message["method"] == "mcpServer/startupStatus/updated" && message["params"]["status"] == status
    };
    scene.editor.wait_for(is_meant)["params"].take()
}
