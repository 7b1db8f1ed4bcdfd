//! `job`: writes to a background job, waits for it or stops it.

use serde::Deserialize;
use serde_json::json;

use super::arguments::{Text, Unquoted, read, timeout_ms};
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
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStep {
    #[default]
    #[serde(alias = "read", alias = "poll", alias = "output")]
    AwaitOutput,
    #[serde(alias = "wait")]
    AwaitExit,
    #[serde(skip)]
    AwaitPattern(String),
    #[serde(skip)]
    AwaitPort(u16),
    #[serde(alias = "kill", alias = "terminate")]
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
            "pattern": {"type": "string", "description": "Wait for output that matches this regex"},
            "port": {"type": "integer", "description": "Wait until this port listens"},
            "timeout_ms": {"type": "integer"},
        }),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "job_id", alias = "job", alias = "session_id", alias = "process_id")]
    id: Text,
    #[serde(default, alias = "stdin", alias = "chars", alias = "text")]
    input: Text,
    #[serde(default, alias = "action")]
    then: JobStep,
    #[serde(default, alias = "regex", alias = "wait_for")]
    pattern: Text,
    #[serde(default)]
    port: Unquoted<u16>,
    #[serde(alias = "yield_time_ms")]
    timeout_ms: Option<Unquoted<f64>>,
    #[serde(alias = "timeout_secs", alias = "timeout_sec", alias = "timeout_s")]
    timeout_seconds: Option<Unquoted<f64>>,
    timeout: Option<Unquoted<f64>>,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let arguments: Arguments = read(arguments)?;
    let Text(input) = arguments.input;
    let Text(pattern) = arguments.pattern;
    // Models that fill in every argument write "" and 0 for those that they do not mean.
    let then = match (arguments.then, pattern.is_empty(), arguments.port.0) {
        (then, true, 0) => then,
        (JobStep::Stop, _, _) | (_, false, 1..) => {
            return Err("give only one of `pattern`, `port` and \"stop\"".to_owned());
        }
        (_, false, 0) => JobStep::AwaitPattern(pattern),
        (_, true, port) => JobStep::AwaitPort(port),
    };
    Ok(Action::Job(JobRequest {
        id: arguments.id.0,
        input: if input.is_empty() { None } else { Some(input) },
        then,
        timeout_ms: timeout_ms(arguments.timeout_ms, arguments.timeout_seconds, arguments.timeout),
    }))
}
