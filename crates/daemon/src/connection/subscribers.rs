//! A thread's subscribers, and the text in progress that is in no log yet.
//!
//! One lock covers both, so a client that joins gets a snapshot and then exactly what follows it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use threadkeep_agent::machine::warning;
use threadkeep_protocol::{
    AgentMessageDeltaNotification, ApprovalsReviewer, CommandExecutionOutputDeltaNotification,
    ItemStartedNotification, PlanDeltaNotification, ReasoningSummaryPartAddedNotification,
    ReasoningSummaryTextDeltaNotification, ReasoningTextDeltaNotification, ServerNotification,
    ThreadClosedNotification, ThreadItem,
};

use super::{Caller, Connection, DeltaHead, SerializedNotification};
use crate::now_ms;
use crate::settings::ClientContext;

const MAX_KEPT_WARNINGS: usize = 16;

/// Who hears of one thread: its own subscribers, and those of its ancestors. The thread's handle and its work share it.
pub struct Subscribers {
    thread: String,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    subscribers: Vec<Subscriber>,
    /// Their locks are taken after this one, and never before it.
    ancestors: Vec<Arc<Subscribers>>,
    /// The model's items that have begun. The machine learns of them when the reply is whole.
    streamed: Vec<ThreadItem>,
    /// What running commands have printed, by item.
    outputs: HashMap<String, String>,
    /// How the deltas of each item begin, for the field that it last streamed.
    heads: HashMap<String, (TextField, Arc<DeltaHead>)>,
    /// For whoever joins next.
    warnings: Vec<String>,
    last_to_leave: Weak<Connection>,
}

#[derive(Clone)]
struct Subscriber {
    connection: Arc<Connection>,
    /// Its context in this thread.
    context: Arc<ClientContext>,
    /// A client that asked for automatic review expects no questions, and may say yes to any that it gets.
    can_be_asked: bool,
}

/// Which text of an item a delta extends.
#[derive(Clone, Copy, PartialEq)]
pub enum TextField {
    Text,
    Plan,
    Summary(usize),
    Reasoning(usize),
    Output,
}

impl Inner {
    fn find(&mut self, connection: &Connection) -> Option<&mut Subscriber> {
        self.subscribers.iter_mut().find(|subscriber| subscriber.connection.id == connection.id)
    }

