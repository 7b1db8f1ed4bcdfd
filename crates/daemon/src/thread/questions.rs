//! Putting open questions to clients or to the automatic reviewer, and taking the first answer.

use std::sync::Arc;

use serde_json::Value;
use threadkeep_agent::approval::{Access, Decision, Rule};
use threadkeep_agent::auto_review;
use threadkeep_agent::machine::{Input, warning};
use threadkeep_agent::state::QuestionId;
use threadkeep_protocol::{ApprovalsReviewer, ServerRequest, SessionSource};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

use super::Thread;
use super::approvals::{self, Choice};
use crate::connection::{Answer, Caller, Connection};
use crate::error::Error;
use crate::pools;
use crate::work::TurnContext;
use crate::work::auto_review::{ReviewRequest, failed, review};

/// An open question of the state, as it has been put to its reviewer.
pub struct PosedQuestion {
    reviewer: Reviewer,
    /// It closes with the question, so the log shows how long that waited.
    _span: Span,
    closed: DropGuard,
    /// The way to the running call that waits for the answer, if one does.
    pub(super) reply: Option<oneshot::Sender<Value>>,
}

enum Reviewer {
    Clients(AskedClients),
    /// Dropping it cancels the review.
    Automatic {
        _review: DropGuard,
    },
}

struct AskedClients {
    request: Box<ServerRequest>,
    /// Who has been asked and has not withdrawn, with the id of their request.
    asked: Vec<(Arc<Connection>, u64)>,
}

impl Thread {
    pub(super) fn ask_clients(&mut self, id: QuestionId) {
        let Some(request) = approvals::request(self.state(), id) else { return };
        self.pose(
            id,
            "user",
            Reviewer::Clients(AskedClients { request: Box::new(request), asked: Vec::new() }),
        );
        let subscribers = self.handle.subscribers.clone();
        let mut askable = subscribers.connections();
        askable.retain(|connection| self.may_ask(id, connection));
        // The model can do without an answer of its own asking, unless a restart has only put that off.
        let can_do_without = self.is_for_person(id) && id >= self.loaded_at;
        if can_do_without {
            // `exec` has no user, and one that detaches would leave with the question unread.
            askable.retain(|connection| connection.source() != SessionSource::Exec);
        }
        for connection in &askable {
            self.ask(id, connection);
        }
        // With no client a question waits. A client that cannot be asked would wait for its turn for ever, and a
        // connection would hold a running command that nobody watches.
        let access = self.state().questions.get(&id).and_then(|question| question.access());
        let holds_a_connection = matches!(access, Some(Access::Host(_)));
        if askable.is_empty()
            && (holds_a_connection || can_do_without || self.resources.nobody_can_be_asked())
        {
            let decision = approvals::unanswered(self.state(), id);
            self.spawn("decline", async move { Ok(vec![Input::Decided { question: id, decision }]) });
        }
    }

    fn is_for_person(&self, id: QuestionId) -> bool {
        self.state().questions.get(&id).is_some_and(|question| question.approval.subject.is_for_person())
    }

    /// A client that leaves approvals to the automatic reviewer may still have a user to put a question to.
    fn may_ask(&self, id: QuestionId, connection: &Connection) -> bool {
        self.is_for_person(id) || self.handle.subscribers.can_ask(connection)
    }

    pub(super) fn ask_auto_reviewer(&mut self, id: QuestionId) {
        let Some(question) = self.state().questions.get(&id) else { return };
        let described = auto_review::describe(self.state(), question);
        let own_messages = self.state().lineage().is_none().then(|| auto_review::user_messages(self.state()));
        let handle = self.handle.clone();
        let cancel = self.cancel.child_token();
        let turn = self.turn_context().map(|turn| TurnContext { cancel: cancel.clone(), ..turn });
        self.pose(id, "auto_review", Reviewer::Automatic { _review: cancel.drop_guard() });
        self.spawn("auto_review", async move {
            let reviewed = async {
                let messages = match own_messages {
                    Some(messages) => messages,
                    None => {
                        auto_review::user_messages(handle.threads.open(handle.tree_root()).await?.state())
                    }
                };
                review(turn?, ReviewRequest { question: id, text: auto_review::request(messages, described) })
                    .await
            };
            let reviewed = reviewed.await;
            Ok(reviewed.unwrap_or_else(|error| vec![failed(id, &error)]))
        });
    }

    fn pose(&mut self, id: QuestionId, name: &'static str, reviewer: Reviewer) {
        let span =
            self.span_in_turn(|turn| tracing::info_span!(parent: turn, "approval", id, reviewer = name));
        self.questions.insert(
            id,
            PosedQuestion {
                reviewer,
                _span: span,
                closed: CancellationToken::new().drop_guard(),
                reply: None,
            },
        );
    }

