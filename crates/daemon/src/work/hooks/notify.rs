//! The `notify` setting, which is older than hooks.

use std::time::Duration;

use serde_json::json;
use threadkeep_agent::tokens;
use threadkeep_tools::hook;

use super::{BACKGROUND, environment};
use crate::work::TurnContext;

const TIMEOUT: Duration = Duration::from_secs(600);
/// Linux takes no argument over 128 KiB.
const MAX_TEXT_TOKENS: u64 = 4000;

/// Runs the program of `notify` for a turn that has completed. Only a failure is told.
pub async fn notify(turn: TurnContext, messages: Vec<String>, answer: String, client: Option<String>) {
    let Ok(_room) = BACKGROUND.try_acquire() else { return };
    let clip = |text: &String| tokens::clip(text, MAX_TEXT_TOKENS / messages.len().max(1) as u64);
    let event = json!({
        "type": "agent-turn-complete",
        "thread-id": turn.thread_id(),
        "turn-id": turn.turn_id,
        "cwd": turn.settings().cwd,
        "client": client,
        "input-messages": messages.iter().map(clip).collect::<Vec<_>>(),
        "last-assistant-message": tokens::clip(&answer, MAX_TEXT_TOKENS),
    });
    let mut argv = turn.config().notify.clone();
    argv.push(event.to_string());
    let why = match hook::run(&argv, &turn.settings().cwd, &environment(&turn).await, &[], TIMEOUT).await {
        Ok(exit) if exit.code == 0 => return,
        Ok(exit) => format!("it exited with {}", exit.code),
        Err(why) => why,
    };
    turn.subscribers().warn(&format!("The program of `notify`, {}, failed: {why}", argv[0]));
}
