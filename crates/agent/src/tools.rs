//! The tools that the model is offered, and what its calls of them mean.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadkeep_protocol::{TurnPlanStep, TurnPlanStepStatus};

use crate::conversation::ToolSpec;
use crate::log::{Head, Plan};

/// A tool that somebody else runs, under the name that the model knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Mcp { name: String, server: String, tool: String, read_only: bool },
    Client { name: String, namespace: Option<String>, tool: String },
}

impl Route {
    pub fn name(&self) -> &str {
        let (Self::Mcp { name, .. } | Self::Client { name, .. }) = self;
        name
    }
}

/// A call whose arguments make sense.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Shell(Shell),
    Job(Job),
    Patch(String),
    Plan(Plan),
    ViewImage(PathBuf),
    Routed { route: Route, arguments: Value },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shell {
    pub script: String,
    pub workdir: Option<PathBuf>,
    pub timeout_ms: Option<u64>,
    pub background: bool,
    pub tty: bool,
    pub escalated: bool,
    pub justification: Option<String>,
    /// The user typed it, so it needs neither sandbox nor approval.
    pub by_user: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: String,
    pub input: Option<String>,
    pub then: JobStep,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStep {
    #[default]
    AwaitOutput,
    AwaitExit,
    Stop,
}

const PATCH_FORMAT: &str = "Edit files, all or nothing. Format:
*** Begin Patch
*** Update File: path
*** Move to: new path (optional)
@@ a line above the change (optional)
 context line
-old line
+new line
*** Add File: path
+each line
*** Delete File: path
*** End Patch";

pub fn built_in(sees_images: bool) -> Vec<ToolSpec> {
    let function = |name: &str, description: &str, required: &str, properties: Value| ToolSpec::Function {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: json!({"type": "object", "properties": properties, "required": [required]}),
    };
    let step = json!({
        "type": "object",
        "properties": {"step": {"type": "string"}, "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]}},
        "required": ["step", "status"],
    });
    let mut tools = vec![
        function(
            "shell",
            "Run a shell command and get its output. What it starts ends with it, so use background for servers and interactive programs.",
            "command",
            json!({
                "command": {"type": "string"},
                "workdir": {"type": "string"},
                "timeout_ms": {"type": "integer", "description": "Default 120000"},
                "background": {"type": "boolean", "description": "Keep it running as a job"},
                "tty": {"type": "boolean", "description": "Give the job a terminal"},
                "sandbox_permissions": {"type": "string", "enum": ["use_default", "require_escalated"]},
                "justification": {"type": "string", "description": "Why it must leave the sandbox"},
            }),
        ),
        function(
            "job",
            "Write to a background job, wait for it or stop it. Returns its new output.",
            "id",
            json!({
                "id": {"type": "string"},
                "input": {"type": "string"},
                "then": {"type": "string", "enum": ["await_output", "await_exit", "stop"]},
                "timeout_ms": {"type": "integer"},
            }),
        ),
        function("apply_patch", PATCH_FORMAT, "input", json!({"input": {"type": "string"}})),
        function(
            "update_plan",
            "Show the user your whole plan, with one step in progress.",
            "plan",
            json!({"plan": {"type": "array", "items": step}, "explanation": {"type": "string"}}),
        ),
    ];
    if sees_images {
        tools.push(function(
            "view_image",
            "Look at an image file.",
            "path",
            json!({"path": {"type": "string"}}),
        ));
    }
    tools
}

impl Action {
    /// The error is what the model is told.
    pub fn parse(name: &str, arguments: &str, head: &Head) -> Result<Self, String> {
        let parsed = match (name, head.routes.iter().find(|route| route.name() == name)) {
            (_, Some(route)) => read(arguments)
                .map(|object| Self::Routed { route: route.clone(), arguments: Value::Object(object) }),
            ("shell", _) => read(arguments).and_then(ShellArguments::check).map(Self::Shell),
            ("job", _) => read(arguments).map(JobArguments::into_job).map(Self::Job),
            ("apply_patch", _) => read(arguments).map(|PatchArguments { input }| Self::Patch(input)),
            ("update_plan", _) => read(arguments).map(PlanArguments::into_plan).map(Self::Plan),
            ("view_image", _) => read(arguments).map(|ImageArguments { path }| Self::ViewImage(path)),
            _ => {
                return Err(format!(
                    "There is no tool named {name:?}. Use one of the tools that you were given."
                ));
            }
        };
        parsed.map_err(|problem| {
            format!("The arguments of {name} are not valid, so nothing was done: {problem}")
        })
    }
}

fn read<T: DeserializeOwned>(arguments: &str) -> Result<T, String> {
    // Models send nothing at all for a tool that takes no arguments.
    serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { arguments })
        .map_err(|error| error.to_string())
}

/// Some models write `5000.0`, and 0 when they have no opinion.
fn milliseconds(number: Option<f64>) -> Option<u64> {
    number.filter(|number| *number >= 1.0).map(|number| number as u64)
}

#[derive(Deserialize)]
struct ShellArguments {
    #[serde(alias = "cmd")]
    command: CommandLine,
    workdir: Option<PathBuf>,
    timeout_ms: Option<f64>,
    background: Option<bool>,
    tty: Option<bool>,
    sandbox_permissions: Option<String>,
    justification: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "command must be a string")]