    /// A token that is cancelled when the question closes, for whatever reason.
    pub(super) fn when_closed(&self, id: QuestionId) -> Option<CancellationToken> {
        self.questions.get(&id).map(|posed| posed.closed.token().clone())
    }

    pub(super) fn close_question(&mut self, id: QuestionId) {
        if let Some(Reviewer::Clients(clients)) = self.questions.remove(&id).map(|posed| posed.reviewer) {
            for (connection, request) in clients.asked {
                connection.withdraw(self.id(), request);
            }
        }
    }

    pub(super) fn close_all_questions(&mut self) {
        for id in self.posed_ids() {
            self.close_question(id);
        }
    }

    fn posed_ids(&self) -> Vec<QuestionId> {
        self.questions.keys().copied().collect()
    }

    fn asked_clients(&mut self, id: QuestionId) -> Option<&mut AskedClients> {
        match &mut self.questions.get_mut(&id)?.reviewer {
            Reviewer::Clients(clients) => Some(clients),
            Reviewer::Automatic { .. } => None,
        }
    }

    /// Subscribes the caller, who gets the open questions after its response if it has not had them.
    pub(super) fn subscribe(&mut self, caller: &Caller, named_reviewer: Option<ApprovalsReviewer>) {
        let has_changed = self.handle.subscribers.subscribe(&caller.connection, named_reviewer);
        if has_changed && (!self.questions.is_empty() || self.state().family.has_running_children()) {
            caller.respond_here();
            self.ask_anew(&caller.connection);
        }
    }

    /// Puts the open questions to a client that has just joined, if it can be asked.
    pub fn ask_anew(&mut self, connection: &Arc<Connection>) {
        self.stop_asking(connection);
        self.review_questions(connection);
    }

    /// Sees to it that a client has those open questions of this thread and its descendants that it may be asked.
    pub fn review_questions(&mut self, connection: &Arc<Connection>) {
        self.review_childrens_questions(connection);
        if !self.handle.subscribers.has(connection) {
            return self.stop_asking(connection);
        }
        for id in self.posed_ids() {
            let asked = self.asked_clients(id).map_or(&[][..], |clients| &clients.asked);
            if asked.iter().all(|(other, _)| other.id != connection.id) && self.may_ask(id, connection) {
                self.ask(id, connection);
            }
        }
    }

    /// Clients that have gone are forgotten too.
    fn stop_asking(&mut self, connection: &Connection) {
        for posed in self.questions.values_mut() {
            let Reviewer::Clients(clients) = &mut posed.reviewer else { continue };
            let withdrawn =
                clients.asked.extract_if(.., |(asked, _)| asked.id == connection.id || !asked.is_open());
            for (asked, request) in withdrawn {
                asked.withdraw(&self.handle.id, request);
            }
        }
    }

    fn ask(&mut self, id: QuestionId, connection: &Arc<Connection>) {
        let reporter = self.reporter();
        let Some(clients) = self.asked_clients(id) else { return };
        let (request, answer) = connection.ask(&clients.request);
        clients.asked.push((connection.clone(), request));
        tokio::spawn(async move {
            // A client that leaves has not withdrawn: the question waits for whoever comes.
            if let Ok(answer) = answer.await
                && let Some(mut thread) = reporter.thread().await
            {
                thread.answered(id, request, answer).await;
            }
        });
    }

    async fn answered(&mut self, id: QuestionId, request: u64, answer: Answer) {
        let choice = answer.and_then(|answer| approvals::read_choice(self.state(), id, &answer));
        let Some(clients) = self.asked_clients(id) else { return };
        let Some(place) = clients.asked.iter().position(|(_, asked)| *asked == request) else { return };
        let connection = clients.asked[place].0.clone();
        if choice.is_none() {
            clients.asked.remove(place);
            if clients.asked.iter().any(|(other, _)| other.is_open()) {
                return;
            }
        }
        self.work_for_if_orphaned(&connection);
        let decision = match choice {
            None => approvals::unanswered(self.state(), id),
            Some(Choice::Decide(decision)) => decision,
            Some(Choice::Remember { rules, decision }) => {
                if let Err(error) = self.store_rules(rules).await {
                    let message = format!("Your answer counts only once, since it was not stored: {error}");
                    self.handle.subscribers.notify(&warning(self.id(), &message));
                }
                decision
            }
        };
        if let Decision::Answer(answer) = &decision
            && let Some(reply) = self.questions.get_mut(&id).and_then(|posed| posed.reply.take())
        {
            let _ = reply.send(answer.clone());
        }
        let _ = self.feed(None, [Input::Decided { question: id, decision }]).await;
    }

    async fn store_rules(&mut self, rules: Vec<Rule>) -> Result<(), Error> {
        let stored = self.turn_config()?.project_rules();
        Ok(pools::TURNS.run(move || stored.add(rules)).await?)
    }
}
