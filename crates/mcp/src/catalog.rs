//! What a server offers, as it is remembered between runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadkeep_protocol::{McpPrompt, McpPromptArgument, Tool};

/// A server's tools and prompts, sorted by name, and what it says of itself.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalog {
    pub tools: Vec<Tool>,
    pub prompts: Vec<McpPrompt>,
    pub instructions: String,
    pub has_resources: bool,
}

impl Catalog {
    /// An entry with no name is left out.
    pub fn of(server: &str, tools: &[Value], prompts: &[Value]) -> Self {
        let mut tools: Vec<_> = tools.iter().filter_map(read_tool).collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.dedup_by(|a, b| a.name == b.name);
        let mut prompts: Vec<_> = prompts.iter().filter_map(|listed| read_prompt(server, listed)).collect();
        prompts.sort_by(|a, b| a.name.cmp(&b.name));
        Self { tools, prompts, ..Self::default() }
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn read_tool(listed: &Value) -> Option<Tool> {
    Some(Tool {
        name: text(&listed["name"])?,
        description: text(&listed["description"]).or(text(&listed["title"])),
        input_schema: listed["inputSchema"].as_object().cloned().unwrap_or_default().into(),
        annotations: listed.get("annotations").cloned(),
    })
}

fn read_prompt(server: &str, listed: &Value) -> Option<McpPrompt> {
    let read_argument = |argument: &Value| {
        Some(McpPromptArgument {
            name: text(&argument["name"])?,
            description: text(&argument["description"]),
            required: argument["required"] == true,
        })
    };
    Some(McpPrompt {
        server: server.to_owned(),
        name: text(&listed["name"])?,
        title: text(&listed["title"]),
        description: text(&listed["description"]),
        arguments: listed["arguments"].as_array().into_iter().flatten().filter_map(read_argument).collect(),
    })
}