enum CommandLine {
    Script(String),
    Words(Vec<String>),
}

impl ShellArguments {
    fn check(self) -> Result<Shell, String> {
        let script = match self.command {
            CommandLine::Script(script) => script,
            CommandLine::Words(words) => match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                [script] | ["bash" | "/bin/bash", "-c" | "-lc", script] => script.to_owned(),
                ref words => shlex::try_join(words.iter().copied()).map_err(|error| error.to_string())?,
            },
        };
        if script.trim().is_empty() || script.contains('\0') {
            return Err("command is empty or holds a NUL character".to_owned());
        }
        let tty = self.tty == Some(true);
        Ok(Shell {
            script,
            workdir: self.workdir,
            timeout_ms: milliseconds(self.timeout_ms),
            background: tty || self.background == Some(true),
            tty,
            escalated: self.sandbox_permissions.as_deref() == Some("require_escalated"),
            justification: self.justification.filter(|text| !text.trim().is_empty()),
            by_user: false,
        })
    }
}

#[derive(Deserialize)]
struct JobArguments {
    id: Value,
    input: Option<String>,
    then: Option<JobStep>,
    timeout_ms: Option<f64>,
}

impl JobArguments {
    fn into_job(self) -> Job {
        Job {
            id: self.id.as_str().map_or_else(|| self.id.to_string(), str::to_owned),
            input: self.input.filter(|input| !input.is_empty()),
            then: self.then.unwrap_or_default(),
            timeout_ms: milliseconds(self.timeout_ms),
        }
    }
}

#[derive(Deserialize)]
struct PatchArguments {
    #[serde(alias = "patch")]
    input: String,
}

#[derive(Deserialize)]
struct ImageArguments {
    path: PathBuf,
}

#[derive(Deserialize)]
struct PlanArguments {
    plan: Vec<StepArguments>,
    explanation: Option<String>,
}

#[derive(Deserialize)]
struct StepArguments {
    step: String,
    status: StepStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepStatus {
    Pending,
    InProgress,
    Completed,
}

impl PlanArguments {
    fn into_plan(self) -> Plan {
        let step = |StepArguments { step, status }| TurnPlanStep {
            step,
            status: match status {
                StepStatus::Pending => TurnPlanStepStatus::Pending,
                StepStatus::InProgress => TurnPlanStepStatus::InProgress,
                StepStatus::Completed => TurnPlanStepStatus::Completed,
            },
        };
        Plan { explanation: self.explanation, steps: self.plan.into_iter().map(step).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(arguments: Value) -> Result<String, String> {
        match Action::parse("shell", &arguments.to_string(), &Head::default())? {
            Action::Shell(shell) => Ok(shell.script),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_command_is_a_script_or_words_that_stay_words() {
        assert_eq!(
            script(json!({"command": "ls | wc", "timeout_ms": 5e3, "workdir": null})).unwrap(),
            "ls | wc"
        );
        assert_eq!(script(json!({"command": ["bash", "-lc", "ls | wc"]})).unwrap(), "ls | wc");
        assert_eq!(script(json!({"command": ["echo", "a b", "$(x)"]})).unwrap(), "echo 'a b' '$(x)'");
    }

    #[test]
    fn bad_calls_name_their_fault() {
        assert!(script(json!({})).unwrap_err().contains("missing field `command`"));
        assert!(script(json!({"command": 7})).unwrap_err().contains("command must be a string"));
        assert!(script(json!({"command": []})).unwrap_err().contains("empty"));
        assert!(
            Action::parse("nope", "{}", &Head::default()).unwrap_err().contains("no tool named \"nope\"")
        );
    }
}
