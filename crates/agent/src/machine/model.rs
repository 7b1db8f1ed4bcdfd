//! Asking the model: context first, then room in the window, then the request.

use threadkeep_protocol::{CodexErrorInfo, HookEventName, TurnError};

use super::{Activity, Effect, Machine, ModelFailure, PromptContext, Reply};
use crate::compaction::{self, CompactionRequest, CompactionResult};
use crate::conversation::{Part, PromptItem, RequestOptions, Role};
use crate::hooks::HookRequest;
use crate::log::{ContextKind, Entry, Notice, Output};
use crate::{context, text_calls};

/// The second round keeps no exchanges, so a third could free nothing.
const MAX_ROUNDS: u32 = 2;
const MAX_FAILED_REPLIES: u32 = 2;
const MAX_UNFINISHED_REPLIES: u32 = 20;
const CONTINUE: &str = "Continue from where you stopped.";

/// Why the history is to be compacted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CompactionReason {
    Asked,
    PastLimit,
    Overflow,
}

impl CompactionReason {
    /// Its name for hooks.
    fn trigger(self) -> &'static str {
        if self == Self::Asked { "manual" } else { "auto" }
    }
}

fn error(kind: CodexErrorInfo, message: String) -> TurnError {
    TurnError { message, codex_error_info: Some(kind), additional_details: None }
}

impl Machine {
    /// Begins an activity, ends the turn, or finds that there is nothing to compact.
    pub(super) fn ask_model(&mut self) {
        if self.end_turn_at_goals_budget() {
            return;
        }
        if !self.progress.context_is_current {
            return self.begin(
                Activity::PreparingContext(Box::new(self.state.settings.clone())),
                Effect::PrepareContext,
            );
        }
        if let Some(error) = self.runaway() {
            return self.fail(error);
        }
        if self.check_jobs() {
            return;
        }
        // Several APIs refuse an input that ends with the model's own words, or take them as a start to add to.
        if self.is_continuing_an_answer() {
            self.append(Entry::Task(CONTINUE.to_owned()));
        }
        self.log_options();
        if self.state.prompt.has_waiting() {
            self.append(Entry::Delivered);
        }
        let tokens = self.state.prompt.tokens();
        let reason = self.progress.wants_compaction.take().or(match self.window() {
            Some(window) if tokens >= window => Some(CompactionReason::Overflow),
            _ if tokens >= self.compact_at() && self.progress.rounds == 0 => {
                Some(CompactionReason::PastLimit)
            }
            _ => None,
        });
        let Some(reason) = reason else { return self.begin(Activity::Requesting, Effect::Request) };
        let keep_latest = self.progress.rounds == 0 && self.progress.fruitless_rounds == 0;
        match (compaction::cut(&self.state.prompt, self.compact_at(), keep_latest), reason) {
            (Some(cut), _)
                if self.progress.rounds < MAX_ROUNDS && self.progress.fruitless_rounds <= MAX_ROUNDS =>
            {
                let overflowing = reason == CompactionReason::Overflow;
                let window = self.window().unwrap_or(if overflowing {
                    tokens.max(self.state.prompt.estimate())
                } else {
                    tokens.max(self.compact_at()) * 5 / 4
                });
                let request = CompactionRequest { cut, window, overflowing };
                self.begin(Activity::Compacting(request.clone(), reason), Effect::Compact(request));
            }
            (None, CompactionReason::Asked) => self.warn("There is nothing to compact yet."),
            (None, CompactionReason::PastLimit) => self.begin(Activity::Requesting, Effect::Request),
            _ => self.fail(self.progress.too_large.clone().unwrap_or_else(|| self.no_room(tokens))),
        }
    }

    fn is_continuing_an_answer(&self) -> bool {
        let last = self.state.prompt.input.last().map(|slot| &*slot.item);
        self.state.active.as_ref().is_some_and(|active| active.wants_answer)
            && !self.state.prompt.has_waiting()
            && matches!(last, Some(PromptItem::Message { role: Role::Assistant, .. }))
    }

