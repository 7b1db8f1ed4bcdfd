//! Turns items and deltas into session updates. ACP can only append text, so this remembers what the
//! editor has, and a snapshot of the thread yields just what is new to it.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    self as acp, ContentChunk, SessionUpdate, ToolCallUpdate, ToolCallUpdateFields,
};
use serde_json::json;
use threadkeep_client::colours::{only_colours, whole_length};
use threadkeep_client::item::{Activity, Description, describe};
use threadkeep_client::text::{escaped, printable, printable_piece};
use threadkeep_protocol::{ThreadItem, Turn, TurnPlanStep, TurnPlanStepStatus, TurnStatus, UserMessageItem};

use crate::content::to_block;
use crate::editor::Features;
use crate::meta;
use crate::tool_call::{is_in_terminal, tool_call, verbatim};

/// An update replaces a call's whole content, so a running command shows only this much of its end.
const LIVE_OUTPUT_BYTES: usize = 8 << 10;
/// A terminal is sent at most this much at a time. Of a flood it gets the end.
const TERMINAL_OUTPUT_BYTES: usize = 64 << 10;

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
    /// It is set if the editor has it as a tool call.
    activity: Option<ThreadItem>,
    /// The end of a command's output or, for a terminal, the part that it has not been sent.
    output: String,
    output_is_unsent: bool,
    is_in_terminal: bool,
    has_streamed: bool,
}

/// Whose text the editor got last. Editors join chunks of one kind into one paragraph.
#[derive(Default, PartialEq)]
enum LastText {
    #[default]
    None,
    User,
    Agent(String, Part),
}

/// Turns a thread's items and deltas into updates, and remembers what the editor already has.
#[derive(Default)]
pub struct Transcript {
    /// The updates that are ready to be sent to the editor.
    pub updates: Vec<SessionUpdate>,
    /// Titles name files relative to this.
    pub cwd: PathBuf,
    pub features: Features,
    open: HashMap<String, OpenItem>,
    /// The ids of items and ends of turns that the editor has in full, and the client ids of its own messages.
    known: HashSet<String>,
    last_text: LastText,
}

impl Transcript {
    /// The editor has shown a prompt of its own.
    pub fn note_prompt(&mut self) {
        self.last_text = LastText::User;
    }

    /// The item with this id, or the message with this client id, is not to be sent.
    pub fn skip(&mut self, id: String) {
        self.known.insert(id);
    }

    pub fn replay(&mut self, turn: &Turn) {
        let is_running = turn.status == TurnStatus::InProgress;
        for item in &turn.items {
            // Text has no status, so any in a running turn may still grow.
            let is_text =
                matches!(describe(item, &self.cwd), Description::Answer(_) | Description::Thought(_));
            self.item(item, !(is_text && is_running));
        }
        if !is_running {
            self.end_turn(turn, false);
        }
    }

    /// Says how a turn ended, unless it completed or the editor `knows_how`.
    pub fn end_turn(&mut self, turn: &Turn, knows_how: bool) {
        if !self.known.insert(format!("end of {}", turn.id)) || knows_how {
            return;
        }
        match (&turn.error, turn.status) {
            (Some(error), _) => self.remark(&format!("**The turn failed.** {}", escaped(&error.message))),
            (None, TurnStatus::Interrupted) => self.remark("*The turn was interrupted.*"),
            (None, _) => {}
        }
    }

    /// Adds Markdown of our own to the conversation, as a message by itself.
    pub fn remark(&mut self, text: &str) {
        self.say(&uuid::Uuid::now_v7().to_string(), Part::Answer, text);
    }

    pub fn item(&mut self, item: &ThreadItem, mut finished: bool) {
        let id = item.id();
        if self.known.contains(id) {
            return;
        }
        match describe(item, &self.cwd) {
            Description::User(message) => {
                finished = true;
                self.user_message(message);
            }
            Description::Answer(text) => self.catch_up(id, Part::Answer, text),
            Description::Thought(reasoning) => {
                (0..)
                    .zip(&reasoning.summary)
                    .for_each(|(at, text)| self.catch_up(id, Part::Summary(at), text));
                (0..)
                    .zip(&reasoning.content)
                    .for_each(|(at, text)| self.catch_up(id, Part::Reasoning(at), text));
            }
            Description::Activity(activity) => finished = self.activity(item, &activity, finished),
            Description::Nothing => {}
        }
        if finished {
            self.open.remove(id);
            self.known.insert(id.to_owned());
        }
    }

    fn user_message(&mut self, message: &UserMessageItem) {
        if message.client_id.as_ref().is_some_and(|client_id| self.known.contains(client_id)) {
            return;
        }
        for mut block in message.content.iter().cloned().map(to_block) {
            if let (acp::ContentBlock::Text(text), LastText::User) = (&mut block, &self.last_text) {
                text.text.insert_str(0, "\n\n");
            }
            self.push(SessionUpdate::UserMessageChunk(ContentChunk::new(block).message_id(&*message.id)));
            self.last_text = LastText::User;
        }
    }

