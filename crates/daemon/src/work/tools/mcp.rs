//! Tools of MCP servers.

use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::routed::McpCall;
use threadkeep_protocol::{McpToolCallItem, McpToolCallResult, ThreadItem};

use super::Prepared;
use crate::error::{Error, Result};
use crate::work::{TurnContext, files};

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

pub async fn run(turn: &TurnContext, McpCall { server, tool, arguments, .. }: McpCall) -> Result<Outcome> {
    // The server is outside the sandbox, and may run git.
    files::check_guard(turn).await;
    let call = turn.services().mcp.call(turn.mcp_scope(), &server, &tool, arguments, turn.output_bytes());
    let Some(output) = turn.cancel.run_until_cancelled(Box::pin(call)).await else {
        return Err(Error::refused("Interrupted. The tool may have acted."));
    };
    let mut images = Vec::new();
    for image in output.images {
        images.push(turn.resources.store_tool_image(image).await);
    }
    let is_plain = |result: &McpToolCallResult| {
        result.structured_content.is_none()
            && matches!(&result.content[..], [block] if block["text"] == output.text)
    };
    Ok(Outcome {
        status: if output.is_error { CallStatus::Failed } else { CallStatus::Completed },
        mcp_result: output.result.filter(|result| !is_plain(result)),
        output: output.text.into(),
        images,
        ..Outcome::default()
    })
}
