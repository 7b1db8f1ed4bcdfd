//! The thread's model and permissions: showing them, and changing them.

use std::collections::BTreeMap;

use threadkeep_client::presets::{PRESETS, Preset};
use threadkeep_protocol::{
    AskForApproval, SandboxMode, ThreadOverrides, ThreadSettings, ThreadSettingsUpdateParams,
};

use super::View;
use crate::action::{Action, Call, Target};
use crate::menu::{Entry, Menu};

impl View {
    /// Somebody has changed the settings, here or in another client.
    pub(super) fn configured(&mut self, settings: ThreadSettings) {
        let (model, permissions) = (self.model_label(), self.permissions_label());
        self.transcript.cwd = settings.cwd.clone();
        let session = &mut self.session;
        session.model_provider = settings.model_provider;
        session.model = settings.model;
        session.sandbox = settings.sandbox_policy;
        session.approval_policy = settings.approval_policy;
        session.cwd = settings.cwd;
        session.reasoning_effort = settings.effort;
        if model != self.model_label() {
            self.note(&format!("Model: {}", self.model_label()));
        }
        if permissions != self.permissions_label() {
            self.note(&format!("Permissions: {}", self.permissions_label()));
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
        let entry = |preset: Preset| {
            let change = ThreadSettingsUpdateParams {
                permissions: Some(preset.sandbox.profile().to_owned()),
                approval_policy: Some(preset.approval),
                ..Default::default()
            };
            Entry {
                label: preset.name.to_lowercase(),
                detail: preset.description.into(),
                value: Action::Call(Call::Configure(change.into())),
            }
        };
        self.menu = Some(Menu::new("Permissions", PRESETS.map(entry).into(), self.preset().unwrap_or(0)));
    }

    fn preset(&self) -> Option<usize> {
        let current = (self.session.sandbox.mode()?, self.session.approval_policy);
        PRESETS.iter().position(|preset| (preset.sandbox, preset.approval) == current)
    }

    pub(super) fn permissions_label(&self) -> String {
        let sandbox = match self.session.sandbox.mode() {
            Some(SandboxMode::ReadOnly) => "read only",
            Some(SandboxMode::WorkspaceWrite) => "workspace",
            Some(SandboxMode::DangerFullAccess) => "full access",
            None => "external sandbox",
        };
        match (self.preset(), self.session.approval_policy) {
            (Some(preset), _) => PRESETS[preset].name.to_lowercase(),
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
        let effort = session.reasoning_effort.as_ref().map(|effort| effort.as_str());
        let overrides = ThreadOverrides {
            cwd: Some(session.cwd.clone()),
            model_provider: Some(session.model_provider.clone()),
            sandbox: self.session.sandbox.mode(),
            approval_policy: Some(session.approval_policy),
            model: Some(session.model.clone()),
            config: effort
                .map(|effort| BTreeMap::from([("model_reasoning_effort".to_owned(), effort.into())])),
            ..Default::default()
        };
        self.act(Action::Join(Target::New(overrides.into())));
    }
}

pub fn use_model(model: &str, effort: Option<&str>) -> Call {
    let (model, effort) = (Some(model.to_owned()), effort.map(Into::into));
    Call::Configure(ThreadSettingsUpdateParams { model, effort, ..Default::default() }.into())
}
