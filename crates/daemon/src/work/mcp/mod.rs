//! What the model is offered of MCP servers.
//!
//! A new prefix lists their tools if those fit a budget. Every other tool, such as one whose server came up late, is
//! described in the context and called by name, so the prefix holds.

mod notes;
mod refusal;

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;
use serde_json::Value;
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::machine::Input;
use threadkeep_agent::tools::{Route, mcp};
use threadkeep_mcp::{McpTool, McpTools};
use threadkeep_protocol::McpServerElicitationRequestParams;

pub(super) use self::notes::{instructions_for_search, notes};
pub(super) use self::refusal::{has_refused_tool, remedy};
use super::{DEFAULT_WINDOW, TurnContext};
use crate::error::{Error, Result};

const DEFAULT_BUDGET_BYTES: u64 = 32_000;
/// OpenAI, Groq and others take no more in one request.
const MAX_TOOLS: usize = 128;

/// What a loaded thread knows of its servers besides its log.
#[derive(Default)]
pub(super) struct McpState {
    /// The pool's version when context was last prepared.
    version: u64,
    /// The tools that the endpoint would not take in a request.
    refused: BTreeSet<String>,
    /// The servers whose instructions the context has only in part.
    abridged: BTreeSet<String>,
    /// Those of them whose instructions have come with a search since the prefix was made.
    searched: BTreeSet<String>,
}

/// The way from a running call to the user.
pub trait Elicit: Send + Sync {
    /// A client's answer, or `None` if the question closed without one.
    fn elicit(
        &self,
        call: String,
        question: McpServerElicitationRequestParams,
    ) -> BoxFuture<'static, Option<Value>>;
}

/// What the servers offer. Only a new prefix is worth waiting for them.
pub(super) async fn find(
    turn: &TurnContext,
    has_prefix: bool,
    warnings: &mut Vec<String>,
) -> Result<McpTools> {
    let pool = &turn.services().mcp;
    // Taken first, so that no change during the wait is missed.
    turn.resources.mcp.lock().version = pool.version(turn.thread_id());
    let mut found = if has_prefix {
        pool.known_tools(turn.mcp_scope()).await
    } else {
        pool.tools(turn.mcp_scope()).await.map_err(Error::refused)?
    };
    warnings.append(&mut found.warnings);
    Ok(found)
}

/// A server that has become ready, or has other tools now, joins in the middle of a turn.
pub fn news(turn: &TurnContext) -> Option<Input> {
    let version = turn.services().mcp.version(turn.thread_id());
    (version != turn.resources.mcp.lock().version).then_some(Input::ContextOutdated)
}

/// The servers' part of a new prefix, beside `other_tools` of other kinds.
pub(super) fn offer(turn: &TurnContext, found: &McpTools, other_tools: usize) -> Vec<(Route, ToolSpec)> {
    turn.resources.mcp.lock().searched.clear();
    if found.servers.is_empty() {
        return Vec::new();
    }
    let has_resources = found.servers.iter().any(|server| server.has_resources || server.is_unknown);
    let access = mcp::specs(has_resources).into_iter();
    let mut offered: Vec<_> =
        access.map(|(name, spec)| (Route::McpAccess { name: name.to_owned() }, spec)).collect();
    if !fit(turn, &found.tools) || other_tools + offered.len() + found.tools.len() > MAX_TOOLS {
        return offered;
    }
    let refused = turn.resources.mcp.lock().refused.clone();
    for tool in found.tools.iter().filter(|tool| !refused.contains(&tool.name)) {
        let McpTool { name, server, tool, description, parameters, read_only } = tool.clone();
        let route = Route::Mcp { name: name.clone(), server, tool, read_only };
        offered.push((route, ToolSpec::Function { name, description, parameters: parameters.into() }));
    }
    offered
}

/// Whether the definitions are within the budget, which by default is at most a tenth of the window.
fn fit(turn: &TurnContext, tools: &[McpTool]) -> bool {
    let default = DEFAULT_BUDGET_BYTES.min(turn.window().unwrap_or(DEFAULT_WINDOW) * 4 / 10) as usize;
    let budget = turn.config().mcp_tool_budget_bytes.unwrap_or(default);
    tools.len() < MAX_TOOLS && tools.iter().map(|tool| tool.definition().len()).sum::<usize>() <= budget
}
