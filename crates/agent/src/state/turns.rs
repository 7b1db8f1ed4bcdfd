//! How entries build turns, their items and the prompt.

use threadkeep_protocol::{
    AgentMessageItem, ContextCompactionItem, MessagePhase, ThreadItem, Turn, TurnError, TurnStatus,
    UserInput, UserMessageItem,
};

use super::{ActiveTurn, Call, Change, Question, State, TurnRecord};
use crate::conversation::{OpaqueKind, Part, PromptItem, Role, Usage};
use crate::log::{Entry, Message, Notice, Output, Record, Repair, TurnKind};
use crate::{compaction, context, proposal};

impl State {
    pub(super) fn apply_to_conversation(&mut self, Record { at, entry }: Record, changes: &mut Vec<Change>) {
        if self.active.is_none() && matches!(entry, Entry::Message(_) | Entry::Reply { .. }) {
            self.start_turn(format!("recovered-{}", self.next_seq), TurnKind::Chat, at, changes);
        }
        if matches!(
            entry,
            Entry::Context { .. }
                | Entry::JobNews { .. }
                | Entry::Options(_)
                | Entry::Delivered
                | Entry::Reply { .. }
                | Entry::Compacted { .. }
        ) && !self.calls().iter().all(Call::awaits_its_turn)
        {
            self.abandon_calls(at, changes);
        }
        if matches!(entry, Entry::Created(_) | Entry::Rewound { .. }) {
            self.close_all_questions(changes);
        }
        self.apply_to_wakes(&entry);
        self.hooks.note(&entry);
        match entry {
            // A fork of a running turn does not inherit the running.
            Entry::Created(origin) => {
                self.end_turn(TurnStatus::Interrupted, None, at, changes);
                if origin.lineage.is_some() {
                    self.leave_parents_work_behind();
                }
            }
            Entry::Settings(_) | Entry::GitInfo(_) | Entry::Named(_) | Entry::Archived(_) => {}
            Entry::TurnStarted { id, kind } => self.start_turn(id, kind, at, changes),
            Entry::TurnEnded { status, error } => self.end_turn(status, error, at, changes),
            Entry::Prefix(prefix) => {
                changes.extend(self.prompt.set_prefix(prefix, at).map(prefix_broke));
            }
            Entry::Encoding(encoding) => {
                let warn = self.prompt.may_be_cached();
                changes.extend(
                    self.prompt.set_encoding(encoding).map(|cause| Change::PrefixBroke { cause, warn }),
                );
            }
            Entry::Options(options) => changes.extend(self.prompt.set_options(*options).map(prefix_broke)),
            Entry::Context { kind, notice, text } => self.prompt.set_context(kind, &notice, text),
            Entry::Message(message) => self.add_message(*message, changes),
            Entry::Task(text) => self.add_request(vec![Part::text(text)]),
            Entry::Notice(Notice { key, text }) => {
                self.notices.extend(key.map(|key| (key, text.clone())));
                self.prompt.queue(PromptItem::text(Role::User, text));
            }
            Entry::Delivered => {
                self.prompt.deliver();
                self.family.has_news = false;
            }
            Entry::Reply { outputs, usage } => self.add_reply(outputs, usage, changes),
            Entry::Imported(items) => self.prompt.import(items),
            Entry::Shown(item) => self.show_whole(*item, changes),
            Entry::Spent(usage) => self.spend(usage, changes),
            Entry::JobNews { ended, text } => self.add_job_news(&ended, text),
            Entry::JobExited { id, wakes } => self.jobs.note_exit(&id, wakes),
            Entry::Queue(_) | Entry::Goal(_) | Entry::Paused | Entry::Detached(_) | Entry::Setup(_) => {}
            Entry::QuotaWait(wait) => {
                if let Some(active) = &mut self.active {
                    active.quota_waits += u32::from(wait.is_some());
                    active.quota_wait = wait;
                }
            }
            Entry::MailSent(outgoing) => self.note_mail_sent(&outgoing),
            Entry::MailDelivered { .. } | Entry::MailReturned { notice: None, .. } => {}
            Entry::MailReturned { notice: Some(text), .. } => {
                self.tell_model(context::agent_news(&text), false)
            }
            Entry::MailReceived { mail, wakes } => self.read_mail(*mail, wakes, changes),
            Entry::UserCommand { id, arguments } => self.open_call(Call::by_user(id, arguments)),
            Entry::CallShown { id, item } => self.show_call(&id, *item, changes),
            Entry::CallAsked { id, approval } => {
                self.open_question(Question { call: id, approval: *approval, asked_at: at });
            }
            Entry::QuestionClosed(question) => self.close_question(question, changes),
            Entry::Granted(grant) => self.grants.push(grant),
            Entry::CallStarted { id, grant } => self.start_call(&id, grant, at, changes),
            Entry::CallFinished { id, outcome } => self.finish_call(&id, *outcome, at, changes),
            Entry::Hook(entry) => self.apply_hook_entry(entry, changes),
            Entry::FileTrackingBegan(tracking) => {
                if let Some(active) = &mut self.active {
                    active.file_tracking = Some(tracking);
                }
            }
            Entry::FileTrackingEnded { files, paths } => {
                if !paths.is_empty() {
                    changes.push(Change::Touched(paths.join("\n")));
                }
                if let (Some(active), Some(last)) = (&mut self.active, self.turns.last_mut()) {
                    active.file_tracking = None;
                    last.files.extend(files);
                }
            }
            Entry::Compacted { id, replacement, keep } => {
                self.compacted_history.extend(compaction::replaced_items(&self.prompt, keep));
                self.notices.clear();
                self.prompt.compact(replacement, keep);
                self.jobs.note_compaction();
                let item = ContextCompactionItem { id, failed: false };
                self.show_whole(ThreadItem::ContextCompaction(item), changes);
                changes.push(Change::PrefixBroke { cause: "the history was compacted", warn: false });
            }
            Entry::Repaired(repair) => {
                let warn = self.prompt.repair(&repair);
                let cause = match repair {
                    Repair::Encrypted => "the endpoint rejected encrypted reasoning, which was dropped",
                    Repair::Images | Repair::SomeImages(_) => {
                        "an image that the endpoint rejected was dropped"
                    }
                };
                changes.push(Change::PrefixBroke { cause, warn });
            }
            // It changed only files.
            Entry::Rewound { to, .. } if to >= self.next_seq => {}
            Entry::Rewound { .. } => changes
                .push(Change::PrefixBroke { cause: "turns were reverted or brought back", warn: false }),
        }
    }

