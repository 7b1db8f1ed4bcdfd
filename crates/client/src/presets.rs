//! The pairs of a sandbox and an approval policy that frontends offer by name.

use threadkeep_protocol::{AskForApproval, SandboxMode};

/// A sandbox and an approval policy, under the name that frontends give the pair.
pub struct Preset {
    pub id: &'static str,
    pub name: &'static str,
    pub description: &'static str,
    pub sandbox: SandboxMode,
    pub approval: AskForApproval,
}

pub const PRESETS: [Preset; 4] = [
    Preset {
        id: "read-only",
        name: "Read only",
        description: "Asks before it changes anything",
        sandbox: SandboxMode::ReadOnly,
        approval: AskForApproval::OnRequest,
    },
    Preset {
        id: "ask",
        name: "Ask first",
        description: "Asks before each edit or command that may write",
        sandbox: SandboxMode::WorkspaceWrite,
        approval: AskForApproval::Untrusted,
    },
    Preset {
        id: "auto",
        name: "Workspace",
        description: "Asks before it leaves the sandbox",
        sandbox: SandboxMode::WorkspaceWrite,
        approval: AskForApproval::OnRequest,
    },
    Preset {
        id: "full-access",
        name: "Full access",
        description: "Has no sandbox, and never asks",
        sandbox: SandboxMode::DangerFullAccess,
        approval: AskForApproval::Never,
    },
];
