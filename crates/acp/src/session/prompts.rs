//! The editor's prompts: messages and slash commands, each answered when its work has ended.

use agent_client_protocol::Error;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, StopReason};
use threadkeep_client::commands::{self, Outcome, Proposal};
use threadkeep_client::text::{escaped, fenced};
use threadkeep_client::{describe, message};
use threadkeep_protocol::{
    CodexErrorInfo, ThreadGoalStatus, Turn, TurnError, TurnInterruptParams, TurnStartParams, TurnStatus,
    UserInput,
};

use super::Session;
use crate::content::to_input;
use crate::{auth, failure, from_daemon, invalid, markdown};

pub type PromptResponder = Responder<acp::PromptResponse>;

/// A prompt that waits for a turn to end.
pub struct Prompt {
    /// `None` until its turn has begun.
    pub turn_id: Option<String>,
    pub responder: PromptResponder,
    pub cancelled: bool,
}

pub fn stop(responder: PromptResponder, reason: StopReason) {
    let _ = responder.respond(acp::PromptResponse::new(reason));
}

impl Session {
    pub(super) async fn prompt(&mut self, blocks: Vec<acp::ContentBlock>, responder: PromptResponder) {
        self.transcript.note_prompt();
        match blocks.into_iter().map(to_input).collect::<Result<Vec<_>, _>>() {
            Ok(input) if self.awaits_typed_answer() => self.take_typed_answer(&input, responder).await,
            Ok(input) => {
                let outcome = self.carry_out(input).await;
                self.conclude(outcome, Some(responder));
            }
            Err(error) => drop(responder.respond_with_error(error)),
        }
    }

    async fn carry_out(&mut self, input: Vec<UserInput>) -> Result<Outcome, Error> {
        let client = self.client().await?;
        if let Some((name, words)) = command_in(&input)? {
            if name == "skip" {
                return Ok(Outcome::Said("No question waits for an answer.".to_owned()));
            }
            match commands::run(&client, &self.state, name, &words).await.map_err(from_daemon)? {
                Outcome::Unknown => {}
                outcome => {
                    if let Outcome::Turn(id) = &outcome {
                        self.command_turn.clone_from(id);
                    }
                    return Ok(outcome);
                }
            }
        }
        let client_id = uuid::Uuid::now_v7().to_string();
        self.transcript.skip(client_id.clone());
        let params = TurnStartParams {
            thread_id: self.state.id(),
            input,
            client_user_message_id: Some(client_id),
            ..Default::default()
        };
        Ok(Outcome::Turn(Some(client.call(params).await.map_err(from_daemon)?.turn.id)))
    }

    /// Shows what came of a prompt, and answers it unless there is more to wait for.
    pub(super) fn conclude(&mut self, outcome: Result<Outcome, Error>, responder: Option<PromptResponder>) {
        match outcome {
            Ok(Outcome::Turn(turn_id)) => {
                return self.prompts.extend(responder.map(|responder| Prompt {
                    turn_id,
                    responder,
                    cancelled: false,
                }));
            }
            Ok(Outcome::Proposal(proposal)) => return self.propose(proposal, responder),
            Ok(Outcome::Quiet | Outcome::Unknown) => {}
            Ok(Outcome::Said(text)) => self.transcript.remark(&escaped(&text)),
            Ok(Outcome::Link { text, url }) => {
                self.transcript.remark(&format!("{}\n\n<{url}>", escaped(&text)))
            }
            Ok(Outcome::Report(report)) => self.transcript.remark(&markdown::report(&report)),
            Ok(Outcome::Diff(diff)) => self.transcript.remark(&fenced("diff", &diff)),
            Err(error) => {
                return match responder {
                    Some(responder) => drop(responder.respond_with_error(error)),
                    None => self.warn(&error.message),
                };
            }
        }
        self.flush();
        responder.into_iter().for_each(|responder| stop(responder, StopReason::EndTurn));
    }

    pub(super) async fn cancel(&mut self) {
        self.withdraw_proposals();
        for prompt in self.prompts.extract_if(.., |prompt| prompt.turn_id.is_none()) {
            stop(prompt.responder, StopReason::Cancelled);
        }
        self.prompts.iter_mut().for_each(|prompt| prompt.cancelled = true);
        let turn_id =
            self.prompts.last().and_then(|prompt| prompt.turn_id.clone()).or(self.running_turn.clone());
        if let (Some((client, _)), Some(turn_id)) = (&self.daemon, turn_id) {
            // This fails if the turn has just ended, and then there is nothing left to stop.
            let _ = client.call(TurnInterruptParams { thread_id: self.state.id(), turn_id }).await;
        }
    }