    fn start_turn(&mut self, id: String, kind: TurnKind, at: i64, changes: &mut Vec<Change>) {
        self.end_turn(TurnStatus::Interrupted, None, at, changes);
        let continues = matches!(kind, TurnKind::Continuation | TurnKind::Wake);
        let output_schema = match self.turns.last() {
            Some(last) if continues => last.output_schema.clone(),
            _ => None,
        };
        // A child is woken by each task that it gets.
        let woken = (kind == TurnKind::Wake && self.lineage().is_none()).then_some(true);
        let turn = Turn { id, started_at: Some(at / 1000), woken, ..Turn::default() };
        self.turns.push(TurnRecord {
            turn,
            kind,
            seq: self.next_seq,
            started_at: at,
            output_schema,
            files: Vec::new(),
        });
        self.active =
            Some(ActiveTurn { wants_answer: continues, has_message: continues, ..ActiveTurn::default() });
        changes.push(Change::TurnStarted);
        self.show_mail(changes);
    }

    fn end_turn(&mut self, status: TurnStatus, error: Option<TurnError>, at: i64, changes: &mut Vec<Change>) {
        self.abandon_calls(at, changes);
        if let (Some(active), Some(TurnRecord { turn, started_at, .. })) =
            (self.active.take(), self.turns.last_mut())
        {
            self.family.tokens_after_turn = active.tokens;
            turn.status = status;
            turn.error = error;
            turn.completed_at = Some(at / 1000);
            turn.duration_ms = Some((at - *started_at).max(0));
            changes.push(Change::TurnEnded);
        }
    }

