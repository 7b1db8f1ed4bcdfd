//! Where a turn waits for hooks, and what their verdicts do.
//!
//! The settings name the events that have hooks, so a thread with none starts no work and stores no entry for them.
//! A verdict is logged before it is acted on, and the log is what says whether one is still owed.

use serde_json::json;
use threadkeep_protocol::{
    HookEventName, HookOutputEntry, HookOutputEntryKind, HookPromptFragment, HookPromptItem, HookRunStatus,
    ThreadItem, TurnStatus, UserInput,
};

use super::calls::{Consent, Stage};
use super::{Activity, Effect, Machine};
use crate::approval::{Approval, Subject, Verdict};
use crate::hooks::{self, HookEntry, HookPoint, HookRequest, HookResult, HookVerdict};
use crate::log::{Entry, Message, Outcome, TurnKind};
use crate::state::NOT_RUN;
use crate::tools::Action;

const MAX_EXTENSIONS: u32 = 100;
const MAX_IDLE_EXTENSIONS: u32 = 10;
const WITHHELD: &str = "Its output is withheld, because the turn ended before the user's hook had seen it.";
const CUT_OFF: &str = "the daemon stopped while it ran";

/// Hooks that run as soon as the machine waits for nothing else.
#[derive(Debug)]
pub(super) enum DueHooks {
    /// The call keeps running, as far as the log says, until they have seen its result.
    AfterCall(String, Box<Outcome>),
    /// Nothing waits for their verdict.
    Event(HookRequest),
}

/// The hooks that the machine is waiting for.
#[derive(Debug, PartialEq)]
pub(super) struct RunningHooks {
    point: Option<HookPoint>,
    /// The result of the call that they are about, if it has run.
    outcome: Option<Outcome>,
}

impl Machine {
    fn has_hooks(&self, event: HookEventName) -> bool {
        self.state.settings.hooks.contains(&event)
    }

    /// A sub-agent's role. `None` for the user's own thread.
    fn agent_type(&self) -> Option<&str> {
        Some(self.state.lineage()?.role.as_ref().map_or("default", |role| &role.name))
    }

    fn run_hooks(&mut self, point: Option<HookPoint>, outcome: Option<Outcome>, mut request: HookRequest) {
        if let Some(agent_type) = self.agent_type() {
            request.input["agent_type"] = agent_type.into();
            request.input["agent_id"] = self.state.origin.id.clone().into();
            request.input["session_id"] = self.state.tree_root().into();
        }
        self.begin(
            Activity::RunningHooks(Box::new(RunningHooks { point, outcome })),
            Effect::RunHooks(request),
        );
    }

    /// Has the hooks of an event run before the turn goes on, if there are any.
    pub(super) fn owe_hooks(&mut self, request: HookRequest) {
        if self.has_hooks(request.event) {
            self.progress.due_hooks.push_back(DueHooks::Event(request));
        }
    }

    pub(super) fn run_due_hooks(&mut self) {
        while self.progress.activity.is_none() {
            match self.progress.due_hooks.pop_front() {
                None => return,
                // A turn that is ending cannot be interrupted again, so it waits for no hook that may take minutes.
                Some(DueHooks::Event(request))
                    if self.is_ending() && request.event != HookEventName::Interrupt => {}
                Some(DueHooks::Event(request)) => self.run_hooks(None, None, request),
                Some(DueHooks::AfterCall(id, outcome)) => self.run_hooks_after_call(id, *outcome),
            }
        }
    }

    pub(super) fn resumed(&mut self) {
        if self.has_hooks(HookEventName::SessionStart) && self.state.hooks.session_source.is_none() {
            self.append(Entry::Hook(HookEntry::Resumed));
        }
    }

    /// Messages keep their order, so one is held behind another even if the hooks have since gone.
    pub(super) fn add_message(&mut self, message: Message) {
        if self.has_hooks(HookEventName::UserPromptSubmit) || !self.state.hooks.held.is_empty() {
            self.progress.has_held_message = true;
            self.append(Entry::Hook(HookEntry::Held(Box::new(message))));
        } else {
            self.append(Entry::Message(Box::new(message)));
        }
    }

