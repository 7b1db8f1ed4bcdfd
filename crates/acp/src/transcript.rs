//! Turns items and deltas into session updates. ACP can only append text, so this remembers what the
//! editor has, and a snapshot of the thread yields just what is new to it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    self as acp, ContentChunk, SessionUpdate, ToolCall, ToolCallUpdate, ToolCallUpdateFields,
};
use threadkeep_client::item::{Description, describe};
use threadkeep_client::text::{printable, printable_piece};
use threadkeep_protocol::{ThreadItem, Turn, TurnPlanStep, TurnPlanStepStatus, TurnStatus};

use crate::content::to_block;
use crate::tool_call::{tool_call, verbatim};

/// An update replaces a call's whole content, so a running command shows only this much of its end.
const LIVE_OUTPUT_BYTES: usize = 8 << 10;

/// One stream of text within an item.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Answer,
    Summary(i64),
    Reasoning(i64),
}

#[derive(Default)]
struct OpenItem {
    text: HashMap<Part, String>,
    call: Option<ToolCall>,
    output: String,
    output_is_unsent: bool,
}

/// Turns a thread's items and deltas into updates, and remembers what the editor already has.
#[derive(Default)]
pub struct Transcript {
    /// The updates that are ready to be sent to the editor.
    pub updates: Vec<SessionUpdate>,
    /// Titles name files relative to this.
    pub cwd: PathBuf,
    open: HashMap<String, OpenItem>,
    /// The ids of items that the editor has in full, and the client ids of its own messages.
    known: HashSet<String>,
    /// Whose text the editor got last, unless something else has come since.
    last_text: Option<(String, Part)>,
}

impl Transcript {
    /// The editor shows its own prompt, so the message with this client id is not sent back.
    pub fn expect_echo(&mut self, client_id: String) {
        self.known.insert(client_id);
        self.last_text = None;
    }

    pub fn replay(&mut self, turn: Turn) {
        for item in turn.items {
            // Text has no status, so any in a running turn may still grow.
            let is_text =
                matches!(describe(&item, &self.cwd), Description::Answer(_) | Description::Thought(_));
            self.item(item, !(is_text && turn.status == TurnStatus::InProgress));
        }
    }

    pub fn item(&mut self, item: ThreadItem, mut finished: bool) {
        let id = item.id().to_owned();
        if self.known.contains(&id) {
            return;
        }
        match describe(&item, &self.cwd) {
            Description::User(message) => {
                finished = true;
                if !message.client_id.as_ref().is_some_and(|client_id| self.known.contains(client_id)) {
                    for block in message.content.iter().cloned().map(to_block) {
                        self.push(SessionUpdate::UserMessageChunk(ContentChunk::new(block).message_id(&*id)));
                    }
                }
            }
            Description::Answer(text) => self.catch_up(&id, Part::Answer, text),
            Description::Thought(reasoning) => {
                (0..)
                    .zip(&reasoning.summary)
                    .for_each(|(at, text)| self.catch_up(&id, Part::Summary(at), text));
                (0..)
                    .zip(&reasoning.content)
                    .for_each(|(at, text)| self.catch_up(&id, Part::Reasoning(at), text));
            }
            Description::Nothing => {}
            Description::Activity(activity) => {
                let call = tool_call(&id, &activity, finished);
                finished = call.status != acp::ToolCallStatus::InProgress;
                let open = self.open.entry(id.clone()).or_default();
                open.output = activity.output.into_owned();
                let is_new = open.call.replace(call.clone()).is_none();
                self.push(if is_new {
                    SessionUpdate::ToolCall(call)
                } else {
                    SessionUpdate::ToolCallUpdate(call.into())
                });
            }
        }
        if finished {
            self.open.remove(&id);
            self.known.insert(id);
        }
    }

    pub fn delta(&mut self, id: &str, part: Part, delta: &str) {
        if delta.is_empty() {
            return;
        }
        self.open.entry(id.to_owned()).or_default().text.entry(part).or_default().push_str(delta);
        // Editors join chunks of one kind into one paragraph.
        let before = self.last_text.replace((id.to_owned(), part));
        let runs_on = before.is_some_and(|(other_id, other)| {
            (other == Part::Answer) == (part == Part::Answer) && (other_id != id || other != part)
        });
        let gap = if runs_on { "\n\n" } else { "" };
        let chunk = ContentChunk::new(format!("{gap}{}", printable_piece(delta)).into()).message_id(id);
        self.updates.push(match part {
            Part::Answer => SessionUpdate::AgentMessageChunk(chunk),
            Part::Summary(_) | Part::Reasoning(_) => SessionUpdate::AgentThoughtChunk(chunk),
        });
    }

