//! Asking the editor's user, and passing the answer on: approvals, forms, and what a command proposes.

use agent_client_protocol::v1::schema::{self as acp, RequestPermissionOutcome, SessionUpdate, StopReason};
use agent_client_protocol::{Error, is_connection_terminated, is_incoming_transport_closed};
use serde_json::Value;
use threadkeep_client::approval::{self, Approval, Asked, ChoiceKind};
use threadkeep_client::browser;
use threadkeep_client::commands::{Outcome, Proposal, ProposalChoice};
use threadkeep_client::form::Form;
use threadkeep_client::text::escaped;
use threadkeep_protocol::{RequestId, RpcError, ServerRequest, UserInput};
use tokio::task::AbortHandle;

use super::prompts::{PromptResponder, stop};
use super::{Done, Session};
use crate::permission::{self, OTHER, Permission, REJECT};
use crate::{elicitation, from_daemon, markdown};

/// A question that the editor is showing.
pub struct Asking {
    topic: Topic,
    /// Takes the buttons away in an editor that does not know `$/cancel_request`.
    settled: Option<SessionUpdate>,
    waiting: AbortHandle,
}

enum Topic {
    Approval(RequestId, Approval),
    Form(RequestId, Form),
    /// With the prompt that stays open until it is answered.
    Proposal(Vec<ProposalChoice>, Option<PromptResponder>),
}

/// What the editor's user did with a question.
pub enum Answer {
    Picked(String),
    Filled(acp::ElicitationAction),
    Cancelled,
}

impl Session {
    pub(super) async fn ask(&mut self, id: RequestId, request: ServerRequest) {
        match approval::asked(&request) {
            Some(Asked::Approval(approval)) => {
                match self.permission_for(&approval, request.thread_id()).await {
                    Some(permission) => self.ask_permission(permission, Topic::Approval(id, approval)),
                    None => self.abstain(id).await,
                }
            }
            Some(Asked::Form(form)) => self.ask_form(id, form),
            None => self.abstain(id).await,
        }
    }

    /// `None` if the action cannot be shown.
    async fn permission_for(&mut self, approval: &Approval, thread_id: &str) -> Option<Permission> {
        let (features, cwd) = (self.editor.features(), self.state.cwd.clone());
        let item_id = approval.item_id.as_deref();
        if thread_id == self.state.thread.id {
            let subject = match item_id {
                Some(id) => Some(self.transcript.open_item(id)?),
                None => None,
            };
            return Some(permission::of_approval(approval, subject, None, &cwd, features));
        }
        let client = self.client().await.ok()?;
        let agent = approval::sub_agent(&client, thread_id, item_id).await.ok()?;
        let is_whole = agent.item.is_some() == item_id.is_some();
        is_whole.then(|| {
            permission::of_approval(approval, agent.item.as_ref(), Some(&agent.name), &cwd, features)
        })
    }

    pub(super) fn propose(&mut self, proposal: Proposal, responder: Option<PromptResponder>) {
        self.transcript.remark(&markdown::proposal(&proposal));
        if proposal.choices.is_empty() {
            return self.conclude(Ok(Outcome::Quiet), responder);
        }
        let permission = permission::of_proposal(&proposal, self.editor.features());
        self.ask_permission(permission, Topic::Proposal(proposal.choices, responder));
    }

    /// Uses the editor's own forms if it has them, else its buttons, and else the next message.
    fn ask_form(&mut self, id: RequestId, form: Form) {
        let features = self.editor.features();
        if features.shows_forms
            && let Some(request) = elicitation::request(&self.id, &form)
        {
            self.flush();
            let answer = self.editor.elicit(request);
            let answer = async { Ok(Answer::Filled(answer.await?.action)) };
            return self.wait_for(answer, Topic::Form(id, form), None);
        }
        match permission::of_field(&form) {
            Some(permission) if !features.abridges_questions => {
                self.ask_permission(permission, Topic::Form(id, form))
            }
            _ => self.ask_by_message(id, form),
        }
    }

