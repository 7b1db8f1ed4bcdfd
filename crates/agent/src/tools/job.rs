//! `job`: writes to a background job, waits for it or stops it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{milliseconds, read};
use super::{Action, BuiltIn, function};
use crate::approval::Command;
use crate::conversation::ToolSpec;

pub const NAME: &str = "job";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

/// What the model wants of one job.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRequest {
    pub id: String,
    pub input: Option<String>,
    pub then: JobStep,
    pub timeout_ms: Option<u64>,
}

/// What follows the writing of any input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStep {
    #[default]
    AwaitOutput,
    AwaitExit,
    Stop,
}

/// A request with the command that it amounts to: typing into a job runs a command wherever the job runs.
#[derive(Clone, Debug, PartialEq)]
pub struct PreparedJob {
    pub request: JobRequest,
    pub command: Command,
}

fn spec() -> ToolSpec {
    function(
        NAME,
        "Write to a background job, wait for it or stop it. Returns its new output.",
        &["id"],
        json!({
            "id": {"type": "string"},
            "input": {"type": "string"},
            "then": {"type": "string", "enum": ["await_output", "await_exit", "stop"]},
            "timeout_ms": {"type": "integer"},
        }),
    )
}

#[derive(Deserialize)]
struct Arguments {
    id: Value,
    input: Option<String>,
    then: Option<JobStep>,
    timeout_ms: Option<f64>,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let arguments: Arguments = read(arguments)?;
    let id = match arguments.id {
        Value::String(id) => id,
        number => number.to_string(),
    };
    Ok(Action::Job(JobRequest {
        id,
        input: arguments.input.filter(|input| !input.is_empty()),
        then: arguments.then.unwrap_or_default(),
        timeout_ms: milliseconds(arguments.timeout_ms),
    }))
}