    fn log_options(&mut self) {
        let logged = self.state.prompt.options_in_force();
        // A turn that only compacts asks as the last one did, to be served from its cache.
        if logged.is_some() && self.progress.wants_compaction == Some(CompactionReason::Asked) {
            return;
        }
        let output_schema = self.state.turns.last().and_then(|turn| turn.output_schema.clone());
        let options = RequestOptions { output_schema, ..self.progress.options.clone() };
        if logged != Some(&options) {
            self.append(Entry::Options(Box::new(options)));
        }
    }

    pub(super) fn window(&self) -> Option<u64> {
        self.limits.window.into_iter().chain(self.learnt_window).min()
    }

    /// Leaves a fifth of a small window, and a tenth of a large one, for the answer.
    fn compact_at(&self) -> u64 {
        let within = |window: u64| window - (window / 10).max((window / 5).min(8_000));
        self.window().map_or(u64::MAX, within).min(self.limits.compact_at)
    }

    fn no_room(&self, tokens: u64) -> TurnError {
        let advice = self.limits.window_advice.as_deref().unwrap_or(
            "Shorten the message or AGENTS.md, turn off MCP tools, raise model_auto_compact_token_limit, or use a model with a larger window.",
        );
        let message = format!(
            "The instructions, tools and current request take about {tokens} tokens. That leaves no room in the context window, and compacting frees no more. {advice}"
        );
        error(CodexErrorInfo::ContextWindowExceeded, message)
    }

    pub(super) fn runaway(&self) -> Option<TurnError> {
        let active = self.state.active.as_ref()?;
        let repeats = active.failing.count;
        let why = if self.progress.unfinished_replies >= MAX_UNFINISHED_REPLIES {
            format!(
                "the model said {MAX_UNFINISHED_REPLIES} times in a row that it had more to do, and made no call"
            )
        } else if let Some(budget) = self.limits.turn_tokens
            && active.tokens >= budget
        {
            format!("it used {} tokens of its budget of {budget} (turn_token_budget)", active.tokens)
        } else if self.limits.repeats > 0 && repeats >= self.limits.repeats {
            format!("the model made the same failing call {repeats} times in a row (repeated_failure_limit)")
        } else {
            return None;
        };
        let message =
            format!("The turn was stopped because {why}. Continue it, or send a message, to go on.");
        Some(error(CodexErrorInfo::SessionBudgetExceeded, message))
    }

    pub(super) fn context_prepared(&mut self, context: Result<PromptContext, TurnError>) {
        let Some(Activity::PreparingContext(settings)) = self.progress.activity.take() else { return };
        if self.is_ending() || *settings != self.state.settings {
            return;
        }
        let PromptContext { prefix, encoding, options, mut contexts, limits } = match context {
            Ok(context) => context,
            Err(error) => return self.fail(error),
        };
        self.limits = limits;
        self.progress.options = options;
        self.progress.context_is_current = true;
        if let Some(prefix) = prefix {
            self.append(Entry::Prefix(prefix));
        }
        if self.state.prompt.encoding() != Some(&encoding) {
            self.append(Entry::Encoding(encoding));
        }
        contexts.push((ContextKind::Agent, self.state.lineage().map(context::sub_agent).unwrap_or_default()));
        for (kind, text) in contexts {
            let told = self.state.prompt.context(kind).unwrap_or_default();
            if told != text {
                let notice = if told.is_empty() { String::new() } else { kind.notice(&text) };
                self.append(Entry::Context { kind, notice, text });
            }
        }
    }

    pub(super) fn replied(&mut self, reply: Result<Reply, ModelFailure>) {
        self.progress.activity = None;
        match reply {
            Ok(Reply { outputs, usage, cut_short, goes_on }) => {
                self.progress.rounds = 0;
                self.progress.jobs_are_current = false;
                self.keep_what_helped();
                let has_calls = outputs.iter().any(|output| matches!(output.item, PromptItem::Call { .. }));
                if goes_on && !has_calls {
                    self.progress.unfinished_replies += 1;
                } else {
                    self.progress.unfinished_replies = 0;
                }
                self.progress.has_called |= has_calls;
                let is_answer = !has_calls && !goes_on && cut_short.is_none();
                // A notice that waits makes the turn go on after the reply.
                let failure = if is_answer { self.check_answer(&outputs).err() } else { None };
                if has_calls {
                    self.progress.failed_replies = 0;
                }
                self.append(Entry::Reply { outputs, usage });
                let cut_short = cut_short.map(|reason| format!("{}{reason}", TurnError::CUT_SHORT));
                if let Some(message) = cut_short.or(failure) {
                    self.fail(error(CodexErrorInfo::Other, message));
                }
            }
            Err(_) if self.is_ending() => {}
            Err(failure) => self.remedy(failure),
        }
    }