    fn ask_by_message(&mut self, id: RequestId, form: Form) {
        self.typed_answers.push_back((id, form));
        if self.typed_answers.len() == 1 {
            self.show_typed_question();
        }
    }

    /// An editor cancels an open prompt before it sends another, so the prompts end here though the turn goes on.
    fn show_typed_question(&mut self) {
        let Some((_, form)) = self.typed_answers.front() else { return };
        self.transcript.remark(&markdown::question(form));
        self.flush();
        self.prompts.drain(..).for_each(|prompt| stop(prompt.responder, StopReason::EndTurn));
    }

    pub(super) fn awaits_typed_answer(&self) -> bool {
        !self.typed_answers.is_empty()
    }

    pub(super) async fn take_typed_answer(&mut self, input: &[UserInput], responder: PromptResponder) {
        let Some((id, mut form)) = self.typed_answers.pop_front() else { return };
        let text = input.iter().filter_map(UserInput::as_text).collect::<Vec<_>>().join("\n");
        let is_skipped = text.trim() == "/skip";
        let waits = self.running_turn.clone().map_or(Outcome::Quiet, |turn| Outcome::Turn(Some(turn)));
        if is_skipped && form.current().is_some_and(|field| !field.is_optional) {
            self.respond(id, form.refusal()).await;
        } else if let Err(problem) = form.fill(if is_skipped { "" } else { &text }) {
            self.typed_answers.push_front((id, form));
            return self.conclude(Ok(Outcome::Said(problem.to_owned())), Some(responder));
        } else if form.current().is_some() {
            self.typed_answers.push_front((id, form));
        } else {
            self.respond(id, form.answer()).await;
        }
        self.conclude(Ok(waits), Some(responder));
        self.show_typed_question();
    }

    fn ask_permission(&mut self, permission: Permission, topic: Topic) {
        if permission.is_new {
            self.transcript.push(SessionUpdate::ToolCall(permission.call.clone()));
        }
        self.flush();
        let request =
            acp::RequestPermissionRequest::new(self.id.clone(), permission.call.into(), permission.options);
        let answer = self.editor.ask(request);
        let answer = async {
            Ok(match answer.await?.outcome {
                RequestPermissionOutcome::Selected(chosen) => Answer::Picked(chosen.option_id.to_string()),
                _ => Answer::Cancelled,
            })
        };
        self.wait_for(answer, topic, Some(SessionUpdate::ToolCallUpdate(permission.settled)));
    }

    fn wait_for(
        &mut self,
        answer: impl Future<Output = Result<Answer, Error>> + Send + 'static,
        topic: Topic,
        settled: Option<SessionUpdate>,
    ) {
        self.questions_asked += 1;
        let number = self.questions_asked;
        let waiting = self.tasks.spawn(async move { Done::Answered(number, answer.await) });
        self.asking.insert(number, Asking { topic, settled, waiting });
    }

    pub(super) async fn answered(&mut self, number: u64, answer: Result<Answer, Error>) {
        // An editor that quits has not refused: the question waits for whoever comes next.
        if answer
            .as_ref()
            .is_err_and(|error| is_incoming_transport_closed(error) || is_connection_terminated(error))
        {
            return;
        }
        let Some(Asking { topic, settled, .. }) = self.asking.remove(&number) else { return };
        settled.into_iter().for_each(|update| self.update(update));
        match (topic, answer) {
            (Topic::Approval(id, approval), Ok(Answer::Cancelled)) => {
                self.respond(id, approval.on_cancel).await
            }
            (Topic::Approval(id, approval), Ok(Answer::Picked(option))) => {
                self.approve(id, approval, &option).await
            }
            (Topic::Form(id, form), Ok(answer)) => self.fill(id, form, answer).await,
            (Topic::Approval(id, _) | Topic::Form(id, _), _) => self.abstain(id).await,
            (Topic::Proposal(choices, responder), Ok(Answer::Picked(option))) => {
                let outcome = match choices.into_iter().find(|choice| option == choice.key.to_string()) {
                    Some(choice) => self.take_step(choice).await,
                    None => Ok(Outcome::Said("Nothing was changed.".to_owned())),
                };
                self.conclude(outcome, responder);
            }
            (Topic::Proposal(_, responder), _) => {
                responder.into_iter().for_each(|responder| stop(responder, StopReason::Cancelled));
            }
        }
    }