    /// Everybody who hears of the thread, once.
    fn all(&self) -> Cow<'_, [Subscriber]> {
        let mut all = Cow::Borrowed(self.subscribers.as_slice());
        for ancestor in self.ancestors.iter().rev() {
            for subscriber in &ancestor.inner.lock().subscribers {
                if all.iter().all(|known| known.connection.id != subscriber.connection.id) {
                    all.to_mut().push(subscriber.clone());
                }
            }
        }
        all
    }

    fn notify(&self, notification: &ServerNotification) {
        let all = self.all();
        if !all.is_empty() {
            let encoded = SerializedNotification::new(notification);
            for subscriber in all.iter() {
                subscriber.connection.send(&encoded);
            }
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

impl Subscribers {
    pub fn new(thread: &str) -> Self {
        Self { thread: thread.to_owned(), inner: Mutex::default() }
    }

    /// From now on, whoever subscribes to one of these hears of this thread too.
    pub fn inherit(&self, ancestors: Vec<Arc<Self>>) {
        self.inner.lock().ancestors = ancestors;
    }

    fn find(&self, connection: &Connection) -> Option<Subscriber> {
        self.inner.lock().all().iter().find(|subscriber| subscriber.connection.id == connection.id).cloned()
    }

    /// `reviewer` is the one that the request named. Returns whether that changed if the client can be asked.
    pub fn subscribe(&self, connection: &Arc<Connection>, reviewer: Option<ApprovalsReviewer>) -> bool {
        let could_be_asked = self.can_ask(connection);
        self.add(&mut self.inner.lock(), connection, reviewer);
        self.can_ask(connection) != could_be_asked
    }

    /// Subscribes the caller at the very moment that `running`, the running turn's items, shows.
    pub fn join(
        &self,
        caller: &Caller,
        reviewer: Option<ApprovalsReviewer>,
        running: &mut [&mut Vec<ThreadItem>],
    ) {
        let mut inner = self.inner.lock();
        for items in running {
            inner.overlay(items);
        }
        caller.respond_here();
        self.add(&mut inner, &caller.connection, reviewer);
    }

    fn add(&self, inner: &mut Inner, connection: &Arc<Connection>, reviewer: Option<ApprovalsReviewer>) {
        if inner.find(connection).is_none() {
            inner.subscribers.push(Subscriber {
                connection: connection.clone(),
                context: connection.context.clone(),
                can_be_asked: !connection.accepts_everything(),
            });
        }
        if let (Some(subscriber), Some(reviewer)) = (inner.find(connection), reviewer) {
            subscriber.can_be_asked = reviewer == ApprovalsReviewer::User;
        }
        for message in inner.warnings.drain(..) {
            connection.notify(warning(&self.thread, &message));
        }
    }

    pub fn has(&self, connection: &Connection) -> bool {
        self.find(connection).is_some()
    }

    pub fn can_ask(&self, connection: &Connection) -> bool {
        self.find(connection).is_some_and(|subscriber| subscriber.can_be_asked)
    }

    /// A client's context in this thread.
    pub fn context_of(&self, connection: &Connection) -> Arc<ClientContext> {
        match self.find(connection) {
            Some(subscriber) => subscriber.context,
            None => connection.context.clone(),
        }
    }

    /// It lasts until the subscriber leaves.
    pub fn set_context(&self, connection: &Connection, context: Arc<ClientContext>) {
        if let Some(subscriber) = self.inner.lock().find(connection) {
            subscriber.context = context;
        }
    }

    /// Whether it was subscribed.
    pub fn leave(&self, connection: &Connection) -> bool {
        let mut inner = self.inner.lock();
        let left =
            inner.subscribers.extract_if(.., |subscriber| subscriber.connection.id == connection.id).next();
        let Some(left) = left else { return false };
        inner.last_to_leave = Arc::downgrade(&left.connection);
        true
    }

    /// Tells the client whose leaving let the thread go out of memory.
    pub fn notify_closed(&self) {
        if let Some(connection) = self.inner.lock().last_to_leave.upgrade() {
            connection.notify(ThreadClosedNotification { thread_id: self.thread.clone() });
        }
    }

    pub fn dismiss(&self) {
        self.inner.lock().subscribers.clear();
    }

    /// Whether it has no subscribers of its own.
    pub fn is_empty(&self) -> bool {
        self.inner.lock().subscribers.is_empty()
    }

    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.inner.lock().all().iter().map(|subscriber| subscriber.connection.clone()).collect()
    }

    pub fn notify(&self, notification: &ServerNotification) {
        let mut inner = self.inner.lock();
        match notification {
            ServerNotification::ItemStarted(event)
                if inner.streamed.iter().any(|item| item.id() == event.item.id()) =>
            {
                return;
            }
            ServerNotification::ItemCompleted(event) => {
                let id = event.item.id();
                inner.streamed.retain(|item| item.id() != id);
                inner.streamed.shrink_to_fit();
                inner.outputs.remove(id);
                inner.heads.remove(id);
            }
            _ => {}
        }
        inner.notify(notification);
    }

    /// With nobody subscribed, the warning waits for the next client.
    pub fn warn(&self, message: &str) {
        let mut inner = self.inner.lock();
        if inner.all().is_empty() && inner.warnings.len() < MAX_KEPT_WARNINGS {
            inner.warnings.push(message.to_owned());
        }
        inner.notify(&warning(&self.thread, message));
    }

    pub fn overlay(&self, items: &mut Vec<ThreadItem>) {
        self.inner.lock().overlay(items);
    }

    pub fn begin(&self, turn: &str, item: ThreadItem) {
        let mut inner = self.inner.lock();
        inner.streamed.push(item.clone());
        inner.notify(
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
        self.inner
            .lock()
            .streamed
            .iter()
            .filter(|item| ids.iter().any(|id| id == item.id()))
            .cloned()
            .collect()
    }

    pub fn forget_live_items(&self) {
        let mut inner = self.inner.lock();
        inner.streamed.clear();
        inner.outputs.clear();
        inner.heads.clear();
    }

    pub fn stream(&self, turn: &str, item: &str, field: TextField, text: &str) {
        let mut inner = self.inner.lock();
        let Some(so_far) = inner.text_of(item, field) else { return };
        so_far.push_str(text);
        let head = match inner.heads.get(item) {
            Some((last, head)) if *last == field => head.clone(),
            _ => self.open_field(&mut inner, turn, item, field),
        };
        let Ok(quoted) = serde_json::to_vec(text) else { return };
        for subscriber in inner.all().iter() {
            subscriber.connection.send_delta(&head, &quoted[1..quoted.len() - 1]);
        }
    }

    fn open_field(&self, inner: &mut Inner, turn: &str, item: &str, field: TextField) -> Arc<DeltaHead> {
        let thread_id = self.thread.clone();
        let turn_id = turn.to_owned();
        let item_id = item.to_owned();
        let delta = String::new();
        let head = match field {
            TextField::Text => {
                DeltaHead::new(AgentMessageDeltaNotification { thread_id, turn_id, item_id, delta })
            }
            TextField::Plan => DeltaHead::new(PlanDeltaNotification { thread_id, turn_id, item_id, delta }),
            TextField::Output => {
                DeltaHead::new(CommandExecutionOutputDeltaNotification { thread_id, turn_id, item_id, delta })
            }
            TextField::Reasoning(index) => DeltaHead::new(ReasoningTextDeltaNotification {
                thread_id,
                turn_id,
                item_id,
                content_index: index as i64,
                delta,
            }),
            TextField::Summary(index) => {
                let added = ReasoningSummaryPartAddedNotification {
                    thread_id,
                    turn_id,
                    item_id,
                    summary_index: index as i64,
                };
                inner.notify(&added.clone().into());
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
        inner.heads.insert(item.to_owned(), (field, head.clone()));
        head
    }
}

impl Inner {
    fn text_of(&mut self, item: &str, field: TextField) -> Option<&mut String> {
        fn part(parts: &mut Vec<String>, index: usize) -> Option<&mut String> {
            // An index comes from the endpoint, so it may be anything.
            parts.resize(parts.len().max(index.saturating_add(1).min(1_000)), String::new());
            parts.get_mut(index)
        }
        if field == TextField::Output {
            return Some(self.outputs.entry(item.to_owned()).or_default());
        }
        match (self.streamed.iter_mut().rfind(|streamed| streamed.id() == item)?, field) {
            (ThreadItem::AgentMessage(message), TextField::Text) => Some(&mut message.text),
            (ThreadItem::Plan(plan), TextField::Plan) => Some(&mut plan.text),
            (ThreadItem::Reasoning(reasoning), TextField::Summary(index)) => {
                part(&mut reasoning.summary, index)
            }
            (ThreadItem::Reasoning(reasoning), TextField::Reasoning(index)) => {
                part(&mut reasoning.content, index)
            }
            _ => None,
        }
    }
}
