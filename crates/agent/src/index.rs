//! What the search and usage indexes take from a log. They hold nothing else, so they can be rebuilt.

use threadkeep_protocol::{ThreadItem, UserInput};

use crate::State;
use crate::conversation::Usage;
use crate::log::Record;
use crate::state::Change;

/// Something that an entry adds to the search or usage index.
#[derive(Clone, Debug, PartialEq)]
pub enum IndexUpdate {
    /// Text by which a search finds the thread.
    Text(String),
    Spent {
        turn: String,
        provider: String,
        model: String,
        usage: Usage,
    },
    PrefixBroke(&'static str),
}

/// Every update of a log with its entry's number and time. Reverted turns were paid for, so they count.
pub fn of_log(records: impl IntoIterator<Item = (u64, Record)>) -> Vec<(u64, i64, IndexUpdate)> {
    let mut state = State::default();
    let mut updates = Vec::new();
    let mut changes = Vec::new();
    for (seq, record) in records {
        let at = record.at;
        state.apply(record, &mut changes);
        for change in changes.drain(..) {
            updates.extend(of_change(&state, &change).map(|update| (seq, at, update)));
        }
    }
    updates
}

pub(crate) fn of_change(state: &State, change: &Change) -> Option<IndexUpdate> {
    match *change {
        Change::PrefixBroke { cause, .. } => Some(IndexUpdate::PrefixBroke(cause)),
        Change::Touched(ref paths) => Some(IndexUpdate::Text(paths.clone())),
        Change::Spent(usage) => {
            let (provider, model) = match state.prompt.prefix() {
                Some(prefix) => (prefix.provider.clone(), prefix.model.clone()),
                None => (state.settings.provider.clone(), state.settings.model.clone()),
            };
            Some(IndexUpdate::Spent { turn: state.turns.last()?.turn.id.clone(), provider, model, usage })
        }
        Change::ItemCompleted(index) => {
            searchable(state.turns.last()?.turn.items.get(index)?).map(IndexUpdate::Text)
        }
        _ => None,
    }
}

fn searchable(item: &ThreadItem) -> Option<String> {
    let lines: Vec<_> = match item {
        ThreadItem::UserMessage(message) => {
            message.content.iter().filter_map(UserInput::as_text).map(str::to_owned).collect()
        }
        ThreadItem::AgentMessage(message) => vec![message.text.clone()],
        ThreadItem::Plan(plan) => vec![plan.text.clone()],
        ThreadItem::CommandExecution(command) => vec![command.command.clone()],
        ThreadItem::FileChange(patch) => {
            patch.changes.iter().map(|change| change.path.display().to_string()).collect()
        }
        _ => return None,
    };
    Some(lines.join("\n")).filter(|text| !text.is_empty())
}