    /// An option that was not offered is no consent.
    async fn approve(&mut self, id: RequestId, approval: Approval, option: &str) {
        let mut choices = approval.choices.into_iter();
        let Some(choice) = choices.find(|choice| permission::option_id(&choice.kind) == option) else {
            return self.abstain(id).await;
        };
        if let Some(url) = approval.opens.filter(|_| choice.kind == ChoiceKind::Once)
            && !browser::open(&url)
        {
            self.transcript.remark(&format!("Open this address: {}", escaped(&url)));
        }
        self.respond(id, choice.answer).await;
    }

    async fn fill(&mut self, id: RequestId, mut form: Form, answer: Answer) {
        match answer {
            Answer::Filled(acp::ElicitationAction::Accept(given)) => {
                self.respond(id, elicitation::answer(&form, &given)).await;
            }
            Answer::Picked(option) if option == OTHER => self.ask_by_message(id, form),
            Answer::Picked(option) if option != REJECT => {
                match form.fill(&permission::label_of(&form, &option)) {
                    Ok(said) => self.transcript.remark(&format!("*Your answer: {}*", escaped(&said))),
                    Err(_) => return self.abstain(id).await,
                }
                if form.current().is_some() {
                    self.ask_form(id, form)
                } else {
                    self.respond(id, form.answer()).await
                }
            }
            _ => self.respond(id, form.refusal()).await,
        }
    }

    async fn take_step(&mut self, choice: ProposalChoice) -> Result<Outcome, Error> {
        let client = self.client().await?;
        choice.step.take(&client, &self.state).await.map_err(from_daemon)
    }

    /// If the connection is lost, the next one is asked again.
    async fn respond(&mut self, id: RequestId, answer: Value) {
        if let Some((client, _)) = &self.daemon {
            let _ = client.respond(id, answer).await;
        }
    }

    /// Leaves a request to the thread's other clients.
    async fn abstain(&mut self, id: RequestId) {
        if let Some((client, _)) = &self.daemon {
            let error = RpcError::new(RpcError::INTERNAL_ERROR, "the editor gave no answer");
            let _ = client.respond_error(id, error).await;
        }
    }

    /// Takes back the question for one of the daemon's requests, or for all of them.
    pub(super) fn withdraw(&mut self, request: Option<&RequestId>) {
        let is_meant = |id: &RequestId| request.is_none_or(|request| request == id);
        let was_shown = self.typed_answers.front().is_some_and(|(id, _)| is_meant(id));
        self.typed_answers.retain(|(id, _)| !is_meant(id));
        if was_shown {
            self.transcript.remark("*That question needs no answer any more.*");
            self.show_typed_question();
        }
        self.withdraw_where(
            |topic| matches!(topic, Topic::Approval(id, _) | Topic::Form(id, _) if is_meant(id)),
        );
    }

    /// A preview is of a thread that has not moved on.
    pub(super) fn withdraw_proposals(&mut self) {
        self.withdraw_where(|topic| matches!(topic, Topic::Proposal(..)));
    }

    fn withdraw_where(&mut self, is_meant: impl Fn(&Topic) -> bool) {
        let meant: Vec<_> = self.asking.extract_if(|_, asking| is_meant(&asking.topic)).collect();
        for (_, Asking { topic, settled, waiting }) in meant {
            waiting.abort();
            settled.into_iter().for_each(|update| self.update(update));
            if let Topic::Proposal(_, Some(responder)) = topic {
                stop(responder, StopReason::Cancelled);
            }
        }
    }
}