    /// The messages of an earlier turn wait for one in which the model is asked.
    fn has_message_to_judge(&self, wants_answer: bool) -> bool {
        !self.state.hooks.held.is_empty() && (wants_answer || self.progress.has_held_message)
    }

    fn session_start(&self) -> Option<HookRequest> {
        let source = self.state.hooks.session_source?;
        let (event, field, value) = match self.agent_type() {
            None => (HookEventName::SessionStart, "source", source),
            Some(_) if matches!(source, "compact" | "resume") => return None,
            Some(agent_type) => (HookEventName::SubagentStart, "agent_type", agent_type),
        };
        self.has_hooks(event).then(|| HookRequest::about(event, field, value))
    }

    pub(super) fn has_hooks_before_request(&self, wants_answer: bool) -> bool {
        !self.is_ending()
            && (self.has_message_to_judge(wants_answer) || (wants_answer && self.session_start().is_some()))
    }

    /// Begins an activity, or lets one message through.
    pub(super) fn run_hooks_before_request(&mut self) {
        if let Some(request) = self.session_start() {
            return self.run_hooks(Some(HookPoint::SessionStart), None, request);
        }
        let Some(message) = self.state.hooks.held.front() else { return };
        let event = HookEventName::UserPromptSubmit;
        if self.state.hooks.first_is_passed || !self.has_hooks(event) {
            return self.append(Entry::Message(Box::new(message.clone())));
        }
        let request = HookRequest::new(event, json!({"prompt": text_of(&message.input)}));
        self.run_hooks(Some(HookPoint::Message), None, request);
    }

    fn stop_event(&self) -> HookEventName {
        if self.agent_type().is_some() { HookEventName::SubagentStop } else { HookEventName::Stop }
    }

    pub(super) fn has_stop_hooks(&self) -> bool {
        self.has_hooks(self.stop_event())
            && self.state.hooks.has_new_reply
            && !self.is_ending()
            && self.state.active_turn().is_some_and(|record| record.kind != TurnKind::Review)
    }

    pub(super) fn run_stop_hooks(&mut self) {
        let answer = match self.state.active_turn().and_then(|record| record.last_answer()) {
            Some(ThreadItem::AgentMessage(answer)) => Some(&answer.text),
            _ => None,
        };
        let input =
            json!({"stop_hook_active": self.state.hooks.extensions > 0, "last_assistant_message": answer});
        let mut request = HookRequest::new(self.stop_event(), input);
        if let Some(agent_type) = self.agent_type() {
            request.names.push(agent_type.to_owned());
            request.input["agent_transcript_path"] = serde_json::Value::Null;
        }
        self.run_hooks(Some(HookPoint::Stop), None, request);
    }

    /// `None` for the user's own command, and where the event has no hooks.
    fn about_call(&self, event: HookEventName, id: &str) -> Option<HookRequest> {
        if !self.has_hooks(event) {
            return None;
        }
        let call = self.state.call(id).filter(|call| !call.is_by_user())?;
        Some(hooks::about_call(event, call, &self.action(id).ok()?, &self.state.jobs.running))
    }

    /// Whether the call is past its `PreToolUse` hooks. If not, they have been started, or the call has been ended.
    pub(super) fn passes_hooks(&mut self, id: &str) -> bool {
        match self.state.hooks.calls.get(id).map(|verdicts| verdicts.before.clone()) {
            // It is refused when it is judged, by which time the user can be shown what it was.
            Some(HookVerdict::Block(_))
                if matches!(self.action(id), Ok(Action::Shell(_) | Action::Patch(_))) =>
            {
                return true;
            }
            Some(HookVerdict::Block(reason)) => {
                self.finish(id.to_owned(), Outcome::declined(blocked(&reason)))
            }
            Some(HookVerdict::Stop) => self.finish(id.to_owned(), Outcome::declined(NOT_RUN)),
            // Such a call is never judged, so there is no question that it could become.
            Some(HookVerdict::Ask(reason)) if matches!(self.action(id), Ok(Action::Agent(_))) => {
                self.finish(id.to_owned(), Outcome::declined(unasked(&reason)))
            }
            Some(_) => return true,
            None => match self.about_call(HookEventName::PreToolUse, id) {
                Some(request) => self.run_hooks(Some(HookPoint::BeforeCall(id.to_owned())), None, request),
                None => return true,
            },
        }
        false
    }

