//! What a frontend knows of its thread besides the items, and what it tells the user when that changes.

use std::path::PathBuf;

use threadkeep_protocol::{
    AskForApproval, CollaborationMode, CollaborationSettings, ModeKind, ReasoningEffort, SandboxMode,
    SandboxPolicy, ServerNotification, Thread, ThreadGoal, ThreadItem, ThreadSettings, ThreadStartResponse,
    ThreadTokenUsage, Turn,
};

use crate::describe;
use crate::presets::PRESETS;

/// A thread's settings and standing, kept current by [`ThreadState::follow`].
#[derive(Clone, Debug, Default)]
pub struct ThreadState {
    /// It has no turns.
    pub thread: Thread,
    pub cwd: PathBuf,
    pub model: String,
    pub model_provider: String,
    pub effort: Option<ReasoningEffort>,
    pub sandbox: SandboxPolicy,
    pub approval_policy: AskForApproval,
    pub is_planning: bool,
    pub instruction_sources: Vec<PathBuf>,
    pub usage: Option<ThreadTokenUsage>,
    pub goal: Option<ThreadGoal>,
    /// The latest turn has proposed a plan.
    pub has_plan: bool,
}

/// Something to tell the user, outside any item.
#[derive(Debug, PartialEq)]
pub enum Notice {
    /// A setting has a new value, which an editor shows in its own controls.
    Setting(String),
    Info(String),
    Warning(String),
}

impl ThreadState {
    /// Splits the answer to starting or joining a thread into its state and its turns.
    pub fn new(mut opened: ThreadStartResponse) -> (Self, Vec<Turn>) {
        let turns = std::mem::take(&mut opened.thread.turns);
        let state = Self {
            thread: opened.thread,
            cwd: opened.cwd,
            model: opened.model,
            model_provider: opened.model_provider,
            effort: opened.reasoning_effort,
            sandbox: opened.sandbox,
            approval_policy: opened.approval_policy,
            is_planning: opened.collaboration_mode.is_some_and(|mode| mode.mode == ModeKind::Plan),
            instruction_sources: opened.instruction_sources,
            has_plan: turns.last().is_some_and(|turn| turn.items.iter().any(is_plan)),
            ..Self::default()
        };
        (state, turns)
    }

    pub fn id(&self) -> String {
        self.thread.id.clone()
    }

    /// Takes in a notification about this thread or about none, and returns what to tell the user of it.
    pub fn follow(&mut self, notification: &ServerNotification) -> Vec<Notice> {
        use ServerNotification as N;
        match notification {
            N::ThreadSettingsUpdated(event) => return self.configured(event.thread_settings.clone()),
            N::ThreadTokenUsageUpdated(event) => self.usage = Some(event.token_usage.clone()),
            N::ThreadNameUpdated(event) => self.thread.name.clone_from(&event.thread_name),
            N::TurnStarted(_) | N::ThreadReverted(_) => self.has_plan = false,
            N::ItemCompleted(event) => match &event.item {
                ThreadItem::UserMessage(message) if self.thread.preview.is_empty() => {
                    self.thread.preview = crate::text::one_line(&describe::message(&message.content), 200);
                }
                item => self.has_plan |= is_plan(item),
            },
            N::ThreadGoalUpdated(event) => {
                let (new, old) = (&event.goal, self.goal.replace(event.goal.clone()));
                if old.is_none_or(|old| old.status != new.status || old.objective != new.objective) {
                    return vec![Notice::Info(describe::goal(new))];
                }
            }
            N::ThreadGoalCleared(_) if self.goal.is_some() => {
                self.goal = None;
                return vec![Notice::Info("The goal was cleared.".to_owned())];
            }
            N::ThreadStatusChanged(event) if event.waiting != self.thread.waiting => {
                self.thread.waiting.clone_from(&event.waiting);
                return event.waiting.iter().map(|waiting| Notice::Info(waiting.message.clone())).collect();
            }
            N::HookCompleted(event) => {
                return describe::hook(&event.run).into_iter().map(Notice::Warning).collect();
            }
            N::McpServerOauthLoginCompleted(event) => {
                return vec![match &event.error {
                    None => Notice::Info(format!("Signed in to {}.", event.name)),
                    Some(error) => Notice::Warning(format!("Signing in to {} failed: {error}", event.name)),
                }];
            }
            N::Warning(event) => return vec![Notice::Warning(event.message.clone())],
            N::ConfigWarning(event) => return vec![Notice::Warning(describe::config_warning(event))],
            _ => {}
        }
        Vec::new()
    }

    fn configured(&mut self, settings: ThreadSettings) -> Vec<Notice> {
        let labels = |state: &Self| {
            let mode = if state.is_planning { "Plan mode: nothing is changed" } else { "Plan mode is off" };
            [
                format!("Model: {}", state.model_label()),
                format!("Permissions: {}", state.permissions_label()),
                mode.to_owned(),
            ]
        };
        let before = labels(self);
        self.model_provider = settings.model_provider;
        self.model = settings.model;
        self.sandbox = settings.sandbox_policy;
        self.approval_policy = settings.approval_policy;
        self.cwd = settings.cwd;
        self.effort = settings.effort;
        self.is_planning = settings.collaboration_mode.mode == ModeKind::Plan;
        labels(self).into_iter().filter(|label| !before.contains(label)).map(Notice::Setting).collect()
    }

    /// The value that turns plan mode on or off, and leaves the model as it is.
    pub fn planning(&self, is_on: bool) -> CollaborationMode {
        let settings = CollaborationSettings { model: self.model.clone(), ..Default::default() };
        CollaborationMode { mode: if is_on { ModeKind::Plan } else { ModeKind::Default }, settings }
    }

    /// Which of [`PRESETS`] the thread is in.
    pub fn preset(&self) -> Option<usize> {
        let current = (self.sandbox.mode()?, self.approval_policy);
        PRESETS.iter().position(|preset| (preset.sandbox, preset.approval) == current)
    }

    pub fn permissions_label(&self) -> String {
        let sandbox = match self.sandbox.mode() {
            Some(SandboxMode::ReadOnly) => "read only",
            Some(SandboxMode::WorkspaceWrite) => "workspace",
            Some(SandboxMode::DangerFullAccess) => "full access",
            None => "external sandbox",
        };
        match (self.preset(), self.approval_policy) {
            (Some(preset), _) => PRESETS[preset].name.to_lowercase(),
            (None, AskForApproval::Never) => format!("{sandbox}, never asks"),
            (None, AskForApproval::Untrusted) => format!("{sandbox}, asks first"),
            (None, _) => sandbox.to_owned(),
        }
    }

    pub fn model_label(&self) -> String {
        match &self.effort {
            Some(effort) => format!("{} {}", self.model, effort.as_str()),
            None => self.model.clone(),
        }
    }

    /// How full the context window was at the last request, and how much of that came from the cache.
    pub fn context_labels(&self) -> Vec<String> {
        let Some(usage) = self.usage.as_ref().filter(|usage| usage.last.input_tokens > 0) else {
            return Vec::new();
        };
        let percent = |part: i64, whole: i64| part.saturating_mul(100) / whole;
        let size = match usage.model_context_window.filter(|window| *window > 0) {
            Some(window) => format!("{}% context", percent(usage.last.total_tokens, window)),
            None => format!("{} tokens", usage.last.total_tokens),
        };
        vec![size, format!("{}% cached", percent(usage.last.cached_input_tokens, usage.last.input_tokens))]
    }
}

fn is_plan(item: &ThreadItem) -> bool {
    matches!(item, ThreadItem::Plan(_))
}
