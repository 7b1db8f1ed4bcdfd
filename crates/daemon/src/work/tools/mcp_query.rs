//! Searching MCP servers' tools, and listing and reading their resources.

use futures_util::future::join_all;
use serde_json::{Value, json};
use threadkeep_agent::log::Outcome;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::mcp::{CALL, LIST_RESOURCES, McpQuery, READ_RESOURCE, SEARCH};
use threadkeep_mcp::{McpOutput, search};
use threadkeep_protocol::{McpToolCallItem, ThreadItem};

use super::Prepared;
use crate::error::Result;
use crate::work::{TurnContext, files, mcp};

/// What an item names as the server of a request to all of them.
const ALL_SERVERS: &str = "mcp";
const MAX_DEFINITIONS: usize = 5;
const MAX_OTHER_NAMES: usize = 60;

pub fn prepare(turn: &TurnContext, id: String, mut query: McpQuery) -> Prepared {
    let (server, tool, arguments) = match &mut query {
        McpQuery::Search { query } => (None, SEARCH, json!({"query": query})),
        McpQuery::ListResources { server } => (server.clone(), LIST_RESOURCES, json!({})),
        McpQuery::ReadResource { server, uri, trusted } => {
            // With no such server there is nothing to approve, and the model is told so.
            *trusted = !turn.config().mcp_servers.contains_key(server)
                || turn.services().mcp.is_allowed(turn.mcp_scope(), server, READ_RESOURCE, true);
            (Some(server.clone()), READ_RESOURCE, json!({"uri": uri}))
        }
    };
    let server = server.unwrap_or(ALL_SERVERS.to_owned());
    let item = McpToolCallItem { id, server, tool: tool.to_owned(), arguments, ..Default::default() };
    (PreparedCall::McpQuery(query), ThreadItem::McpToolCall(item))
}

pub async fn run(turn: &TurnContext, id: &str, query: McpQuery) -> Result<Outcome> {
    // A server that has died is started again, outside the sandbox.
    files::check_guard(turn).await;
    let answer = async {
        Ok(match query {
            McpQuery::Search { query } => {
                McpOutput { text: find_tools(turn, &query).await, ..Default::default() }
            }
            McpQuery::ListResources { server } => {
                McpOutput { text: list_resources(turn, server).await, ..Default::default() }
            }
            McpQuery::ReadResource { server, uri, .. } => {
                let ask = |question| turn.reporter.elicit(id.to_owned(), question);
                let contents = turn.services().mcp.read_resource(turn.mcp_scope(), &server, &uri, &ask).await;
                contents.map_or_else(McpOutput::failed, McpOutput::of_resource)
            }
        })
    };
    let output = turn.unless_cancelled(Box::pin(answer)).await?;
    Ok(super::mcp::outcome(turn, id, output).await)
}

async fn find_tools(turn: &TurnContext, query: &str) -> String {
    let found = turn.services().mcp.all_tools(turn.mcp_scope()).await;
    let mut ranked = search::rank(&found.tools, query);
    let mut lines = Vec::new();
    if ranked.is_empty() {
        lines.push(format!("None of the {} tools matches.", found.tools.len()));
        ranked = found.tools.iter().collect();
    } else {
        lines.push(format!("Call one with {CALL}:"));
        // The rest of the room is for names and instructions.
        let mut room = turn.output_bytes() / 2;
        let mut shown = Vec::new();
        for tool in ranked.iter().take(MAX_DEFINITIONS) {
            let definition = tool.definition();
            if definition.len() > room && !shown.is_empty() {
                break;
            }
            room = room.saturating_sub(definition.len());
            lines.push(definition);
            shown.push(tool.server.as_str());
        }
        let servers = found.servers.iter().filter(|server| shown.contains(&server.name.as_str()));
        lines.extend(servers.filter_map(|server| mcp::instructions_for_search(turn, server)));
        ranked.drain(..shown.len());
    }
    if !ranked.is_empty() {
        let names: Vec<_> = ranked.iter().take(MAX_OTHER_NAMES).map(|tool| tool.name.as_str()).collect();
        lines.push(format!("Search for one of these by name to see it: {}", names.join(" ")));
    }
    lines.extend(found.warnings.iter().cloned());
    lines.join("\n")
}

async fn list_resources(turn: &TurnContext, server: Option<String>) -> String {
    let pool = &turn.services().mcp;
    let mut lines = Vec::new();
    let mut servers = Vec::from_iter(server);
    if servers.is_empty() {
        let found = pool.all_tools(turn.mcp_scope()).await;
        servers.extend(
            found.servers.into_iter().filter(|server| server.has_resources).map(|server| server.name),
        );
        lines = found.warnings;
    }
    let lists =
        join_all(Vec::from_iter(servers.iter().map(|server| pool.resources(turn.mcp_scope(), server)))).await;
    for (server, list) in servers.iter().zip(lists) {
        match list {
            Ok((resources, templates)) => {
                lines.extend(resources.iter().chain(&templates).map(|entry| describe(server, entry)))
            }
            Err(reason) => lines.push(reason),
        }
    }
    if lines.is_empty() { "There are no resources.".to_owned() } else { lines.join("\n") }
}

/// A resource or a template, without what only a user interface wants.
fn describe(server: &str, entry: &Value) -> String {
    let mut line = json!({"server": server});
    for field in ["uri", "uriTemplate", "name", "description", "mimeType"] {
        if let Some(value) = entry.get(field) {
            line[field] = value.clone();
        }
    }
    line.to_string()
}
