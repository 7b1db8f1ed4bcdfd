//! A thread's subscribers, and the text in progress that is in no log yet.
//!
//! One lock covers both, so a client that joins gets a snapshot and then exactly what follows it.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use threadkeep_agent::machine::warning;
use threadkeep_protocol::{
    AgentMessageDeltaNotification, ApprovalsReviewer, CommandExecutionOutputDeltaNotification,
    ItemStartedNotification, ReasoningSummaryPartAddedNotification, ReasoningSummaryTextDeltaNotification,
    ReasoningTextDeltaNotification, ServerNotification, ThreadClosedNotification, ThreadItem,
};

use crate::connection::{Caller, Connection, DeltaHead, Encoded};
use crate::front::Front;
use crate::{lock, now_ms};

const MOST_KEPT_WARNINGS: usize = 16;

pub struct Audience {
    thread: String,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    subscribers: Vec<Subscriber>,
    /// The model's items that have begun. The machine learns of them when the reply is whole.
    streamed: Vec<ThreadItem>,
    outputs: HashMap<String, String>,
    heads: HashMap<String, (Piece, Arc<DeltaHead>)>,
    /// For whoever joins next.
    warnings: Vec<String>,
    last_to_leave: Weak<Connection>,
}

struct Subscriber {
    connection: Arc<Connection>,
    /// The reviewer that it named for this thread.
    reviewer: Option<ApprovalsReviewer>,
    /// Its context in this thread.
    front: Arc<Front>,
}

/// Which text of an item a delta extends.
#[derive(Clone, Copy, PartialEq)]
pub enum Piece {
    Text,
    Summary(usize),
    Reasoning(usize),
    Output,
}

impl Subscriber {
    fn wants_auto_review(&self) -> bool {
        self.reviewer.map_or(self.connection.wants_auto_review.load(Ordering::Relaxed), |named| {
            named == ApprovalsReviewer::AutoReview
        })
    }
}

impl Inner {
    fn tell(&self, notification: &ServerNotification) {
        if !self.subscribers.is_empty() {
            let encoded = Encoded::new(notification);
            self.subscribers.iter().for_each(|subscriber| subscriber.connection.send(&encoded));
        }
    }

    fn overlay(&self, items: &mut Vec<ThreadItem>) {
        for item in items.iter_mut() {
            if let ThreadItem::CommandExecution(command) = item
                && let Some(output) = self.outputs.get(&command.id)
            {
                command.aggregated_output = Some(output.as_str().into());
            }
        }
        items.extend(self.streamed.iter().cloned());
    }
}

impl Audience {
    pub fn new(thread: &str) -> Self {
        Self { thread: thread.to_owned(), inner: Mutex::default() }
    }

    /// Returns whether the connection wants automatic review in this thread.
    pub fn subscribe(&self, connection: &Arc<Connection>, reviewer: Option<ApprovalsReviewer>) -> bool {
        let mut inner = lock(&self.inner);
        self.add(&mut inner, connection, reviewer);
        inner
            .subscribers
            .iter()
            .any(|subscriber| subscriber.connection.id == connection.id && subscriber.wants_auto_review())
    }

    /// Subscribes the caller at the very moment that `running`, the running turn's items, shows.
    pub fn join(
        &self,
        caller: &Caller,
        reviewer: Option<ApprovalsReviewer>,
        running: &mut [&mut Vec<ThreadItem>],
    ) {
        let mut inner = lock(&self.inner);
        running.iter_mut().for_each(|items| inner.overlay(items));
        caller.respond_here();
        self.add(&mut inner, &caller.connection, reviewer);
    }

    fn add(&self, inner: &mut Inner, connection: &Arc<Connection>, reviewer: Option<ApprovalsReviewer>) {
        if reviewer == Some(ApprovalsReviewer::AutoReview) {
            connection.wants_auto_review.store(true, Ordering::Relaxed);
        }
        match inner.subscribers.iter_mut().find(|subscriber| subscriber.connection.id == connection.id) {
            Some(subscriber) => subscriber.reviewer = reviewer.or(subscriber.reviewer),
            None => inner.subscribers.push(Subscriber {
                connection: connection.clone(),
                reviewer,
                front: connection.front.clone(),
            }),
        }
        inner.warnings.drain(..).for_each(|message| connection.tell(warning(&self.thread, &message)));
    }

    pub fn front_of(&self, connection: &Connection) -> Arc<Front> {
        let inner = lock(&self.inner);
        let subscriber =
            inner.subscribers.iter().find(|subscriber| subscriber.connection.id == connection.id);
        subscriber.map_or(&connection.front, |subscriber| &subscriber.front).clone()
    }

    /// It lasts until the subscriber leaves.
    pub fn set_front(&self, connection: &Connection, front: Arc<Front>) {
        let subscribers = &mut lock(&self.inner).subscribers;
        if let Some(subscriber) = subscribers.iter_mut().find(|other| other.connection.id == connection.id) {
            subscriber.front = front;
        }
    }

    /// Whether it was subscribed.
    pub fn leave(&self, connection: &Connection) -> bool {
        let mut inner = lock(&self.inner);
        let left =
            inner.subscribers.extract_if(.., |subscriber| subscriber.connection.id == connection.id).next();
        left.map(|subscriber| inner.last_to_leave = Arc::downgrade(&subscriber.connection)).is_some()
    }

    /// Tells the client whose leaving let the thread go out of memory.
    pub fn tell_closed(&self) {
        if let Some(connection) = lock(&self.inner).last_to_leave.upgrade() {
            connection.tell(ThreadClosedNotification { thread_id: self.thread.clone() });
        }
    }

