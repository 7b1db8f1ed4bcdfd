//! The sub-agents that are at work, each with the latest thing that it has begun.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use threadkeep_client::commands::Report;
use threadkeep_client::describe;
use threadkeep_client::item::{self, Description};
use threadkeep_client::text::one_line;
use threadkeep_protocol::{ServerNotification, ThreadItem, Turn};

use crate::cells;
use crate::line::Line;

/// This is more than a row of any terminal holds.
const MAX_COLUMNS: usize = 500;

/// What the notifications of a thread's descendants say of them. Both maps are by thread id.
#[derive(Debug, Default)]
pub struct Agents {
    names: HashMap<String, String>,
    doing: BTreeMap<String, String>,
}

impl Agents {
    /// One that is at work already appears at its next step.
    pub fn of(turns: &[Turn]) -> Self {
        let mut agents = Self::default();
        turns.iter().flat_map(|turn| &turn.items).for_each(|item| agents.learn_name(item));
        agents
    }

    /// Takes in any notification that a subscriber of the thread `own` gets.
    pub fn follow(&mut self, notification: &ServerNotification, own: &str, cwd: &Path) {
        match notification {
            ServerNotification::ItemStarted(event) if event.thread_id != own => {
                let doing = match item::describe(&event.item, cwd) {
                    Description::User(task) => describe::message(&task.content),
                    Description::Activity(activity) => activity.title(),
                    Description::Thought(_) => "Thinking".to_owned(),
                    Description::Answer(_) | Description::Nothing => "Writing".to_owned(),
                };
                self.doing.insert(event.thread_id.clone(), one_line(&doing, MAX_COLUMNS));
            }
            ServerNotification::ItemCompleted(event) => self.learn_name(&event.item),
            ServerNotification::TurnCompleted(event) => drop(self.doing.remove(&event.thread_id)),
            _ => {}
        }
    }

    fn learn_name(&mut self, item: &ThreadItem) {
        if let ThreadItem::SubAgentActivity(item) = item {
            self.names.insert(item.agent_thread_id.clone(), describe::agent(&item.agent_path).to_owned());
        }
    }

    pub fn rows(&self, columns: usize) -> Vec<Line> {
        if self.doing.is_empty() {
            return Vec::new();
        }
        let name = |id: &String| self.names.get(id).map_or("agent", String::as_str).to_owned();
        let rows = self.doing.iter().map(|(id, doing)| (name(id), doing.clone())).collect();
        let report =
            Report { title: "Agents at work".to_owned(), rows, note: "/agents watches one.".to_owned() };
        let lines = [Line::default()].into_iter().chain(cells::report(&report, columns));
        lines.map(|line| line.clip(columns)).collect()
    }
}