    pub(super) fn as_rewritten_by_hooks(&self, id: &str, action: Action) -> Result<Action, String> {
        let updated = self.state.hooks.calls.get(id).and_then(|verdicts| verdicts.updated_input.as_ref());
        let (Some(input), Some(call)) = (updated, self.state.call(id)) else { return Ok(action) };
        let routes = self.state.prompt.prefix().map_or(&[][..], |prefix| &prefix.routes);
        hooks::rewrite(action, &call.name, input, routes)
    }

    fn hooks_reason_to_ask(&self, id: &str) -> Option<&String> {
        match &self.state.hooks.calls.get(id)?.before {
            HookVerdict::Ask(reason) => Some(reason),
            _ => None,
        }
    }

    /// A guard that failed, or that asks, makes a question of what would have run, whatever rule or grant covers it.
    pub(super) fn with_hooks_verdict(&self, id: &str, subject: &Subject, verdict: Verdict) -> Verdict {
        if let Some(HookVerdict::Block(reason)) =
            self.state.hooks.calls.get(id).map(|verdicts| &verdicts.before)
        {
            return Verdict::Refuse(blocked(reason));
        }
        let Some(reason) = self.hooks_reason_to_ask(id) else { return verdict };
        let can_ask = *subject != Subject::Harmless && subject.may_be_asked_about(&self.state.settings);
        match verdict {
            Verdict::Refuse(why) => Verdict::Refuse(why),
            Verdict::Ask(Some(other)) => Verdict::Ask(Some(format!("{other} {reason}"))),
            _ if can_ask => Verdict::Ask(Some(reason.clone())),
            _ => Verdict::Refuse(unasked(reason)),
        }
    }

    /// Puts a question to the hooks first, unless it is a hook's own.
    pub(super) fn ask_hooks_or_reviewer(&mut self, id: String, approval: Approval) {
        let is_for_hooks =
            matches!(approval.subject, Subject::Command(_) | Subject::Files { .. } | Subject::Mcp { .. })
                && self.hooks_reason_to_ask(&id).is_none()
                && self.state.hooks.calls.get(&id).is_none_or(|verdicts| !verdicts.is_left_to_reviewer);
        match self.about_call(HookEventName::PermissionRequest, &id) {
            Some(mut request) if is_for_hooks => {
                if let (Subject::Command(_), Some(input)) =
                    (&approval.subject, request.input["tool_input"].as_object_mut())
                {
                    input.insert("description".to_owned(), json!(approval.reason));
                }
                self.progress.stages.insert(id.clone(), Stage::AwaitingHooks(approval.subject));
                self.run_hooks(Some(HookPoint::Question(id)), None, request);
            }
            _ => self.ask(id, approval),
        }
    }

    pub(super) fn call_ended(&mut self, id: String, outcome: Outcome) {
        if self.has_hooks(HookEventName::PostToolUse) {
            self.progress.due_hooks.push_back(DueHooks::AfterCall(id, Box::new(outcome)));
        } else {
            self.finish(id, outcome);
        }
    }

    fn run_hooks_after_call(&mut self, id: String, outcome: Outcome) {
        let Some(mut request) = self.about_call(HookEventName::PostToolUse, &id) else {
            return self.finish(id, outcome);
        };
        request.input["tool_response"] = match &outcome.mcp_result {
            Some(result) => json!(result),
            // A result that is only text is not stored twice, but a hook expects it in a server's form.
            None if matches!(self.action(&id), Ok(Action::Mcp(_) | Action::McpByName(_))) => {
                json!({"content": [{"type": "text", "text": outcome.text()}]})
            }
            None if outcome.exit_code.is_some() => json!(outcome.output),
            None => json!(outcome.text()),
        };
        // Only the daemon knows whether a hook matches, so it is asked even in a turn that is ending.
        request.is_cancelled = self.is_ending();
        self.run_hooks(Some(HookPoint::AfterCall(id)), Some(outcome), request);
    }

    /// For hooks that the machine did not wait for.
    pub(super) fn hooks_reported(&mut self, result: HookResult) {
        self.log_verdict(None, &result);
    }