    /// Returns whether it has finished.
    fn activity(&mut self, item: &ThreadItem, activity: &Activity, finished: bool) -> bool {
        let id = item.id();
        let call = tool_call(id, activity, finished, &self.cwd, self.features);
        let finished = call.status != acp::ToolCallStatus::InProgress;
        let open = self.open.entry(id.to_owned()).or_default();
        let is_new = open.activity.replace(item.clone()).is_none();
        open.is_in_terminal = is_in_terminal(activity, self.features);
        if !open.is_in_terminal || !open.has_streamed {
            open.output = activity.output.to_string();
            open.output_is_unsent = open.is_in_terminal;
            open.has_streamed = !open.output.is_empty();
        }
        let ends_terminal = open.is_in_terminal && finished;
        let exit_code = activity.command.and_then(|command| command.exit_code);
        // The terminal shows an exit code itself.
        if let Some(ending) =
            activity.ending.as_ref().filter(|ending| ends_terminal && !ending.starts_with("exit "))
        {
            open.output += &format!("\x1b[m({ending})\n");
            open.output_is_unsent = true;
        }
        if is_new {
            self.push(SessionUpdate::ToolCall(call.clone()));
        }
        self.flush_terminal(id);
        if !is_new || ends_terminal {
            let exit = ends_terminal
                .then(|| meta("terminal_exit", json!({ "terminal_id": id, "exit_code": exit_code })));
            self.updates.push(SessionUpdate::ToolCallUpdate(ToolCallUpdate::from(call).meta(exit)));
        }
        finished
    }

    pub fn delta(&mut self, id: &str, part: Part, delta: &str) {
        self.open.entry(id.to_owned()).or_default().text.entry(part).or_default().push_str(delta);
        self.say(id, part, delta);
    }

    fn say(&mut self, id: &str, part: Part, text: &str) {
        if text.is_empty() {
            return;
        }
        let before = std::mem::replace(&mut self.last_text, LastText::Agent(id.to_owned(), part));
        let runs_on = matches!(&before, LastText::Agent(_, other) if (*other == Part::Answer) == (part == Part::Answer));
        let gap = if runs_on && before != self.last_text { "\n\n" } else { "" };
        let chunk = ContentChunk::new(format!("{gap}{}", printable_piece(text)).into()).message_id(id);
        self.updates.push(match part {
            Part::Answer => SessionUpdate::AgentMessageChunk(chunk),
            Part::Summary(_) | Part::Reasoning(_) => SessionUpdate::AgentThoughtChunk(chunk),
        });
    }

    /// Keeps a command's output for the next [`Self::flush_output`].
    pub fn output(&mut self, id: &str, delta: &str) {
        let Some(open) = self.open.get_mut(id) else { return };
        let limit = if open.is_in_terminal { TERMINAL_OUTPUT_BYTES } else { LIVE_OUTPUT_BYTES };
        open.output.push_str(delta);
        open.output.drain(..open.output.ceil_char_boundary(open.output.len().saturating_sub(limit)));
        open.output_is_unsent = true;
        open.has_streamed = true;
    }

    pub fn flush_output(&mut self) {
        for id in self.open.keys().cloned().collect::<Vec<_>>() {
            self.flush_terminal(&id);
        }
        for (id, open) in &mut self.open {
            if std::mem::take(&mut open.output_is_unsent) {
                let fields = ToolCallUpdateFields::new().content(vec![verbatim(&open.output)]);
                self.updates.push(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.clone(), fields)));
            }
        }
    }

    fn flush_terminal(&mut self, id: &str) {
        let Some(open) = self.open.get_mut(id).filter(|open| open.is_in_terminal) else { return };
        open.output_is_unsent = false;
        let whole: String = open.output.drain(..whole_length(&open.output)).collect();
        if !whole.is_empty() {
            let output = meta("terminal_output", json!({ "terminal_id": id, "data": only_colours(&whole) }));
            let update = ToolCallUpdate::new(id.to_owned(), ToolCallUpdateFields::new()).meta(output);
            self.updates.push(SessionUpdate::ToolCallUpdate(update));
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

    /// The item of a call that has started and not finished.
    pub fn open_item(&self, id: &str) -> Option<&ThreadItem> {
        self.open.get(id)?.activity.as_ref()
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

    /// Adds something to the conversation that parts the text before it from the text after it.
    pub fn push(&mut self, update: SessionUpdate) {
        self.last_text = LastText::None;
        self.updates.push(update);
    }
}

#[cfg(test)]
mod tests {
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
        transcript.replay(&Turn { items: vec![message("a", "One")], ..Turn::default() });
        transcript.delta("a", Part::Answer, " two");
        transcript.item(&message("a", "One two three"), true);
        let items = vec![message("a", "One two three"), message("b", "Four")];
        transcript.replay(&Turn { items, status: TurnStatus::Completed, ..Turn::default() });
        assert_eq!(texts(&transcript), ["One", " two", " three", "\n\nFour"]);
    }

    #[test]
    fn a_flood_of_output_costs_one_short_update() {
        let mut transcript = Transcript::default();
        transcript.item(&ThreadItem::CommandExecution(CommandExecutionItem::default()), false);
        (0..10_000).for_each(|line| transcript.output("", &format!("é {line}\n")));
        transcript.flush_output();
        transcript.flush_output();
        let [_, update] = transcript.updates.as_slice() else { panic!("{:?}", transcript.updates) };
        let update = json!(update).to_string();
        assert!(update.contains("é 9999") && update.len() < 2 * LIVE_OUTPUT_BYTES);
    }
}
