//! `recall`.

use serde_json::json;
use threadkeep_agent::log::Outcome;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::recall::{NAME, Recall};
use threadkeep_protocol::{DynamicToolCallItem, ThreadItem};

use super::Prepared;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::TurnContext;

/// The protocol has no item for it, and clients show any tool's name and arguments in this one.
pub fn prepare(id: String, recall: Recall) -> Prepared {
    let arguments = json!({"query": recall.query, "entry": recall.entry});
    let item = DynamicToolCallItem { id, tool: NAME.to_owned(), arguments, ..Default::default() };
    (PreparedCall::Recall(recall), ThreadItem::DynamicToolCall(item))
}

pub async fn run(turn: &TurnContext, recall: Recall) -> Result<Outcome> {
    let max_bytes = turn.output_bytes();
    let answer = pools::LOGS.run(move || recall.answer(max_bytes)).await.map_err(Error::refused)?;
    Ok(Outcome { output: answer.into(), ..Outcome::default() })
}
