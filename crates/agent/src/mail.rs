//! What passes between a parent and its sub-agents. These types are stored.
//!
//! Threads share no state. Whatever one wants of another is mail: an entry in the sender's log, which stays in its
//! outbox until the receiver's log has it too. The receiver knows the last number that it took from each sender, so
//! the daemon may die, and deliver again, at any point.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use threadkeep_protocol::{AskForApproval, CollabAgentStatus, SandboxMode};

use crate::Settings;
use crate::conversation::Usage;

/// A sub-agent's place in its tree of threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// Their ids, from the root down to the parent.
    pub ancestors: Vec<String>,
    pub path: String,
    pub nickname: String,
    pub role: Option<Role>,
    /// It works in a worktree of its own, and not in its parent's folder.
    pub has_worktree: bool,
}

/// What a role file adds to a sub-agent's instructions, and takes from its rights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub instructions: String,
    pub sandbox: Option<SandboxMode>,
    pub approvals: Option<AskForApproval>,
    /// Goes into [`Settings::role_restrictions`].
    pub restrictions: Map<String, Value>,
}

/// One agent of a tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub id: String,
    pub path: String,
}

/// One thing that a thread tells another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mail {
    pub from: Address,
    /// The number of the entry that sent it.
    pub number: u64,
    pub body: Body,
}

/// What mail says. Only a message may pass between any two agents of a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// It starts no turn.
    Message(String),

    // From the parent.
    Task(String),
    /// Stop, and send no report.
    Stop,
    /// Go on with the task, if a crash or a stop has cut it off.
    Resume,
    /// The parent's settings have changed to these.
    Settings(Box<Settings>),

    // From a child.
    /// How its turn ended. `answers` is the number of the last task that it had by then.
    Report {
        answers: u64,
        status: CollabAgentStatus,
        text: String,
    },
    /// What it and its descendants have used since it last said.
    Spent(Usage),
}

/// Mail in its sender's outbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    pub to: Address,
    pub mail: Mail,
    /// The call that sent it, which ends when it has arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The receiver has to be made first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spawn: Option<Box<Spawn>>,
}

/// All that a new sub-agent is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub lineage: Lineage,
    pub settings: Settings,
    /// It starts with this many entries of its parent's log.
    pub shared_entries: Option<u64>,
}

impl Lineage {
    pub fn parent(&self) -> Address {
        let (path, _) = self.path.rsplit_once('/').unwrap_or_default();
        Address { id: self.ancestors.last().cloned().unwrap_or_default(), path: path.to_owned() }
    }
}

impl Body {
    /// Whether it may have the receiver start a turn at once.
    pub fn starts_work(&self) -> bool {
        matches!(self, Self::Task(_) | Self::Resume)
    }
}
