//! The thread's model and permissions: showing them, and changing them.

use std::collections::BTreeMap;

use threadkeep_protocol::{
    AskForApproval, SandboxMode, SandboxPolicy, ThreadOverrides, ThreadStartResponse, TurnStartParams,
};

use super::super::action::{Action, Call, Target};
use super::super::menu::{Entry, Menu};
use super::View;

const EFFORT: &str = "model_reasoning_effort";

const PRESETS: [(&str, &str, SandboxMode, AskForApproval); 4] = [
    ("read only", "Asks before it changes anything", SandboxMode::ReadOnly, AskForApproval::OnRequest),
    (
        "ask first",
        "Asks before each edit or command that may write",
        SandboxMode::WorkspaceWrite,
        AskForApproval::Untrusted,
    ),
    (
        "workspace",
        "Asks before it leaves the sandbox",
        SandboxMode::WorkspaceWrite,
        AskForApproval::OnRequest,
    ),
    ("full access", "Has no sandbox, and never asks", SandboxMode::DangerFullAccess, AskForApproval::Never),
];

impl View {
    pub fn turn_settings(&self) -> &TurnStartParams {
        &self.turn_settings
    }

    pub(super) fn configured(&mut self, asked: &ThreadOverrides, session: ThreadStartResponse) {
        if session.thread.id != self.thread_id() {
            return;
        }
        let (model, permissions) = (self.model_label(), self.permissions_label());
        self.transcript.cwd = session.cwd.clone();
        self.session = session;
        if model != self.model_label() {
            self.note(&format!("Model: {}", self.model_label()));
        }
        if permissions != self.permissions_label() {
            self.note(&format!("Permissions: {}", self.permissions_label()));
        }
        self.defer(asked);
    }

    /// A thread that is running, or has another client, takes only restrictions at once. Keeps the rest of
    /// what was asked for the next message, in place of any earlier choice.
    pub(super) fn defer(&mut self, asked: &ThreadOverrides) {
        fn wait<T: Clone + PartialEq>(slot: &mut Option<T>, asked: Option<&T>, current: Option<&T>) -> bool {
            let Some(asked) = asked else { return false };
            *slot = (Some(asked) != current).then(|| asked.clone());
            slot.is_some()
        }
        let sandbox = self.sandbox_mode();
        let (next, session) = (&mut self.turn_settings, &self.session);
        let effort = asked.config.as_ref().and_then(|config| Some(config.get(EFFORT)?.as_str()?.into()));
        if asked.sandbox.is_some() {
            next.sandbox_policy = None;
        }
        let waits = [
            wait(&mut next.model, asked.model.as_ref(), Some(&session.model)),
            wait(&mut next.effort, effort.as_ref(), session.reasoning_effort.as_ref()),
            wait(&mut next.cwd, asked.cwd.as_ref(), Some(&session.cwd)),
            wait(&mut next.approval_policy, asked.approval_policy.as_ref(), Some(&session.approval_policy)),
            wait(&mut next.permissions, asked.sandbox.map(profile).as_ref(), sandbox.map(profile).as_ref()),
        ];
        if asked.model_provider.as_ref().is_some_and(|provider| *provider != session.model_provider) {
            next.model = None;
            self.complain("The thread is in use, so its provider and model stay as they are.");
        } else if waits.contains(&true) {
            self.note("The thread is in use, so the change takes full effect with your next message.");
        }
    }

    pub(super) fn model(&mut self, words: &[&str]) {
        match *words {
            [] => self.call(Call::ListModels { provider: self.session.model_provider.clone() }),
            [model] => self.call(use_model(model, None)),
            [model, effort] => self.call(use_model(model, Some(effort))),
            _ => self.complain("/model takes a name and an effort at most, such as /model gpt-5 high."),
        }
    }

    pub(super) fn permissions(&mut self) {
        let entry = |(label, detail, sandbox, approval): (&str, &str, _, _)| {
            let overrides = ThreadOverrides {
                sandbox: Some(sandbox),
                approval_policy: Some(approval),
                ..Default::default()
            };
            Entry {
                label: label.into(),
                detail: detail.into(),
                value: Action::Call(Call::Configure(overrides.into())),
            }
        };
        self.menu = Some(Menu::new("Permissions", PRESETS.map(entry).into(), self.preset().unwrap_or(0)));
    }

    fn sandbox_mode(&self) -> Option<SandboxMode> {
        match self.session.sandbox {
            SandboxPolicy::ReadOnly { .. } => Some(SandboxMode::ReadOnly),
            SandboxPolicy::WorkspaceWrite { .. } => Some(SandboxMode::WorkspaceWrite),
            SandboxPolicy::DangerFullAccess => Some(SandboxMode::DangerFullAccess),
            SandboxPolicy::ExternalSandbox { .. } => None,
        }
    }

    fn preset(&self) -> Option<usize> {
        let current = (self.sandbox_mode()?, self.session.approval_policy);
        PRESETS.iter().position(|(_, _, sandbox, approval)| (*sandbox, *approval) == current)
    }

    pub(super) fn permissions_label(&self) -> String {
        let sandbox = match self.sandbox_mode() {
            Some(SandboxMode::ReadOnly) => "read only",
            Some(SandboxMode::WorkspaceWrite) => "workspace",
            Some(SandboxMode::DangerFullAccess) => "full access",
            None => "external sandbox",
        };
        match (self.preset(), self.session.approval_policy) {
            (Some(preset), _) => PRESETS[preset].0.to_owned(),
            (None, AskForApproval::Never) => format!("{sandbox}, never asks"),
            (None, AskForApproval::Untrusted) => format!("{sandbox}, asks first"),
            (None, _) => sandbox.to_owned(),
        }
    }

    pub(super) fn model_label(&self) -> String {
        match &self.session.reasoning_effort {
            Some(effort) => format!("{} {}", self.session.model, effort.as_str()),
            None => self.session.model.clone(),
        }
    }

    pub(super) fn new_thread(&mut self) {
        let session = &self.session;
        let overrides = ThreadOverrides {
            cwd: Some(session.cwd.clone()),
            model_provider: Some(session.model_provider.clone()),
            sandbox: self.sandbox_mode(),
            approval_policy: Some(session.approval_policy),
            ..model_overrides(&session.model, session.reasoning_effort.as_ref().map(|effort| effort.as_str()))
        };
        self.act(Action::Join(Target::New(overrides.into())));
    }
}

pub fn use_model(model: &str, effort: Option<&str>) -> Call {
    Call::Configure(model_overrides(model, effort).into())
}

fn model_overrides(model: &str, effort: Option<&str>) -> ThreadOverrides {
    let config = effort.map(|effort| BTreeMap::from([(EFFORT.to_owned(), effort.into())]));
    ThreadOverrides { model: Some(model.to_owned()), config, ..Default::default() }
}

fn profile(mode: SandboxMode) -> String {
    match mode {
        SandboxMode::ReadOnly => ":read-only",
        SandboxMode::WorkspaceWrite => ":workspace",
        SandboxMode::DangerFullAccess => ":danger-full-access",
    }
    .to_owned()
}
