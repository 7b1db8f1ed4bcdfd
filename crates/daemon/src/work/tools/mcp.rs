//! Tools of MCP servers.

use futures_util::FutureExt;
use serde_json::Value;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::mcp::{CallByName, SEARCH};
use threadkeep_agent::tools::routed::McpCall;
use threadkeep_mcp::{McpOutput, McpTool, McpTools, search};
use threadkeep_protocol::{
    McpServerElicitationRequestParams, McpToolCallItem, McpToolCallResult, ThreadItem,
};
use threadkeep_tools::shell::{Output, OutputOptions};

use super::{Prepared, output_files};
use crate::error::{Error, Result};
use crate::work::{TurnContext, files};

/// Past this, clients get the model's text in place of a result.
const MAX_RESULT_BYTES: usize = 1 << 20;
const MAX_SUGGESTIONS: usize = 3;

pub fn prepare(turn: &TurnContext, id: String, mut call: McpCall) -> Prepared {
    call.trusted = turn.services().mcp.is_allowed(turn.mcp_scope(), &call.server, &call.tool, call.read_only);
    let item = McpToolCallItem {
        id,
        server: call.server.clone(),
        tool: call.tool.clone(),
        arguments: call.arguments.clone(),
        ..Default::default()
    };
    (PreparedCall::Mcp(call), ThreadItem::McpToolCall(item))
}

pub async fn prepare_by_name(
    turn: &TurnContext,
    id: String,
    CallByName { name, arguments }: CallByName,
) -> Result<Prepared> {
    let found = tools_with(turn, &name).await?;
    let Some(McpTool { server, tool, read_only, .. }) = named(&found.tools, &name).cloned() else {
        let similar = search::rank(&found.tools, &name).into_iter().take(MAX_SUGGESTIONS);
        let mut lines = vec![format!("There is no MCP tool named {name:?}. Find one with {SEARCH}.")];
        lines.extend(similar.map(|tool| format!("Similar: {}", tool.name)).chain(found.warnings.clone()));
        return Err(Error::refused(lines.join("\n")));
    };
    Ok(prepare(turn, id, McpCall { server, tool, arguments, read_only, trusted: false }))
}

/// The tools that are known, or all of them if none of those has this name.
async fn tools_with(turn: &TurnContext, name: &str) -> Result<McpTools> {
    let pool = &turn.services().mcp;
    let known = pool.known_tools(turn.mcp_scope()).await;
    if named(&known.tools, name).is_some() {
        return Ok(known);
    }
    turn.unless_cancelled(async { Ok(pool.all_tools(turn.mcp_scope()).await) }).await
}

/// The tool that [`prepare_by_name`] would call.
pub async fn find(turn: &TurnContext, name: &str) -> Option<McpTool> {
    named(&tools_with(turn, name).await.ok()?.tools, name).cloned()
}

/// The server's own name for a tool will do, if no other server has one of that name.
fn named<'a>(tools: &'a [McpTool], name: &str) -> Option<&'a McpTool> {
    let mut by_own_name = tools.iter().filter(|tool| tool.tool == name);
    let only = by_own_name.next().filter(|_| by_own_name.next().is_none());
    tools.iter().find(|tool| tool.name == name).or(only)
}

pub async fn run(
    turn: &TurnContext,
    id: &str,
    McpCall { server, tool, arguments, .. }: McpCall,
) -> Result<Outcome> {
    // The server is outside the sandbox, and may run git.
    files::check_guard(turn).await;
    let ask = |question| ask_user(turn.clone(), id.to_owned(), question).boxed();
    let call = turn.services().mcp.call(turn.mcp_scope(), &server, &tool, arguments, &ask);
    let Some(output) = turn.cancel.run_until_cancelled(Box::pin(call)).await else {
        return Err(Error::refused("Interrupted. The tool may have acted."));
    };
    Ok(outcome(turn, id, output).await)
}

/// What the user edits while the server's question waits is not the call's work.
async fn ask_user(
    turn: TurnContext,
    id: String,
    question: McpServerElicitationRequestParams,
) -> Option<Value> {
    let waiting = turn.services().workspaces.open_question(turn.thread_id()).await;
    let answer = turn.reporter.elicit(id, question).await;
    waiting.close().await;
    answer
}

/// A long text is cut for the model and saved whole, as a command's output is.
pub(super) async fn outcome(turn: &TurnContext, id: &str, output: McpOutput) -> Outcome {
    let options = OutputOptions {
        budget: turn.output_bytes(),
        file: output_files::path(turn, id),
        secrets: turn.secrets().await,
    };
    let Output { text, is_saved, .. } = Output::of_text(&output.text, options).await;
    if is_saved {
        output_files::prune(turn).await;
    }
    let mut images = Vec::new();
    for image in output.images {
        images.push(turn.resources.store_tool_image(image).await);
    }
    let adds_to_text = |result: &McpToolCallResult| {
        let is_plain = result.structured_content.is_none()
            && matches!(&result.content[..], [block] if block["text"] == text);
        !is_plain && serde_json::to_vec(result).is_ok_and(|json| json.len() <= MAX_RESULT_BYTES)
    };
    Outcome {
        status: if output.is_error { CallStatus::Failed } else { CallStatus::Completed },
        mcp_result: output.result.filter(adds_to_text),
        output: text.into(),
        images,
        ..Outcome::default()
    }
}
