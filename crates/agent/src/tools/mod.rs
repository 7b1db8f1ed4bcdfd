//! The tools that the model is offered, and what its calls of them mean.
//!
//! Each tool has one file, with its description, its arguments and its prepared form. A call is first an
//! [`Action`]. The daemon looks at the world to make it a [`PreparedCall`], which is judged and then run.

pub mod agents;
mod arguments;
pub mod edit;
pub mod goal;
pub mod job;
pub mod mcp;
pub mod patch;
mod permissions;
pub mod plan;
pub mod question;
pub mod recall;
pub mod routed;
pub mod shell;
pub mod view_image;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use threadkeep_protocol::{ThreadGoalStatus, ToolRequestUserInputQuestion};

pub use self::routed::Route;
use crate::approval::Subject;
use crate::conversation::ToolSpec;
use crate::log::Plan;

struct BuiltIn {
    name: &'static str,
    spec: fn() -> ToolSpec,
    /// The error says what is wrong with the arguments.
    parse: fn(&str) -> Result<Action, String>,
}

/// In the order that the model sees them.
const BUILT_IN: &[BuiltIn] = &[
    shell::TOOL,
    job::TOOL,
    patch::TOOL,
    edit::TOOL,
    plan::TOOL,
    view_image::TOOL,
    recall::TOOL,
    question::TOOL,
    goal::TOOL,
    agents::SPAWN_TOOL,
    agents::SEND_TOOL,
    agents::FOLLOW_UP_TOOL,
    agents::WAIT_TOOL,
    agents::INTERRUPT_TOOL,
    agents::LIST_TOOL,
    agents::MERGE_TOOL,
];

/// The descriptions of the built-in tools whose names `is_offered` takes.
pub fn built_in(is_offered: impl Fn(&str) -> bool) -> Vec<ToolSpec> {
    static SPECS: LazyLock<Vec<ToolSpec>> =
        LazyLock::new(|| BUILT_IN.iter().map(|tool| (tool.spec)()).collect());
    let offered = BUILT_IN.iter().zip(&*SPECS).filter(|(tool, _)| is_offered(tool.name));
    offered.map(|(_, spec)| spec.clone()).collect()
}

/// The names that no client's tool may have. It takes the place of any other built-in tool of its name, so that
/// a new one breaks no client.
pub const RESERVED_NAMES: [&str; 5] = [shell::NAME, job::NAME, patch::NAME, plan::NAME, view_image::NAME];

pub(crate) fn function(name: &str, description: &str, required: &[&str], properties: Value) -> ToolSpec {
    ToolSpec::Function {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: Arc::new(json!({"type": "object", "properties": properties, "required": required})),
    }
}

/// A call whose arguments make sense.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Shell(shell::Shell),
    Job(job::JobRequest),
    Patch(patch::FileChange),
    Plan(Plan),
    Ask(Vec<ToolRequestUserInputQuestion>),
    EndGoal {
        status: ThreadGoalStatus,
        reason: Option<String>,
    },
    ViewImage(PathBuf),
    Recall(recall::Recall),
    Agent(agents::AgentRequest),
    /// The machine puts the child's id in the place of its name.
    Merge {
        child: String,
    },
    Mcp(routed::McpCall),
    McpByName(mcp::CallByName),
    McpQuery(mcp::McpQuery),
    Client(routed::ClientCall),
}

impl Action {
    /// The error is what the model is told.
    pub fn parse(name: &str, arguments: &str, routes: &[Route]) -> Result<Self, String> {
        let parsed = if let Some(route) = routes.iter().find(|route| route.name() == name) {
            route.parse(arguments)
        } else if let Some(tool) = BUILT_IN.iter().find(|tool| tool.name == name) {
            (tool.parse)(arguments)
        } else if name.starts_with(mcp::PREFIX) && routes.iter().any(|route| route.name() == mcp::CALL) {
            // Some models call what a search has found as if it were in their list.
            mcp::parse_direct_call(name, arguments)
        } else {
            return Err(format!(
                "There is no tool named {name:?}. Use one of the tools that you were given."
            ));
        };
        parsed.map_err(|problem| {
            format!("The arguments of {name} are not valid, so nothing was done: {problem}")
        })
    }
}

/// A call with all that it needs in order to run. What is judged is derived from it, so the two cannot disagree.
#[derive(Clone, Debug, PartialEq)]
pub enum PreparedCall {
    Shell(shell::PreparedShell),
    Job(job::PreparedJob),
    Patch(patch::PreparedPatch),
    ViewImage(PathBuf),
    Recall(recall::Recall),
    Agent(agents::AgentCall),
    Merge(agents::PreparedMerge),
    Mcp(routed::McpCall),
    McpQuery(mcp::McpQuery),
    Client(routed::ClientCall),
}

impl PreparedCall {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Shell(shell) => Subject::Command(shell.command.clone()),
            Self::Job(job) => Subject::Command(job.command.clone()),
            Self::Patch(patch) => patch.subject(),
            Self::Merge(merge) => Subject::Files { paths: merge.paths.clone(), denied: None },
            Self::Mcp(call) => call.subject(),
            Self::McpQuery(query) => query.subject(),
            Self::ViewImage(_) | Self::Recall(_) | Self::Agent(_) | Self::Client(_) => Subject::Harmless,
        }
    }
}
