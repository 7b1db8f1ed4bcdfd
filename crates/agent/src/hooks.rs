//! What hooks are asked, what they answer, and what the log keeps of that.

mod calls;
mod output;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadkeep_protocol::{HookEventName, HookRunSummary};

pub(crate) use self::calls::{about_call, rewrite};
pub use self::output::HookAnswer;
use crate::log::Message;

/// The hooks of one event, for the daemon to find and run.
#[derive(Debug)]
pub struct HookRequest {
    pub event: HookEventName,
    /// What a matcher may fit. With none, every hook of the event runs.
    pub names: Vec<String>,
    /// The fields of the input that are this event's own.
    pub input: Value,
    /// The turn is ending, so none is to start. The verdict is unknown if one would have.
    pub is_cancelled: bool,
    /// The model's name for an MCP tool that it has searched for. Only the daemon can tell which tool that is.
    pub found_tool: Option<String>,
}

impl HookRequest {
    pub fn new(event: HookEventName, input: Value) -> Self {
        Self { event, names: Vec::new(), input, is_cancelled: false, found_tool: None }
    }

    /// Names the call's tool as hooks know it. Codex writes a `-` in either part as `_`.
    pub fn name_mcp_tool(&mut self, server: &str, tool: &str) {
        let name = format!("mcp__{server}__{tool}");
        let as_in_codex = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.input["tool_name"] = as_in_codex.clone().into();
        self.names.extend([as_in_codex, name]);
    }

    /// For an event whose only field is what its matchers look at.
    pub fn about(event: HookEventName, field: &str, value: &str) -> Self {
        Self { names: vec![value.to_owned()], ..Self::new(event, serde_json::json!({ field: value })) }
    }
}

/// What hooks want done with an action. Of several verdicts, the greatest holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookVerdict {
    #[default]
    Proceed,
    /// Stands for the user's yes.
    Allow,
    /// It takes a yes, for this reason, even if the settings would let it run.
    Ask(String),
    /// With what the model is told.
    Block(String),
    /// The turn is to end.
    Stop,
    /// The hooks were cut off, so there is no verdict.
    Unknown,
}

/// How the hooks of one request ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookResult {
    pub runs: Vec<HookRunSummary>,
    pub verdict: HookVerdict,
    /// Takes the place of a call's `tool_input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_input: Option<Value>,
}

/// What waited for a verdict. Calls are named by their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookPoint {
    SessionStart,
    /// The oldest message that is held.
    Message,
    BeforeCall(String),
    Question(String),
    AfterCall(String),
    Stop,
}

/// The entries of the log that only a thread with hooks has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookEntry {
    /// A message that neither clients nor the model see until its hooks have passed it.
    Held(Box<Message>),
    /// A client has come back to a thread that had none.
    Resumed,
    /// Stored before the commands start.
    Started(Vec<HookRunSummary>),
    Ended {
        point: Option<HookPoint>,
        result: Box<HookResult>,
    },
}
