//! What the daemon reports of the work that the machine has asked for.

use serde_json::json;
use threadkeep_protocol::{
    AgentMessageItem, CommandExecutionItem, CommandExecutionSource, SandboxMode, ThreadItem, TurnError,
};

use super::hooks;
use super::world::World;
use crate::Settings;
use crate::approval::{Command, Permissions, Rules};
use crate::compaction::CompactionResult;
use crate::conversation::{OpaqueKind, RequestOptions, Usage};
use crate::hooks::HookVerdict;
use crate::log::{ContextKind, Notice, Outcome, PromptPrefix};
use crate::machine::{Assessment, Effect, EndedJob, Input, Limits, ModelFailure, PromptContext, Remedy};
use crate::tools::patch::{FileChange, PreparedPatch};
use crate::tools::shell::PreparedShell;
use crate::tools::{Action, PreparedCall};

impl World {
    /// Some piece of running work ends, well or badly.
    pub(super) fn report(&mut self) {
        let (work, settings) = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let id = self.id();
        let fails = !self.calm && self.rng.u8(..10) == 0;
        let error = TurnError::default();
        let input = match work {
            Effect::PrepareContext if fails && self.rng.bool() => Input::ContextPrepared(Err(error)),
            Effect::PrepareContext => Input::ContextPrepared(Ok(self.context())),
            Effect::Request if fails => {
                let remedies = [
                    None,
                    Some(Remedy::Compact { window: None }),
                    Some(Remedy::DropReasoning),
                    Some(Remedy::DropImages),
                    Some(Remedy::Shrink),
                    Some(Remedy::PrepareAgain),
                    Some(Remedy::Wait { until: 0 }),
                    Some(Remedy::Wait { until: 0 }),
                ];
                self.feed(Input::Shown(vec![ThreadItem::AgentMessage(AgentMessageItem {
                    id,
                    ..Default::default()
                })]));
                Input::Replied(Err(ModelFailure { error, remedy: self.rng.choice(remedies).unwrap() }))
            }
            Effect::Request => {
                self.witness.sees_reply();
                Input::Replied(Ok(self.reply()))
            }
            Effect::Compact(_) if fails => Input::Compacted(Err(error)),
            Effect::Compact(_) if self.rng.bool() => {
                Input::Compacted(Ok((id, CompactionResult::Summary("notes".into()))))
            }
            Effect::Compact(_) => {
                self.feed(Input::Spent(Usage::default()));
                Input::Compacted(Ok((id, CompactionResult::Items(vec![self.opaque(OpaqueKind::Compaction)]))))
            }
            Effect::Assess { .. } if fails => Input::Assessed(Err("no such folder".into())),
            Effect::Assess { call, action: Action::Agent(request) } => self.assess_agent_call(&call, request),
            Effect::TimeWait { call, .. } => Input::WaitTimedOut { call },
            Effect::Assess { call, action } => {
                Input::Assessed(Ok(Box::new(assess(&call, &action, &settings))))
            }
            Effect::BeginFileTracking => Input::FileTrackingBegan(Some(json!(id))),
            Effect::RunHooks(request) => {
                let result = hooks::answer(&request, id, self.calm, &mut self.rng);
                self.feed(Input::HooksStarted(result.runs.clone()));
                if result.verdict == HookVerdict::Allow
                    && settings.judges_like(&self.machine.state().settings)
                {
                    self.witness.sees_yes_of_hook(hooks::call_of(&request));
                }
                Input::HooksEnded(result)
            }
            Effect::AutoReview(question) => return self.decide(question),
            Effect::CheckJobs(mut ids) => {
                let waking = &self.machine.state().jobs.waking;
                ids.retain(|id| waking.get(id) == Some(&true) || self.rng.bool());
                Input::JobsChecked(
                    ids.into_iter().map(|id| EndedJob { id, report: "ended".into() }).collect(),
                )
            }
            Effect::Run { id: call, .. } if self.rng.u8(..8) == 0 => Input::Finished {
                call,
                outcome: Outcome { job: Some(id), wakes: self.rng.u8(..4) > 0, ..Outcome::default() },
            },
            Effect::Run { id: call, .. } => {
                if self.rng.u8(..6) == 0 {
                    self.feed(Input::Notice(Notice { key: Some("folder".into()), text: "rules".into() }));
                }
                self.end_command(call.clone());
                Input::Finished {
                    call,
                    outcome: if fails { Outcome::failed(id) } else { Outcome::completed(id) },
                }
            }
            Effect::EndFileTracking => Input::FileTrackingEnded { files: Some(json!(id)), paths: Vec::new() },
            _ => unreachable!("{work:?} is no work"),
        };
        self.feed(input);
    }

    fn context(&mut self) -> PromptContext {
        let state = self.machine.state();
        let prefix = PromptPrefix {
            model: state.settings.model.clone(),
            provider: state.settings.provider.clone(),
            ..PromptPrefix::default()
        };
        let contexts = vec![
            (ContextKind::Permissions, format!("{:?}", state.settings.approvals)),
            (
                ContextKind::Project,
                self.rng.choice(["", "rules", "rules", "other rules"]).unwrap().to_owned(),
            ),
        ];
        let mut encoding = state.prompt.encoding().cloned().unwrap_or_default();
        if self.rng.u8(..8) == 0 {
            encoding.appends_updates = self.rng.bool();
            encoding.keeps_reasoning = self.rng.bool();
        }
        let effort = (self.rng.u8(..8) == 0).then(|| "high".to_owned());
        let options =
            RequestOptions { effort: effort.or(Some("low".to_owned())), ..RequestOptions::default() };
        let mut limits = Limits { compact_at: 250, repeats: 3, ..Limits::default() };
        if self.delegates {
            limits.compact_at = 1_000;
            limits.turn_tokens = Some(3_000);
        }
        // As the daemon does, it renews the prefix when that costs nothing.
        let is_new = state.prompt.cache_is_lost() || state.prompt.prefix().is_none_or(|old| **old != prefix);
        PromptContext { prefix: is_new.then_some(prefix), encoding, options, contexts, limits }
    }
}

/// What the daemon would find under `settings`.
pub fn assess(id: &str, action: &Action, settings: &Settings) -> Assessment {
    let call = match action {
        Action::Shell(shell) => {
            let command = Command {
                script: shell.script.clone(),
                cwd: settings.cwd.clone(),
                unconfined: (shell.escalated && !settings.has_full_access()).then(String::new),
                permissions: if settings.has_full_access() {
                    Permissions::default()
                } else {
                    shell.permissions.clone()
                },
                ..Command::default()
            };
            PreparedCall::Shell(PreparedShell { command, options: shell.options.clone() })
        }
        _ => {
            let is_read_only = settings.sandbox_in_force().mode() == Some(SandboxMode::ReadOnly);
            let paths = vec![settings.cwd.join(id)];
            PreparedCall::Patch(PreparedPatch {
                paths,
                denied: is_read_only.then(String::new),
                change: FileChange::Patch(String::new()),
                folder: settings.cwd.clone(),
            })
        }
    };
    let source = CommandExecutionSource::UnifiedExecStartup;
    let item = CommandExecutionItem { id: id.to_owned(), source, ..Default::default() };
    Assessment { item: ThreadItem::CommandExecution(item), call, rules: Rules::default() }
}
