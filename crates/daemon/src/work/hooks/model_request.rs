//! The hooks before and after a request to the model.

use serde_json::json;
use threadkeep_agent::hooks::HookRequest;
use threadkeep_agent::machine::{Input, ModelFailure};
use threadkeep_protocol::HookEventName;

use super::run_and_report;
use crate::error::Result;
use crate::new_id;
use crate::work::TurnContext;

/// Runs the hooks that watch a request to the model. They can neither stop nor change it.
pub async fn around_request(
    turn: &TurnContext,
    kind: &str,
    request: impl Future<Output = Result<Vec<Input>>>,
) -> Result<Vec<Input>> {
    let request = Box::pin(request);
    let events = &turn.settings().hooks;
    if !events.contains(&HookEventName::PreModelRequest) && !events.contains(&HookEventName::PostModelRequest)
    {
        return request.await;
    }
    let mut input =
        json!({"kind": kind, "request_id": new_id(), "attempt_number": 1, "thread_id": turn.thread_id()});
    run_and_report(turn, HookRequest::new(HookEventName::PreModelRequest, input.clone())).await;
    let mut inputs = request.await?;

    let (mut error, mut usage) = (None, None);
    for reported in &inputs {
        match reported {
            Input::Replied(Ok(reply)) => usage = reply.usage,
            Input::Spent(spent) => usage = Some(*spent),
            Input::Replied(Err(ModelFailure { error: why, .. })) | Input::Compacted(Err(why)) => {
                error = Some(why.message.clone())
            }
            _ => {}
        }
    }
    input["status"] = if error.is_some() { "failed" } else { "completed" }.into();
    input["error"] = json!(error);
    input["token_usage"] = json!(usage.map(|usage| json!({
        "input_tokens": usage.input,
        "cached_input_tokens": usage.cached,
        "cache_write_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "reasoning_output_tokens": usage.reasoning,
        "total_tokens": usage.input.saturating_add(usage.output),
    })));
    let after = HookRequest::new(HookEventName::PostModelRequest, input);
    if error.is_some() {
        // The report of a failure may end the turn.
        run_and_report(turn, after).await;
    } else {
        // The machine runs these once the reply is stored, so that a slow hook cannot keep it from the log.
        inputs.insert(0, Input::OweHooks(after));
    }
    Ok(inputs)
}
