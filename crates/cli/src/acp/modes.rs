//! Session modes: presets of a sandbox and an approval policy.

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::{SessionMode, SessionModeId, SessionModeState};
use threadkeep_client::Client;
use threadkeep_protocol::{AskForApproval, SandboxMode, SandboxPolicy, ThreadOverrides, ThreadResumeParams};

const PRESETS: [(&str, &str, &str, SandboxMode, AskForApproval); 4] = [
    (
        "read-only",
        "Read only",
        "Asks before it changes anything",
        SandboxMode::ReadOnly,
        AskForApproval::OnRequest,
    ),
    (
        "ask",
        "Ask first",
        "Works in the workspace, and asks before every edit and every command that may write",
        SandboxMode::WorkspaceWrite,
        AskForApproval::Untrusted,
    ),
    (
        "auto",
        "Workspace",
        "Works in the workspace, and asks before it leaves the sandbox",
        SandboxMode::WorkspaceWrite,
        AskForApproval::OnRequest,
    ),
    (
        "full-access",
        "Full access",
        "Has no sandbox, and never asks",
        SandboxMode::DangerFullAccess,
        AskForApproval::Never,
    ),
];

pub struct Mode {
    shown: SessionMode,
    pub sandbox: SandboxPolicy,
    pub approval: AskForApproval,
}

impl Mode {
    /// Puts the mode on the thread now, because the next prompt may come from another process.
    pub async fn store(&self, client: &Client, thread_id: String) -> threadkeep_client::Result<()> {
        let resume = |overrides| {
            let thread_id = thread_id.clone();
            client.call(ThreadResumeParams {
                thread_id,
                overrides,
                exclude_turns: Some(true),
                ..Default::default()
            })
        };
        let sandbox = resume(ThreadOverrides { sandbox: kind(&self.sandbox), ..Default::default() })
            .await?
            .session
            .sandbox;
        // A thread in use takes only what restricts it. Never asking, inside the old sandbox, is not full access.
        if kind(&sandbox) == kind(&self.sandbox) {
            resume(ThreadOverrides { approval_policy: Some(self.approval), ..Default::default() }).await?;
        }
        Ok(())
    }
}

fn kind(sandbox: &SandboxPolicy) -> Option<SandboxMode> {
    match sandbox {
        SandboxPolicy::ReadOnly { .. } => Some(SandboxMode::ReadOnly),
        SandboxPolicy::WorkspaceWrite { .. } => Some(SandboxMode::WorkspaceWrite),
        SandboxPolicy::DangerFullAccess => Some(SandboxMode::DangerFullAccess),
        SandboxPolicy::ExternalSandbox { .. } => None,
    }
}

pub struct Modes {
    all: Vec<Mode>,
    current: usize,
    picked: bool,
}

impl Modes {
    /// The modes of a thread with these settings. Settings that fit no preset are a mode of their own.
    pub fn new(sandbox: SandboxPolicy, approval: AskForApproval) -> Self {
        let preset =
            |(id, name, description, wanted, approval): (&'static str, &str, &str, SandboxMode, _)| Mode {
                shown: SessionMode::new(id, name).description(description),
                // The user's extra roots and network setting outlast a change of mode.
                sandbox: if kind(&sandbox) == Some(wanted) { sandbox.clone() } else { wanted.into() },
                approval,
            };
        let mut all = Vec::from(PRESETS.map(preset));
        let current = all.iter().position(|mode| mode.sandbox == sandbox && mode.approval == approval);
        let current = current.unwrap_or_else(|| {
            let shown = SessionMode::new("custom", "As configured").description("The thread's own settings");
            all.push(Mode { shown, sandbox, approval });
            all.len() - 1
        });
        Self { all, current, picked: false }
    }

    pub fn state(&self) -> SessionModeState {
        let shown = self.all.iter().map(|mode| mode.shown.clone()).collect();
        SessionModeState::new(self.all[self.current].shown.id.clone(), shown)
    }

    pub fn pick(&mut self, id: &SessionModeId) -> Result<&Mode, Error> {
        self.current = self.all.iter().position(|mode| mode.shown.id == *id).ok_or_else(|| {
            let ids: Vec<_> = self.all.iter().map(|mode| mode.shown.id.to_string()).collect();
            super::invalid(format!("there is no mode `{id}`; the modes are {}", ids.join(", ")))
        })?;
        self.picked = true;
        Ok(&self.all[self.current])
    }

    /// `None` until the user picks a mode, so that merely joining a thread changes nothing.
    pub fn picked(&self) -> Option<&Mode> {
        self.picked.then(|| &self.all[self.current])
    }
}