    pub fn dismiss(&self) {
        lock(&self.inner).subscribers.clear();
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.inner).subscribers.is_empty()
    }

    pub fn connections(&self) -> Vec<Arc<Connection>> {
        lock(&self.inner).subscribers.iter().map(|subscriber| subscriber.connection.clone()).collect()
    }

    /// The subscribers that may be asked for approval.
    pub fn reviewers(&self) -> Vec<Arc<Connection>> {
        let inner = lock(&self.inner);
        inner
            .subscribers
            .iter()
            .filter(|subscriber| !subscriber.wants_auto_review())
            .map(|subscriber| subscriber.connection.clone())
            .collect()
    }

    pub fn tell(&self, notification: &ServerNotification) {
        let mut inner = lock(&self.inner);
        match notification {
            ServerNotification::ItemStarted(event)
                if inner.streamed.iter().any(|item| item.id() == event.item.id()) =>
            {
                return;
            }
            ServerNotification::ItemCompleted(event) => {
                let id = event.item.id();
                inner.streamed.retain(|item| item.id() != id);
                inner.outputs.remove(id);
                inner.heads.remove(id);
            }
            _ => {}
        }
        inner.tell(notification);
    }

    /// With nobody subscribed, the warning waits for the next client.
    pub fn warn(&self, message: &str) {
        let mut inner = lock(&self.inner);
        if inner.subscribers.is_empty() && inner.warnings.len() < MOST_KEPT_WARNINGS {
            inner.warnings.push(message.to_owned());
        }
        inner.tell(&warning(&self.thread, message));
    }

    pub fn overlay(&self, items: &mut Vec<ThreadItem>) {
        lock(&self.inner).overlay(items);
    }

    pub fn begin(&self, turn: &str, item: ThreadItem) {
        let mut inner = lock(&self.inner);
        inner.streamed.push(item.clone());
        inner.tell(
            &ItemStartedNotification {
                thread_id: self.thread.clone(),
                turn_id: turn.to_owned(),
                item,
                started_at_ms: now_ms(),
            }
            .into(),
        );
    }

    /// These streamed items as they stand, in the order that they began.
    pub fn streamed(&self, ids: &[String]) -> Vec<ThreadItem> {
        lock(&self.inner)
            .streamed
            .iter()
            .filter(|item| ids.iter().any(|id| id == item.id()))
            .cloned()
            .collect()
    }

    pub fn forget_live_items(&self) {
        let mut inner = lock(&self.inner);
        inner.streamed.clear();
        inner.outputs.clear();
        inner.heads.clear();
    }

    pub fn stream(&self, turn: &str, item: &str, piece: Piece, text: &str) {
        let mut inner = lock(&self.inner);
        let Some(so_far) = inner.text_of(item, piece) else { return };
        so_far.push_str(text);
        let head = match inner.heads.get(item) {
            Some((last, head)) if *last == piece => head.clone(),
            _ => self.open_piece(&mut inner, turn, item, piece),
        };
        let Ok(quoted) = serde_json::to_vec(text) else { return };
        inner
            .subscribers
            .iter()
            .for_each(|subscriber| subscriber.connection.send_delta(&head, &quoted[1..quoted.len() - 1]));
    }

    fn open_piece(&self, inner: &mut Inner, turn: &str, item: &str, piece: Piece) -> Arc<DeltaHead> {
        let (thread_id, turn_id, item_id, delta) =
            (self.thread.clone(), turn.to_owned(), item.to_owned(), String::new());
        let head = match piece {
            Piece::Text => {
                DeltaHead::new(AgentMessageDeltaNotification { thread_id, turn_id, item_id, delta })
            }
            Piece::Output => {
                DeltaHead::new(CommandExecutionOutputDeltaNotification { thread_id, turn_id, item_id, delta })
            }
            Piece::Reasoning(index) => DeltaHead::new(ReasoningTextDeltaNotification {
                thread_id,
                turn_id,
                item_id,
                content_index: index as i64,
                delta,
            }),
            Piece::Summary(index) => {
                let added = ReasoningSummaryPartAddedNotification {
                    thread_id,
                    turn_id,
                    item_id,
                    summary_index: index as i64,
                };
                inner.tell(&added.clone().into());
                let ReasoningSummaryPartAddedNotification { thread_id, turn_id, item_id, summary_index } =
                    added;
                DeltaHead::new(ReasoningSummaryTextDeltaNotification {
                    thread_id,
                    turn_id,
                    item_id,
                    summary_index,
                    delta,
                })
            }
        };
        inner.heads.insert(item.to_owned(), (piece, head.clone()));
        head
    }
}

impl Inner {
    fn text_of(&mut self, item: &str, piece: Piece) -> Option<&mut String> {
        fn part(parts: &mut Vec<String>, index: usize) -> Option<&mut String> {
            // An index comes from the endpoint, so it may be anything.
            parts.resize(parts.len().max(index.saturating_add(1).min(1_000)), String::new());
            parts.get_mut(index)
        }
        if piece == Piece::Output {
            return Some(self.outputs.entry(item.to_owned()).or_default());
        }
        match (self.streamed.iter_mut().rfind(|streamed| streamed.id() == item)?, piece) {
            (ThreadItem::AgentMessage(message), Piece::Text) => Some(&mut message.text),
            (ThreadItem::Reasoning(reasoning), Piece::Summary(index)) => part(&mut reasoning.summary, index),
            (ThreadItem::Reasoning(reasoning), Piece::Reasoning(index)) => {
                part(&mut reasoning.content, index)
            }
            _ => None,
        }
    }
}
