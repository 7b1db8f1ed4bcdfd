//! One step's request to the model, streamed to the thread's clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use threadkeep_agent::State;
use threadkeep_agent::conversation::{Part, PromptItem};
use threadkeep_agent::log::{Head, Output, Repair};
use threadkeep_agent::machine::{Failure, Input, Remedy, Reply};
use threadkeep_model::{
    self as model, Detail, Endpoint, ErrorKind, ModelError, Request, SearchAction, StreamEvent, Transcript,
};
use threadkeep_protocol::{
    AgentMessageItem, CodexErrorInfo, ErrorNotification, ReasoningItem, ThreadItem, TurnError,
    WebSearchAction, WebSearchItem,
};
use tokio::sync::mpsc;

use super::Task;
use crate::error::{Error, Result};
use crate::new_id;
use crate::thread::{Piece, Reporter};

/// The prompt as the bytes that were sent, so that a step encodes only what is new.
#[derive(Default)]
pub struct Encoded(Option<(u64, Transcript)>);

/// A request, with all that it needs from the thread's state.
pub struct Prepared {
    endpoint: Endpoint,
    head: Arc<Head>,
    input: Transcript,
    cache_key: String,
    output_schema: Option<Value>,
}

impl Prepared {
    pub fn new(task: &Task, state: &State, encoded: &mut Encoded) -> Result<Self> {
        let (endpoint, prompt) = (task.endpoint()?, &state.prompt);
        encoded.0.take_if(|(prefix, transcript)| *prefix != prompt.prefix() || !transcript.fits(&endpoint));
        let (_, transcript) = encoded.0.get_or_insert_with(|| (prompt.prefix(), Transcript::new(&endpoint)));
        task.encode(transcript, prompt.items().skip(transcript.len()));
        Ok(Self {
            input: transcript.clone(),
            head: prompt.head().cloned().unwrap_or_default(),
            cache_key: state.root.clone(),
            output_schema: state.turns.last().and_then(|turn| turn.output_schema.clone()),
            endpoint,
        })
    }
}

impl Task {
    pub(super) fn encode<'a>(
        &self,
        transcript: &mut Transcript,
        items: impl Iterator<Item = &'a Arc<PromptItem>>,
    ) {
        items
            .for_each(|item| transcript.push(item, |hash| self.bench.handle.store.blob(hash).ok().flatten()));
    }

    /// A request with the thread's head and settings.
    pub(super) fn request<'a>(
        &'a self,
        head: &'a Head,
        cache_key: &'a str,
        input: Transcript,
    ) -> Request<'a> {
        let settings = &self.site.settings;
        Request {
            instructions: &head.instructions,
            tools: &head.tools,
            input,
            cache_key,
            effort: settings.effort.as_ref().map(|effort| effort.as_str()),
            summary: settings.summary.map(|summary| summary.as_str()),
            output_schema: None,
            forbid_tools: false,
        }
    }

    /// Tells clients of a retry or a warning. Other events are not theirs to see.
    pub(super) fn relay(&self, event: StreamEvent) {
        match event {
            StreamEvent::Warning(message) => self.audience().warn(&message),
            StreamEvent::Retrying { attempt, max, wait, reason } => {
                let error = TurnError {
                    message: format!("Retrying in {:.1} s ({attempt}/{max}): {reason}", wait.as_secs_f32()),
                    codex_error_info: Some(CodexErrorInfo::ResponseStreamDisconnected {
                        http_status_code: None,
                    }),
                    additional_details: None,
                };
                let (thread_id, turn_id) = (self.thread().to_owned(), self.turn.clone());
                self.audience()
                    .tell(&ErrorNotification { thread_id, turn_id, error, will_retry: true }.into());
            }
            _ => {}
        }
    }
}

/// The words of a reply.
pub fn text_of(reply: &model::Reply) -> String {
    let messages = reply.outputs.iter().filter(|output| matches!(output.item, PromptItem::Message { .. }));
    messages.flat_map(|output| output.item.parts()).filter_map(Part::as_text).collect()
}

