//! The messages that wait for turns of their own. No revert takes a change of them back.

use threadkeep_protocol::{TurnStatus, UserInput};

use crate::conversation::Part;
use crate::hooks::HookEntry;
use crate::log::{Entry, Message, QueueChange, TurnKind};

/// A thread's queue, as a fold of its log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub messages: Vec<Message>,
    /// What waited when a turn went wrong may build on that turn, so it starts only when the user says.
    pub is_held: bool,
    /// Changes whenever the rest does.
    pub(crate) version: u64,
}

impl Queue {
    pub fn find(&self, id: &str) -> Option<&Message> {
        self.messages.iter().find(|message| message.id == id)
    }

    /// The message that starts by itself when the thread is idle.
    pub(crate) fn next(&self) -> Option<&Message> {
        if self.is_held { None } else { self.messages.first() }
    }

    pub(super) fn apply(&mut self, entry: &Entry) {
        let before = (self.messages.len(), self.is_held);
        match entry {
            Entry::Created(_) => self.messages.clear(),
            Entry::Queue(change) => self.change(change),
            // One entry moves a message from the queue to its turn, so no crash can lose or repeat it.
            Entry::Message(message) | Entry::Hook(HookEntry::Held(message)) => {
                self.messages.retain(|queued| queued.id != message.id)
            }
            Entry::TurnStarted { kind: TurnKind::Chat | TurnKind::Continuation | TurnKind::Goal, .. } => {
                self.is_held = false;
            }
            Entry::TurnEnded { status: TurnStatus::Interrupted | TurnStatus::Failed, .. }
            | Entry::Rewound { .. }
            | Entry::Paused => self.is_held = true,
            _ => {}
        }
        if self.messages.is_empty() {
            self.is_held = false;
        }
        if matches!(entry, Entry::Queue(_)) || before != (self.messages.len(), self.is_held) {
            self.version += 1;
        }
    }

    fn change(&mut self, change: &QueueChange) {
        match change {
            QueueChange::Add(message) => self.messages.push(Message::clone(message)),
            QueueChange::Replace(message) => {
                if let Some(queued) = self.messages.iter_mut().find(|queued| queued.id == message.id) {
                    queued.clone_from(message);
                }
            }
            QueueChange::Remove(id) => self.messages.retain(|queued| queued.id != *id),
            QueueChange::Reorder(ids) => {
                self.messages.sort_by_cached_key(|queued| ids.iter().position(|id| *id == queued.id));
            }
        }
    }
}

impl Message {
    /// How much memory its texts and inline images take.
    pub(crate) fn bytes(&self) -> usize {
        let inline = self.input.iter().map(|part| match part {
            UserInput::Text { text, .. } | UserInput::Image { url: text } => text.len(),
            _ => 0,
        });
        inline.chain(self.attachments.iter().filter_map(Part::as_text).map(str::len)).sum()
    }
}