    /// Keeps a command's output for the next [`Self::flush_output`].
    pub fn output(&mut self, id: &str, delta: &str) {
        if let Some(OpenItem { output, output_is_unsent, .. }) = self.open.get_mut(id) {
            output.push_str(delta);
            output.drain(..output.ceil_char_boundary(output.len().saturating_sub(LIVE_OUTPUT_BYTES)));
            *output_is_unsent = true;
        }
    }

    pub fn flush_output(&mut self) {
        for (id, open) in &mut self.open {
            if std::mem::take(&mut open.output_is_unsent) {
                let fields = ToolCallUpdateFields::new().content(vec![verbatim(&open.output)]);
                self.updates.push(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.clone(), fields)));
            }
        }
    }

    pub fn plan(&mut self, steps: Vec<TurnPlanStep>) {
        let entry = |step: TurnPlanStep| {
            let status = match step.status {
                TurnPlanStepStatus::Pending => acp::PlanEntryStatus::Pending,
                TurnPlanStepStatus::InProgress => acp::PlanEntryStatus::InProgress,
                TurnPlanStepStatus::Completed => acp::PlanEntryStatus::Completed,
            };
            acp::PlanEntry::new(printable(&step.step), acp::PlanEntryPriority::Medium, status)
        };
        self.updates.push(SessionUpdate::Plan(acp::Plan::new(steps.into_iter().map(entry).collect())));
    }

    /// A call that has started and not finished.
    pub fn call(&self, id: &str) -> Option<&ToolCall> {
        self.open.get(id)?.call.as_ref()
    }

    /// Sends whatever of `text` its deltas did not.
    fn catch_up(&mut self, id: &str, part: Part, text: &str) {
        let sent = self.open.get(id).and_then(|open| open.text.get(&part)).map_or("", String::as_str);
        match text.strip_prefix(sent) {
            Some(rest) => self.delta(id, part, rest),
            None if sent.starts_with(text) => {}
            // The final text is not what was streamed, and that cannot be taken back.
            None => self.delta(id, part, &format!("\n\n{text}")),
        }
    }

    fn push(&mut self, update: SessionUpdate) {
        self.last_text = None;
        self.updates.push(update);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use threadkeep_protocol::{AgentMessageItem, CommandExecutionItem};

    use super::*;

    fn message(id: &str, text: &str) -> ThreadItem {
        ThreadItem::AgentMessage(AgentMessageItem { id: id.into(), text: text.into(), phase: None })
    }

    fn texts(transcript: &Transcript) -> Vec<String> {
        let text = |update| json!(update)["content"]["text"].as_str().unwrap().to_owned();
        transcript.updates.iter().map(text).collect()
    }

    #[test]
    fn text_is_sent_once_however_it_arrives() {
        let mut transcript = Transcript::default();
        transcript.replay(Turn { items: vec![message("a", "One")], ..Turn::default() });
        transcript.delta("a", Part::Answer, " two");
        transcript.item(message("a", "One two three"), true);
        let items = vec![message("a", "One two three"), message("b", "Four")];
        transcript.replay(Turn { items, status: TurnStatus::Completed, ..Turn::default() });
        assert_eq!(texts(&transcript), ["One", " two", " three", "\n\nFour"]);
    }

    #[test]
    fn a_flood_of_output_costs_one_short_update() {
        let mut transcript = Transcript::default();
        transcript.item(ThreadItem::CommandExecution(CommandExecutionItem::default()), false);
        (0..10_000).for_each(|line| transcript.output("", &format!("é {line}\n")));
        transcript.flush_output();
        transcript.flush_output();
        let [_, update] = transcript.updates.as_slice() else { panic!("{:?}", transcript.updates) };
        let update = json!(update).to_string();
        assert!(update.contains("é 9999") && update.len() < 2 * LIVE_OUTPUT_BYTES);
    }
}