    fn log_verdict(&mut self, point: Option<HookPoint>, result: &HookResult) {
        // At these points, stopping concerns one message, or only the hooks that would have the turn go on.
        let is_narrow = matches!(point, Some(HookPoint::Message | HookPoint::Stop));
        if point.is_some() || !result.runs.is_empty() {
            self.append(Entry::Hook(HookEntry::Ended { point, result: Box::new(result.clone()) }));
        }
        if result.verdict == HookVerdict::Stop && !is_narrow && self.state.active.is_some() {
            self.end(TurnStatus::Interrupted, None);
        }
    }

    pub(super) fn hooks_ended(&mut self, result: HookResult) {
        let Some(Activity::RunningHooks(running)) = self.progress.activity.take() else { return };
        let RunningHooks { point, outcome } = *running;
        self.log_verdict(point.clone(), &result);
        match (point, outcome, &result.verdict) {
            (Some(HookPoint::AfterCall(id)), Some(mut outcome), verdict) => {
                outcome.told_instead = match verdict {
                    HookVerdict::Block(reason) => Some(reason.clone()),
                    HookVerdict::Unknown => Some(format!("{} {WITHHELD}", outcome.note).trim().to_owned()),
                    _ => None,
                };
                self.finish(id, outcome);
            }
            (Some(HookPoint::Question(id)), _, verdict) => self.question_answered_by_hooks(id, verdict),
            (Some(HookPoint::Stop), _, HookVerdict::Block(reason)) if !self.is_ending() => {
                self.extend(&result, reason)
            }
            _ => {}
        }
    }

    fn question_answered_by_hooks(&mut self, id: String, verdict: &HookVerdict) {
        // The stage is gone if the settings have changed, and with it the question that a yes was for.
        let stage = self.progress.stages.remove(&id);
        match (verdict, stage) {
            (HookVerdict::Allow, Some(Stage::AwaitingHooks(subject))) => {
                self.progress.stages.insert(id, Stage::Approved(Consent { subject, grant: None }));
            }
            (HookVerdict::Block(reason), _) if self.state.call(&id).is_some_and(|call| call.is_open()) => {
                self.finish(id, Outcome::declined(blocked(reason)))
            }
            _ => {}
        }
    }

    /// Gives the model what the `Stop` hooks want of it.
    fn extend(&mut self, result: &HookResult, reason: &str) {
        let hooks = &self.state.hooks;
        if hooks.extensions > MAX_EXTENSIONS || hooks.idle_extensions > MAX_IDLE_EXTENSIONS {
            let count = hooks.extensions - 1;
            return self.warn(&format!(
                "The turn ends though a hook objects, since hooks have made it go on {count} times."
            ));
        }
        let mut fragments = Vec::new();
        for run in &result.runs {
            let fragment =
                |text: &str| HookPromptFragment { text: text.to_owned(), hook_run_id: run.id.clone() };
            fragments.extend(run.texts(HookOutputEntryKind::Feedback).map(fragment));
        }
        let first = result.runs.first().map_or("hook", |run| &run.id);
        if fragments.is_empty() {
            fragments.push(HookPromptFragment { text: reason.to_owned(), hook_run_id: first.to_owned() });
        }
        let item = HookPromptItem { id: format!("{first}-prompt"), fragments };
        self.append(Entry::Shown(Box::new(ThreadItem::HookPrompt(item))));
        self.append(Entry::Task(format!("A hook of the user's says that you are not done:\n{reason}")));
    }

    /// Closes the runs whose ends nobody will report.
    pub(super) fn abandon_hooks(&mut self) {
        let mut runs = self.state.hooks.running.clone();
        for run in &mut runs {
            run.status = HookRunStatus::Failed;
            run.entries.push(HookOutputEntry { kind: HookOutputEntryKind::Error, text: CUT_OFF.to_owned() });
        }
        self.hooks_reported(HookResult { runs, verdict: HookVerdict::Unknown, updated_input: None });
    }
}

fn unasked(reason: &str) -> String {
    format!("Not done: this needs a yes that nobody can be asked for. {reason}")
}

fn blocked(reason: &str) -> String {
    format!("Not done: a hook of the user's blocked this. {reason}")
}

fn text_of(input: &[UserInput]) -> String {
    input.iter().filter_map(UserInput::as_text).collect::<Vec<_>>().join("\n")
}
