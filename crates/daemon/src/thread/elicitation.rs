//! An MCP server's question to the user, in the middle of a call.

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use threadkeep_agent::machine::Input;
use threadkeep_protocol::{AskForApproval, McpServerElicitationRequestParams};

use super::effects::Reporter;
use crate::work::mcp::Elicit;

impl Elicit for Reporter {
    fn elicit(
        &self,
        call: String,
        question: McpServerElicitationRequestParams,
    ) -> BoxFuture<'static, Option<Value>> {
        let reporter = self.clone();
        // The caller is dropped when its call ends, and feeding a thread must not stop halfway.
        let answered = tokio::spawn(async move {
            let mut thread = reporter.thread().await?;
            if matches!(thread.state().settings.approvals, AskForApproval::Granular(kinds) if !kinds.mcp_elicitations)
            {
                return Some(json!({"action": "decline"}));
            }
            let id = thread.state().next_seq;
            thread.feed(None, [Input::Elicited { call, question: Box::new(question) }]).await.ok()?;
            let (reply, answer) = tokio::sync::oneshot::channel();
            thread.questions.get_mut(&id)?.reply = Some(reply);
            drop(thread);
            answer.await.ok()
        });
        Box::pin(async move { answered.await.ok().flatten() })
    }
}