pub async fn request(task: Task, prepared: Prepared, reporter: Reporter) -> Vec<Input> {
    let Prepared { endpoint, head, input, cache_key, output_schema } = prepared;
    let request = Request { output_schema: output_schema.as_ref(), ..task.request(&head, &cache_key, input) };
    let mut items = Items { task: &task, ids: BTreeMap::new() };
    let (retries, mut retried) = mpsc::unbounded_channel();
    let mut inputs = Vec::new();
    let respond = async {
        let retries = retries;
        let on_event = |event| match event {
            StreamEvent::Retrying { .. } => drop(retries.send((items.unfinished(), event))),
            StreamEvent::Spent(usage) => inputs.push(Input::Spent(usage)),
            event => items.stream(event),
        };
        task.cancel.run_until_cancelled(endpoint.respond(request, on_event)).await
    };
    // What a broken stream had shown is closed, and stored, while the retry waits.
    let close_broken = async {
        while let Some((shown, event)) = retried.recv().await {
            reporter.report(vec![Input::Shown(shown)]).await;
            task.relay(event);
        }
    };
    let reply = match tokio::join!(respond, close_broken).0 {
        Some(Ok(model::Reply { outputs, usage, cut_short })) => Ok(Reply {
            outputs: outputs.into_iter().map(|output| items.finish(output)).collect(),
            usage,
            cut_short,
        }),
        Some(Err(error)) => Err(Failure { remedy: remedy(&error), error: Error::from(error).into() }),
        None => Err(Failure { error: Error::cancelled().into(), remedy: None }),
    };
    inputs.extend([Input::Shown(items.unfinished()), Input::Replied(reply)]);
    inputs
}

fn remedy(error: &ModelError) -> Option<Remedy> {
    match error.kind {
        ErrorKind::Overflow { window } => Some(Remedy::Compact { window }),
        ErrorKind::ReasoningRejected => Some(Remedy::Repair(Repair::Encrypted)),
        ErrorKind::ImageRejected => Some(Remedy::Repair(Repair::Images)),
        _ => None,
    }
}

/// The items that clients have seen begin, by their slot in the reply.
struct Items<'a> {
    task: &'a Task,
    ids: BTreeMap<usize, String>,
}

impl Items<'_> {
    fn stream(&mut self, event: StreamEvent) {
        let (slot, delta) = match event {
            StreamEvent::Text { slot, delta } => (slot, Some((Piece::Text, delta))),
            StreamEvent::ReasoningSummary { slot, index, delta } => {
                (slot, Some((Piece::Summary(index), delta)))
            }
            StreamEvent::ReasoningText { slot, index, delta } => {
                (slot, Some((Piece::Reasoning(index), delta)))
            }
            StreamEvent::WebSearch { slot } => (slot, None),
            event => return self.task.relay(event),
        };
        let (audience, turn) = (self.task.audience(), &self.task.turn);
        let id = self.ids.entry(slot).or_insert_with(|| {
            let id = new_id();
            let item = match delta {
                Some((Piece::Text, _)) => {
                    ThreadItem::AgentMessage(AgentMessageItem { id: id.clone(), ..Default::default() })
                }
                Some(_) => ThreadItem::Reasoning(ReasoningItem { id: id.clone(), ..Default::default() }),
                None => ThreadItem::WebSearch(WebSearchItem { id: id.clone(), ..Default::default() }),
            };
            audience.begin(turn, item);
            id
        });
        if let Some((piece, text)) = delta {
            audience.stream(turn, id, piece, &text);
        }
    }

    fn finish(&mut self, model::Output { slot, item, detail }: model::Output) -> Output {
        let is_shown = match &detail {
            Some(Detail::Reasoning { summary, content }) => {
                summary.iter().chain(content).any(|text| !text.is_empty())
            }
            Some(Detail::WebSearch { .. }) => true,
            None => matches!(item, PromptItem::Message { .. }),
        };
        let id = is_shown.then(|| self.ids.remove(&slot)).flatten().unwrap_or_else(new_id);
        let shown = detail.filter(|_| is_shown).map(|detail| match detail {
            Detail::Reasoning { summary, content } => {
                ThreadItem::Reasoning(ReasoningItem { id: id.clone(), summary, content })
            }
            Detail::WebSearch { query, action } => {
                let action = match action {
                    SearchAction::Search { query, queries } => WebSearchAction::Search { query, queries },
                    SearchAction::OpenPage { url } => WebSearchAction::OpenPage { url },
                    SearchAction::FindInPage { url, pattern } => WebSearchAction::FindInPage { url, pattern },
                    SearchAction::Other => WebSearchAction::Other,
                };
                ThreadItem::WebSearch(WebSearchItem { id: id.clone(), query, action: Some(action) })
            }
        });
        Output { id, item, shown }
    }

    fn unfinished(&mut self) -> Vec<ThreadItem> {
        self.task.audience().streamed(&std::mem::take(&mut self.ids).into_values().collect::<Vec<_>>())
    }
}
