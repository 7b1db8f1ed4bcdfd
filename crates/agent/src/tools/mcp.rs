//! The tools that reach what MCP servers have besides the thread's list: other tools, and resources.
//!
//! They are in the prefix from the start, so a tool can join the thread without breaking it.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::arguments::{Text, Unquoted, read, read_object};
use super::{Action, function};
use crate::approval::Subject;
use crate::conversation::ToolSpec;

/// What the name of every server's tool starts with.
pub const PREFIX: &str = "mcp__";
pub const SEARCH: &str = "search_mcp_tools";
pub const CALL: &str = "call_mcp_tool";
pub const LIST_RESOURCES: &str = "list_mcp_resources";
pub const READ_RESOURCE: &str = "read_mcp_resource";

/// A call of a server's tool that the daemon has yet to look up.
#[derive(Clone, Debug, PartialEq)]
pub struct CallByName {
    pub name: String,
    pub arguments: Value,
}

/// A request to MCP servers that calls none of their tools.
#[derive(Clone, Debug, PartialEq)]
pub enum McpQuery {
    Search {
        query: String,
    },
    ListResources {
        server: Option<String>,
    },
    /// The daemon finds out whether it is `trusted`, as it does for a tool that only reads.
    ReadResource {
        server: String,
        uri: String,
        trusted: bool,
    },
}

/// Each tool with its name.
pub fn specs(with_resources: bool) -> Vec<(&'static str, ToolSpec)> {
    let tool = |name, description, required: &[&str], properties| {
        (name, function(name, description, required, properties))
    };
    let text = json!({"type": "string"});
    let mut tools = vec![
        tool(
            SEARCH,
            "Find MCP tools by keywords or name, and get their parameters.",
            &["query"],
            json!({"query": text}),
        ),
        tool(
            CALL,
            "Call an MCP tool that is not in your list.",
            &["name", "arguments"],
            json!({"name": text, "arguments": {"type": "object", "additionalProperties": true}}),
        ),
    ];
    if with_resources {
        tools.push(tool(LIST_RESOURCES, "List MCP servers' resources.", &[], json!({"server": text})));
        tools.push(tool(
            READ_RESOURCE,
            "Read one.",
            &["server", "uri"],
            json!({"server": text, "uri": text}),
        ));
    }
    tools
}

#[derive(Deserialize)]
struct SearchArguments {
    query: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallArguments {
    #[serde(alias = "tool", alias = "tool_name")]
    name: String,
    #[serde(default, alias = "args", alias = "parameters", alias = "input")]
    arguments: Unquoted<Map<String, Value>>,
}

#[derive(Deserialize)]
struct ListArguments {
    server: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    server: String,
    uri: String,
}

pub(super) fn parse(name: &str, arguments: &str) -> Result<Action, String> {
    let query = match name {
        SEARCH => McpQuery::Search { query: read::<SearchArguments>(arguments)?.query.0 },
        LIST_RESOURCES => {
            let ListArguments { server } = read(arguments)?;
            McpQuery::ListResources { server: server.filter(|server| !server.is_empty()) }
        }
        READ_RESOURCE => {
            let ReadArguments { server, uri } = read(arguments)?;
            McpQuery::ReadResource { server, uri, trusted: false }
        }
        _ => {
            let CallArguments { name, arguments } = read(arguments)?;
            return Ok(Action::McpByName(CallByName { name, arguments: arguments.0.into() }));
        }
    };
    Ok(Action::McpQuery(query))
}

pub(super) fn parse_direct_call(name: &str, arguments: &str) -> Result<Action, String> {
    Ok(Action::McpByName(CallByName { name: name.to_owned(), arguments: read_object(arguments)?.into() }))
}

impl McpQuery {
    /// An address can carry data to a server as a tool's arguments can, so reading one is judged like a call.
    pub(super) fn subject(&self) -> Subject {
        match self {
            Self::Search { .. } | Self::ListResources { .. } => Subject::Harmless,
            Self::ReadResource { server, trusted, .. } => {
                Subject::Mcp { server: server.clone(), tool: READ_RESOURCE.to_owned(), trusted: *trusted }
            }
        }
    }
}
