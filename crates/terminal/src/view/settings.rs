//! The thread's model and permissions, and new threads that take them over.

use std::collections::BTreeMap;

use threadkeep_client::presets::{PRESETS, Preset};
use threadkeep_protocol::{ThreadOverrides, ThreadSettingsUpdateParams, ThreadStartParams};

use super::{Picked, View};
use crate::action::{Action, Call, Target};
use crate::menu::{Entry, Menu};

impl View {
    pub(super) fn model(&mut self, words: &str) {
        match words.split_whitespace().collect::<Vec<_>>()[..] {
            [] => self.call(Call::ListModels),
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
                value: Picked::Action(Action::Call(Call::Configure(change.into()))),
            }
        };
        self.menu =
            Some(Menu::new("Permissions", PRESETS.map(entry).into(), self.state.preset().unwrap_or(0)));
    }

    pub(super) fn new_thread(&mut self, in_worktree: bool) {
        let state = &self.state;
        let effort = state.effort.as_ref().map(|effort| effort.as_str());
        // A worktree belongs to its one thread.
        let in_project = state.thread.worktree.as_ref().and_then(|worktree| {
            Some(worktree.project.join(state.cwd.strip_prefix(&worktree.path).ok()?).components().collect())
        });
        let overrides = ThreadOverrides {
            cwd: in_project.or(Some(state.cwd.clone())),
            model_provider: Some(state.model_provider.clone()),
            sandbox: state.sandbox.mode(),
            approval_policy: Some(state.approval_policy),
            model: Some(state.model.clone()),
            config: effort
                .map(|effort| BTreeMap::from([("model_reasoning_effort".to_owned(), effort.into())])),
            ..Default::default()
        };
        let params =
            ThreadStartParams { overrides, worktree: in_worktree.then_some(true), ..Default::default() };
        self.act(Action::Join(Target::New(params.into())));
    }
}

pub fn use_model(model: &str, effort: Option<&str>) -> Call {
    let (model, effort) = (Some(model.to_owned()), effort.map(Into::into));
    Call::Configure(ThreadSettingsUpdateParams { model, effort, ..Default::default() }.into())
}
