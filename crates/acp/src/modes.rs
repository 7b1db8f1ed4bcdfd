//! Session modes: presets of a sandbox and an approval policy.

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::{SessionMode, SessionModeId, SessionModeState};
use threadkeep_client::presets::{PRESETS, Preset};
use threadkeep_protocol::{AskForApproval, SandboxPolicy};

/// A pair of a sandbox and an approval policy, and how the editor shows it.
pub struct Mode {
    shown: SessionMode,
    pub sandbox: SandboxPolicy,
    pub approval: AskForApproval,
}

/// The modes that a session offers, and which of them its thread is in.
pub struct Modes {
    all: Vec<Mode>,
    current: usize,
}

impl Modes {
    /// The modes of a thread with these settings.
    pub fn new(sandbox: SandboxPolicy, approval: AskForApproval) -> Self {
        let mode = |preset: Preset| Mode {
            shown: SessionMode::new(preset.id, preset.name).description(preset.description),
            sandbox: preset.sandbox.into(),
            approval: preset.approval,
        };
        let mut modes = Self { all: PRESETS.map(mode).into(), current: 0 };
        modes.follow(sandbox, approval);
        modes
    }

    /// Takes the thread's settings, and returns their mode if it is another than before. Settings that fit
    /// no preset are a mode of their own.
    pub fn follow(&mut self, sandbox: SandboxPolicy, approval: AskForApproval) -> Option<SessionModeId> {
        // The user's extra roots and network setting outlast a change of mode.
        for mode in self.all.iter_mut().filter(|mode| mode.sandbox.mode() == sandbox.mode()) {
            mode.sandbox = sandbox.clone();
        }
        let found = self.all.iter().position(|mode| mode.sandbox == sandbox && mode.approval == approval);
        let current = found.unwrap_or_else(|| {
            let shown = SessionMode::new("custom", "As configured").description("The thread's own settings");
            self.all.truncate(PRESETS.len());
            self.all.push(Mode { shown, sandbox, approval });
            PRESETS.len()
        });
        (std::mem::replace(&mut self.current, current) != current).then(|| self.all[current].shown.id.clone())
    }

    pub fn state(&self) -> SessionModeState {
        let shown = self.all.iter().map(|mode| mode.shown.clone()).collect();
        SessionModeState::new(self.all[self.current].shown.id.clone(), shown)
    }

    pub fn find(&self, id: &str) -> Result<&Mode, Error> {
        self.all.iter().find(|mode| *mode.shown.id.0 == *id).ok_or_else(|| {
            let ids: Vec<_> = self.all.iter().map(|mode| mode.shown.id.to_string()).collect();
            super::invalid(format!("there is no mode `{id}`; the modes are {}", ids.join(", ")))
        })
    }
}
