//! The tools for sub-agents: spawning one, writing to it, waiting for it, stopping it, merging its worktree and
//! listing them.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use threadkeep_protocol::{
    CollabAgentTool, CollabAgentToolCallItem, CollabAgentToolCallStatus, ReasoningEffort, ThreadItem,
};

use super::arguments::{Text, Unquoted, read, timeout_ms};
use super::{Action, BuiltIn, function};
use crate::Worktree;
use crate::conversation::ToolSpec;
use crate::mail::{Address, Role};

pub const SPAWN: &str = "spawn_agent";
const SEND: &str = "send_message";
const FOLLOW_UP: &str = "followup_task";
const WAIT: &str = "wait_agent";
const INTERRUPT: &str = "interrupt_agent";
const LIST: &str = "list_agents";
const MERGE: &str = "merge_agent";
pub const NAMES: [&str; 7] = [SPAWN, SEND, FOLLOW_UP, WAIT, INTERRUPT, LIST, MERGE];

const MAX_NAME_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 256 << 10;

pub(super) const SPAWN_TOOL: BuiltIn = BuiltIn { name: SPAWN, spec: spawn_spec, parse: parse_spawn };
pub(super) const SEND_TOOL: BuiltIn = BuiltIn {
    name: SEND,
    spec: || message_spec(SEND, "Tell an agent."),
    parse: |arguments| parse_message(arguments, |target, text| AgentRequest::Message { target, text }),
};
pub(super) const FOLLOW_UP_TOOL: BuiltIn = BuiltIn {
    name: FOLLOW_UP,
    spec: || message_spec(FOLLOW_UP, "Give an agent work."),
    parse: |arguments| parse_message(arguments, |target, text| AgentRequest::FollowUp { target, text }),
};
pub(super) const WAIT_TOOL: BuiltIn = BuiltIn {
    name: WAIT,
    spec: || function(WAIT, "Await an answer.", &[], json!({"timeout_ms": {"type": "integer"}})),
    parse: parse_wait,
};
pub(super) const INTERRUPT_TOOL: BuiltIn = BuiltIn {
    name: INTERRUPT,
    spec: || function(INTERRUPT, "Stop an agent.", &["target"], json!({"target": {"type": "string"}})),
    parse: |arguments| Ok(Action::Agent(AgentRequest::Interrupt { target: parse_target(arguments)? })),
};
pub(super) const LIST_TOOL: BuiltIn = BuiltIn {
    name: LIST,
    spec: || function(LIST, "List your agents.", &[], json!({})),
    // Codex's takes a prefix to filter by. A longer list does no harm.
    parse: |_| Ok(Action::Agent(AgentRequest::List)),
};
pub(super) const MERGE_TOOL: BuiltIn = BuiltIn {
    name: MERGE,
    spec: || {
        function(MERGE, "Merge an agent's worktree.", &["target"], json!({"target": {"type": "string"}}))
    },
    parse: |arguments| Ok(Action::Merge { child: parse_target(arguments)? }),
};

/// What the model wants of other agents. A target is a name, a path or a thread's id.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentRequest {
    Spawn(SpawnRequest),
    Message { target: String, text: String },
    FollowUp { target: String, text: String },
    Wait { timeout_ms: Option<u64> },
    Interrupt { target: String },
    List,
}

/// The sub-agent that the model asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpawnRequest {
    pub name: String,
    pub message: String,
    /// It starts with its parent's history.
    pub forks: bool,
    pub role: Option<String>,
    pub model: Option<String>,
    pub effort: Option<ReasoningEffort>,
    pub worktree: bool,
}

/// A request with what only the daemon can know of it.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentCall {
    Spawn(Box<PreparedSpawn>),
    Message { to: Address, text: String },
    FollowUp { target: String, text: String, limits: AgentLimits },
    Wait { timeout_ms: Option<u64> },
    Interrupt { target: String },
    List,
}

/// A spawn whose role has been read. The request has the role's model and effort.
#[derive(Clone, Debug, PartialEq)]
pub struct PreparedSpawn {
    pub request: SpawnRequest,
    /// The id of the new thread.
    pub child: String,
    pub nickname: String,
    pub role: Option<Role>,
    pub limits: AgentLimits,
}

/// The merge of a child's worktree, and the only files that it may change.
#[derive(Clone, Debug, PartialEq)]
pub struct PreparedMerge {
    pub worktree: Worktree,
    pub paths: Vec<PathBuf>,
}

/// What bounds a tree of agents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AgentLimits {
    pub max_depth: usize,
    pub max_running: usize,
    /// How many of the tree's running agents have another parent.
    pub running_elsewhere: usize,
}

impl AgentRequest {
    /// What clients see of the call if it waits, lists or fails.
    pub fn item(&self, id: &str, thread: &str) -> ThreadItem {
        let (tool, prompt) = match self {
            Self::Spawn(spawn) => (CollabAgentTool::SpawnAgent, Some(&spawn.message)),
            Self::Message { text, .. } => (CollabAgentTool::SendMessage, Some(text)),
            Self::FollowUp { text, .. } => (CollabAgentTool::FollowupTask, Some(text)),
            Self::Wait { .. } => (CollabAgentTool::Wait, None),
            Self::Interrupt { .. } => (CollabAgentTool::InterruptAgent, None),
            Self::List => (CollabAgentTool::ListAgents, None),
        };
        call_item(id, thread, tool, prompt.cloned())
    }
}

