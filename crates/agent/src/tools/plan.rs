//! `update_plan`: shows the user a plan. It touches nothing outside the log, so the machine answers it.

use serde::Deserialize;
use serde_json::json;
use threadkeep_protocol::{TurnPlanStep, TurnPlanStepStatus};

use super::arguments::{Unquoted, read};
use super::{Action, BuiltIn, function};
use crate::conversation::ToolSpec;
use crate::log::Plan;

pub const NAME: &str = "update_plan";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

fn spec() -> ToolSpec {
    let step = json!({
        "type": "object",
        "properties": {"step": {"type": "string"}, "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]}},
        "required": ["step", "status"],
    });
    function(
        NAME,
        "Show the user your whole plan, with one step in progress.",
        &["plan"],
        json!({"plan": {"type": "array", "items": step}, "explanation": {"type": "string"}}),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "steps", alias = "todos")]
    plan: Unquoted<Vec<Step>>,
    #[serde(alias = "description", alias = "reason")]
    explanation: Option<String>,
}

/// A step only shows, so a field that it does not know, such as an id, changes nothing.
#[derive(Deserialize)]
struct Step {
    #[serde(alias = "content", alias = "text", alias = "task")]
    step: String,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[serde(alias = "todo", alias = "not_started")]
    Pending,
    #[serde(alias = "in-progress", alias = "in progress", alias = "inProgress")]
    InProgress,
    #[serde(alias = "done", alias = "complete")]
    Completed,
}

impl From<Step> for TurnPlanStep {
    fn from(Step { step, status }: Step) -> Self {
        let status = match status {
            Status::Pending => TurnPlanStepStatus::Pending,
            Status::InProgress => TurnPlanStepStatus::InProgress,
            Status::Completed => TurnPlanStepStatus::Completed,
        };
        Self { step, status }
    }
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { plan: Unquoted(plan), explanation } = read(arguments)?;
    Ok(Action::Plan(Plan { explanation, steps: plan.into_iter().map(Into::into).collect() }))
}
