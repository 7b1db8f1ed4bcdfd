//! `update_goal`: ends the thread's goal. It touches nothing outside the log, so the machine answers it.

use serde::Deserialize;
use serde_json::json;
use threadkeep_protocol::ThreadGoalStatus;

use super::arguments::read;
use super::{Action, BuiltIn, function};
use crate::conversation::ToolSpec;

pub const NAME: &str = "update_goal";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

fn spec() -> ToolSpec {
    function(
        NAME,
        "End the <goal> that you were given, if any.",
        &["status"],
        json!({"status": {"type": "string", "enum": ["complete", "blocked"]}, "reason": {"type": "string"}}),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    status: Status,
    #[serde(alias = "explanation", alias = "summary")]
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[serde(alias = "completed", alias = "done")]
    Complete,
    Blocked,
    /// Models that were trained with Codex know it.
    Paused,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { status, reason } = read(arguments)?;
    let status = match status {
        Status::Complete => ThreadGoalStatus::Complete,
        Status::Blocked => ThreadGoalStatus::Blocked,
        Status::Paused => ThreadGoalStatus::Paused,
    };
    Ok(Action::EndGoal { status, reason })
}