pub(crate) fn call_item(id: &str, thread: &str, tool: CollabAgentTool, prompt: Option<String>) -> ThreadItem {
    ThreadItem::CollabAgentToolCall(CollabAgentToolCallItem {
        id: id.to_owned(),
        tool,
        status: CollabAgentToolCallStatus::InProgress,
        sender_thread_id: thread.to_owned(),
        receiver_thread_ids: Vec::new(),
        prompt,
        agents_states: Default::default(),
    })
}

fn spawn_spec() -> ToolSpec {
    function(
        SPAWN,
        "Start a parallel sub-agent, if asked to or for big separable work. Its answer wakes you.",
        &["task_name", "message"],
        json!({
            "task_name": {"type": "string"},
            "message": {"type": "string"},
            "fork_turns": {"type": "string", "enum": ["all", "none"]},
            "model": {"type": "string"},
            "reasoning_effort": {"type": "string"},
            "worktree": {"type": "boolean"},
        }),
    )
}

/// Lets the `spawn_agent` among `tools` name one of these roles, each given with its description.
pub fn offer_roles<'a>(tools: &mut [ToolSpec], roles: impl Iterator<Item = (&'a str, &'a str)>) {
    let lines: Vec<_> = roles.map(|(name, description)| format!("{name}: {description}")).collect();
    for tool in tools {
        if let ToolSpec::Function { name, parameters, .. } = tool
            && name == SPAWN
        {
            Arc::make_mut(parameters)["properties"]["agent_type"] =
                json!({"type": "string", "description": lines.join("\n")});
        }
    }
}

fn message_spec(name: &str, description: &str) -> ToolSpec {
    let properties = json!({"target": {"type": "string"}, "message": {"type": "string"}});
    function(name, description, &["target", "message"], properties)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpawnArguments {
    #[serde(alias = "name", alias = "agent_name")]
    task_name: Text,
    #[serde(alias = "task", alias = "prompt")]
    message: Text,
    #[serde(default, alias = "fork_context", alias = "fork")]
    fork_turns: Value,
    #[serde(default, alias = "role", alias = "subagent_type")]
    agent_type: Text,
    #[serde(default)]
    model: Text,
    #[serde(default, alias = "effort")]
    reasoning_effort: Text,
    #[serde(default)]
    worktree: Unquoted<bool>,
}

fn parse_spawn(arguments: &str) -> Result<Action, String> {
    let arguments: SpawnArguments = read(arguments)?;
    let name = arguments.task_name.0.trim().replace(' ', "_");
    let is_legal = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_legal) {
        return Err(format!("`task_name` has up to {MAX_NAME_BYTES} letters, digits, _ and -"));
    }
    let forks = match &arguments.fork_turns {
        Value::Null => true,
        Value::Bool(forks) => *forks,
        word if word == "all" || word == "" => true,
        word if word == "none" => false,
        _ => return Err("`fork_turns` is \"all\" or \"none\"".to_owned()),
    };
    // Models that fill in every argument write "" for those that they do not mean.
    let given = |Text(text): Text| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    Ok(Action::Agent(AgentRequest::Spawn(SpawnRequest {
        name,
        message: checked(arguments.message)?,
        forks,
        role: given(arguments.agent_type),
        model: given(arguments.model),
        effort: given(arguments.reasoning_effort).map(ReasoningEffort),
        worktree: arguments.worktree.0,
    })))
}

fn checked(Text(message): Text) -> Result<String, String> {
    if message.trim().is_empty() || message.len() > MAX_MESSAGE_BYTES {
        return Err(format!("`message` has from 1 byte to {} KiB", MAX_MESSAGE_BYTES >> 10));
    }
    Ok(message)
}

fn parse_message(arguments: &str, request: fn(String, String) -> AgentRequest) -> Result<Action, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        #[serde(alias = "task_name", alias = "agent_name", alias = "agent", alias = "id", alias = "to")]
        target: Text,
        #[serde(alias = "task", alias = "text")]
        message: Text,
    }
    let Arguments { target, message } = read(arguments)?;
    Ok(Action::Agent(request(target.0.trim().to_owned(), checked(message)?)))
}

fn parse_target(arguments: &str) -> Result<String, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        #[serde(alias = "task_name", alias = "agent_name", alias = "agent", alias = "id")]
        target: Text,
    }
    Ok(read::<Arguments>(arguments)?.target.0.trim().to_owned())
}

fn parse_wait(arguments: &str) -> Result<Action, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Arguments {
        timeout_ms: Option<Unquoted<f64>>,
        #[serde(alias = "timeout_secs", alias = "timeout_s")]
        timeout_seconds: Option<Unquoted<f64>>,
        timeout: Option<Unquoted<f64>>,
        /// Codex's first tool set names the agents. Any answer ends the wait, and says whose it is.
        #[serde(rename = "targets", alias = "target")]
        _targets: Option<IgnoredAny>,
    }
    let arguments: Arguments = read(arguments)?;
    let timeout_ms = timeout_ms(arguments.timeout_ms, arguments.timeout_seconds, arguments.timeout);
    Ok(Action::Agent(AgentRequest::Wait { timeout_ms }))
}