    pub(super) fn begin_turn(&mut self, id: String) {
        self.withdraw_proposals();
        for prompt in &mut self.prompts {
            prompt.turn_id.get_or_insert_with(|| id.clone());
        }
        self.running_turn = Some(id);
    }

    pub(super) fn end_turn(&mut self, turn: Turn) {
        self.running_turn = None;
        let is_its = |prompt: &mut Prompt| prompt.turn_id.as_ref() == Some(&turn.id);
        let mut prompts: Vec<_> = self.prompts.extract_if(.., is_its).collect();
        let was_cancelled = prompts.iter().any(|prompt| prompt.cancelled);
        let outcome = match &turn.error {
            _ if was_cancelled || turn.status == TurnStatus::Interrupted => Ok(StopReason::Cancelled),
            Some(error) => stop_reason(error),
            None => Ok(StopReason::EndTurn),
        };
        // The editor shows the error of its own prompt, and knows that it has cancelled.
        self.transcript.end_turn(&turn, was_cancelled || (outcome.is_err() && !prompts.is_empty()));
        self.flush();
        if matches!(outcome, Ok(StopReason::EndTurn)) {
            if self.goal_goes_on() {
                return self
                    .prompts
                    .extend(prompts.into_iter().map(|prompt| Prompt { turn_id: None, ..prompt }));
            }
            if let Some(proposal) = Proposal::of_plan(&self.state)
                && let Some(prompt) = prompts.pop()
            {
                self.propose(proposal, Some(prompt.responder));
            }
        }
        for prompt in prompts {
            let _ = prompt.responder.respond_with_result(outcome.clone().map(acp::PromptResponse::new));
        }
    }

    /// A prompt stays open from one of a goal's turns to the next, so that the editor offers to stop them.
    fn goal_goes_on(&self) -> bool {
        let is_active = self.state.goal.as_ref().is_some_and(|goal| goal.status == ThreadGoalStatus::Active);
        is_active && self.state.thread.waiting.is_none()
    }

    /// Answers the prompts that wait for a goal's next turn, if none is coming.
    pub(super) fn check_goal(&mut self) {
        if !self.goal_goes_on() {
            self.flush();
            for prompt in self.prompts.extract_if(.., |prompt| prompt.turn_id.is_none()) {
                stop(prompt.responder, StopReason::EndTurn);
            }
        }
    }

    pub(super) fn abandon_prompts(&mut self, why: &str) {
        for prompt in self.prompts.drain(..) {
            let _ = prompt.responder.respond_with_error(failure(why));
        }
    }
}

/// The slash command that a prompt is, with its words. Editors put context before or after what was typed.
fn command_in(input: &[UserInput]) -> Result<Option<(&str, String)>, Error> {
    let ends = [0, input.len().saturating_sub(1)].into_iter();
    let mut found = ends.filter_map(|index| Some((index, commands::parse(input.get(index)?.as_text()?)?)));
    let Some((index, (name, words))) = found.next() else { return Ok(None) };
    let mut words = words.to_owned();
    for part in &input[index + 1..] {
        match part {
            UserInput::Text { text, .. } => words += &format!(" {}", text.trim()),
            UserInput::Mention { path, .. } => words += &format!(" {}", message::mention(path)),
            _ => return Err(invalid("a slash command cannot take an image; send that in a message")),
        }
    }
    Ok(Some((name, words.trim().to_owned())))
}

/// The failures that ACP has a stop reason for. Any other is an error.
fn stop_reason(error: &TurnError) -> Result<StopReason, Error> {
    const FILTERS: [&str; 4] = ["content_filter", "refusal", "safety", "sensitive"];
    if let Some(reason) = error.message.strip_prefix(TurnError::CUT_SHORT).map(str::to_lowercase) {
        let is_filtered = FILTERS.iter().any(|filter| reason.starts_with(filter));
        return Ok(if is_filtered { StopReason::Refusal } else { StopReason::MaxTokens });
    }
    match error.codex_error_info {
        Some(CodexErrorInfo::ContextWindowExceeded) => Ok(StopReason::MaxTokens),
        Some(CodexErrorInfo::SessionBudgetExceeded) => Ok(StopReason::MaxTurnRequests),
        Some(CodexErrorInfo::Unauthorized) => Err(auth::required(&describe::error(error))),
        _ => Err(failure(describe::error(error))),
    }
}