    fn add_message(&mut self, message: Message, changes: &mut Vec<Change>) {
        let Message { id, client_id, input, attachments, output_schema } = message;
        let inline = input.iter().filter_map(|input| match input {
            UserInput::Text { text, .. } => Some(Part::text(text)),
            UserInput::Image { url } => Some(Part::ImageUrl(url.clone())),
            UserInput::LocalImage { .. } | UserInput::Skill { .. } | UserInput::Mention { .. } => None,
        });
        let parts: Vec<_> = inline.chain(attachments).collect();
        if let Some(last) = self.turns.last_mut() {
            last.turn.woken = None;
            if output_schema.is_some() {
                last.output_schema = output_schema;
            }
        }
        self.add_request(parts);
        self.show_whole(ThreadItem::UserMessage(UserMessageItem { id, client_id, content: input }), changes);
    }

    pub(super) fn add_request(&mut self, parts: Vec<Part>) {
        let Some(active) = &mut self.active else { return };
        if !active.has_message {
            self.prompt.request.clear();
        }
        active.has_message = true;
        active.wants_answer = true;
        active.failing = Default::default();
        active.quota_waits = 0;
        self.family.has_news = true;
        let message =
            self.prompt.queue(PromptItem::Message { role: Role::User, parts, phase: None, native: None });
        self.prompt.request.push(message);
    }

    fn add_reply(&mut self, outputs: Vec<Output>, usage: Option<Usage>, changes: &mut Vec<Change>) {
        self.family.fork_point = self.next_seq;
        // OpenAI rejects reasoning that is sent back without the item that it led to.
        let is_reasoning =
            |output: &&Output| matches!(output.item, PromptItem::Opaque { kind: OpaqueKind::Reasoning, .. });
        let sent_back = outputs.len() - outputs.iter().rev().take_while(is_reasoning).count();
        for (index, Output { id, item, shown }) in outputs.into_iter().enumerate() {
            match (&item, shown) {
                (PromptItem::Call { call_id, name, arguments, .. }, _) => {
                    self.open_call(Call::by_model(id, call_id, name, arguments))
                }
                (PromptItem::Message { parts, phase, .. }, plan) => {
                    let mut text: String = parts.iter().filter_map(Part::as_text).collect();
                    if plan.is_some() {
                        text = proposal::split(&text).words;
                    }
                    if plan.is_none() || !text.is_empty() {
                        self.show_whole(agent_message(id, text, phase.as_deref()), changes);
                    }
                    if let Some(plan) = plan {
                        self.show_whole(plan, changes);
                    }
                }
                (_, Some(shown)) => self.show_whole(shown, changes),
                (_, None) => {}
            }
            if index < sent_back {
                self.prompt.push(item);
            }
        }
        self.prompt.answered(usage);
        if let Some(active) = &mut self.active {
            active.quota_waits = 0;
            active.wants_answer =
                !active.calls.iter().all(Call::awaits_its_turn) || self.prompt.has_waiting();
        }
        if let Some(usage) = usage {
            self.last_usage = usage;
            self.spend(usage, changes);
        }
    }

    fn spend(&mut self, usage: Usage, changes: &mut Vec<Change>) {
        if let Some(active) = &mut self.active {
            active.tokens = active.tokens.saturating_add(usage.total());
        }
        changes.push(Change::Spent(usage));
    }

    pub(super) fn show(&mut self, item: ThreadItem, changes: &mut Vec<Change>) -> Option<usize> {
        let items = &mut self.turns.last_mut()?.turn.items;
        items.push(item);
        changes.push(Change::ItemStarted(items.len() - 1));
        Some(items.len() - 1)
    }

    pub(super) fn show_whole(&mut self, item: ThreadItem, changes: &mut Vec<Change>) {
        let index = self.show(item, changes);
        changes.extend(index.map(Change::ItemCompleted));
    }
}

fn prefix_broke(cause: &'static str) -> Change {
    Change::PrefixBroke { cause, warn: true }
}

fn agent_message(id: String, text: String, phase: Option<&str>) -> ThreadItem {
    let phase = match phase {
        Some("commentary") => Some(MessagePhase::Commentary),
        Some("final_answer") => Some(MessagePhase::FinalAnswer),
        _ => None,
    };
    ThreadItem::AgentMessage(AgentMessageItem { id, text, phase })
}