    /// Asks again after a reply that was meant as a call. The error ends the turn.
    fn check_answer(&mut self, outputs: &[Output]) -> Result<(), String> {
        let prefix = self.state.prompt.prefix().cloned().unwrap_or_default();
        let text: String =
            outputs.iter().flat_map(|output| output.item.parts()).filter_map(Part::as_text).collect();
        let is_empty = text.trim().is_empty();
        // An answer that has to fit a schema may well look like a call.
        let has_schema = self.state.turns.last().is_some_and(|turn| turn.output_schema.is_some());
        let has_done_nothing = !self.progress.has_called && self.progress.failed_replies == 0;
        let mut tool = text_calls::written_call(&text, &prefix.tools);
        if tool.is_none() && prefix.is_lean && !self.state.settings.planning {
            tool = text_calls::intended_command(&text, &prefix.tools, has_done_nothing);
        }
        let request = match tool {
            _ if is_empty => text_calls::request_after_empty_reply(&prefix.tools),
            Some(tool) if !has_schema => text_calls::request_for_real_call(tool),
            _ => return Ok(()),
        };
        self.progress.failed_replies += 1;
        if self.progress.failed_replies <= MAX_FAILED_REPLIES {
            self.give_notice(Notice { key: None, text: request });
        } else if is_empty {
            return Err("The model's answers are empty, as happens when the server cannot read a tool call or its output limit cuts one off. Raise that limit, or use another model.".to_owned());
        } else {
            self.warn("The model keeps writing its tool call as text, which is never run. Check that the server's chat template supports tools, or use another model.");
        }
        Ok(())
    }

    /// How many tokens of the user's earlier messages a compaction keeps. When room is short, work comes first.
    fn room_for_earlier_messages(&self) -> u64 {
        let room = self.compact_at().saturating_sub(self.state.prompt.prefix_tokens());
        let is_short = self.progress.rounds > 1 || self.progress.fruitless_rounds > 0;
        (room / if is_short { 32 } else { 8 }).min(compaction::MAX_EARLIER_MESSAGE_TOKENS)
    }

    /// For the hooks that may stop the compaction which is under way.
    pub fn hooks_before_compaction(&self) -> Option<HookRequest> {
        let Some(Activity::Compacting(_, reason)) = &self.progress.activity else { return None };
        Some(HookRequest::about(HookEventName::PreCompact, "trigger", reason.trigger()))
    }

    pub(super) fn compacted(&mut self, result: Result<(String, CompactionResult), TurnError>) {
        let Some(Activity::Compacting(request, reason)) = self.progress.activity.take() else { return };
        self.progress.rounds += 1;
        match result {
            Ok((id, result)) => {
                let (replacement, keep) =
                    compaction::replacement(&self.state, result, &request, self.room_for_earlier_messages());
                self.append(Entry::Compacted { id, replacement, keep });
                self.owe_hooks(HookRequest::about(HookEventName::PostCompact, "trigger", reason.trigger()));
                let is_fruitless = self.state.prompt.tokens() >= self.compact_at();
                self.progress.fruitless_rounds =
                    if is_fruitless { self.progress.fruitless_rounds + 1 } else { 0 };
                // The cache is lost anyway, so the tools and instructions may catch up.
                self.progress.context_is_current = false;
                self.progress.jobs_are_current = false;
            }
            Err(_) if self.is_ending() => {}
            Err(error)
                if reason == CompactionReason::PastLimit && self.progress.fruitless_rounds < MAX_ROUNDS =>
            {
                self.progress.fruitless_rounds += 1;
                self.warn(&format!(
                    "The history could not be compacted, and stays as it was: {}",
                    error.message
                ));
            }
            Err(error) => {
                let message =
                    format!("The history could not be compacted, and stays as it was: {}", error.message);
                self.fail(TurnError { message, ..error });
            }
        }
    }
}
