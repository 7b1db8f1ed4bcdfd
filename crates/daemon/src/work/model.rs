//! One step's request to the model, streamed to the thread's clients.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use threadkeep_agent::Machine;
use threadkeep_agent::conversation::{Part, PromptItem, RequestOptions};
use threadkeep_agent::log::{Output, PromptPrefix};
use threadkeep_agent::machine::{Input, ModelFailure, Remedy, Reply};
use threadkeep_agent::proposal::{self, Split, Splitter};
use threadkeep_model::{
    self as model, Detail, Endpoint, ErrorKind, ModelError, Request, SearchAction, StreamEvent, Transcript,
};
use threadkeep_protocol::{
    AgentMessageItem, CodexErrorInfo, ErrorNotification, PlanItem, ReasoningItem, ThreadItem, TurnError,
    WebSearchAction, WebSearchItem,
};
use tokio::sync::mpsc;

use super::{TurnContext, mcp};
use crate::connection::TextField;
use crate::error::{Error, Result};
use crate::{new_id, now_ms, pools};

/// More items than one step adds, as after a resume, are encoded off the async thread.
const MAX_INLINE_ITEMS: usize = 32;
/// A plan's allowance is weekly at most. A longer wait fails the turn.
const MAX_QUOTA_WAIT: Duration = Duration::from_secs(8 * 24 * 60 * 60);
/// Providers round the time that they name.
const QUOTA_MARGIN_MS: i64 = 1_000;

/// The prompt as the bytes that were last sent, with its generation, so that a step encodes only what is new.
#[derive(Clone, Default)]
pub struct EncodedPrompt(Arc<Mutex<Option<(u64, Transcript)>>>);

/// All that one request needs from the thread's state.
pub struct Step {
    prefix: Arc<PromptPrefix>,
    generation: u64,
    items: Vec<Arc<PromptItem>>,
    encoded: EncodedPrompt,
    cache_key: String,
    options: RequestOptions,
}

impl Step {
    pub fn of(machine: &Machine, encoded: &EncodedPrompt) -> Self {
        let mut prompt = Cow::Borrowed(&machine.state().prompt);
        let mut encoded = encoded.clone();
        if let Some(repair) = machine.trial_repair() {
            prompt.to_mut().repair(repair);
            // What is only being tried must not pass for the thread's own prompt.
            encoded = EncodedPrompt::default();
        }
        Self {
            prefix: prompt.prefix().cloned().unwrap_or_default(),
            generation: prompt.generation(),
            items: prompt.items().cloned().collect(),
            encoded,
            cache_key: machine.state().root.clone(),
            options: prompt.options().cloned().unwrap_or_default(),
        }
    }

    async fn encode(&mut self, turn: &TurnContext, endpoint: &Endpoint) -> Transcript {
        let earlier = match self.encoded.0.lock().take() {
            Some((generation, transcript)) if generation == self.generation && transcript.fits(endpoint) => {
                transcript
            }
            _ => Transcript::new(endpoint),
        };
        let new_items = self.items.split_off(earlier.len());
        let transcript = turn.encode(earlier, new_items).await;
        *self.encoded.0.lock() = Some((self.generation, transcript.clone()));
        transcript
    }
}

impl TurnContext {
    /// Appends `items`. Images, and long histories, would hold up every other thread if encoded in place.
    pub(super) async fn encode(&self, mut transcript: Transcript, items: Vec<Arc<PromptItem>>) -> Transcript {
        let has_images =
            items.iter().flat_map(|item| item.parts()).any(|part| !matches!(part, Part::Text(_)));
        let is_slow = has_images || items.len() > MAX_INLINE_ITEMS;
        let store = self.resources.store.clone();
        let encode = move || {
            for item in &items {
                transcript.push(item, |hash| store.blob(hash).ok().flatten());
            }
            transcript
        };
        if is_slow { pools::ENCODING.run(encode).await } else { encode() }
    }

    /// The options that the settings ask of `endpoint`.
    pub(super) fn options(&self, endpoint: &Endpoint) -> RequestOptions {
        let wanted = self.settings().effort.as_ref().map(|effort| effort.as_str());
        RequestOptions {
            effort: endpoint.effort(wanted).map(str::to_owned),
            output_schema: None,
            verbosity: self.config().model_verbosity.clone(),
            service_tier: self.config().service_tier.clone(),
        }
    }

    pub(super) fn request<'a>(
        &'a self,
        prefix: &'a PromptPrefix,
        options: &'a RequestOptions,
        cache_key: &'a str,
        input: Transcript,
    ) -> Request<'a> {
        Request {
            effort: options.effort.as_deref(),
            summary: self.settings().summary.map(|summary| summary.as_str()),
            verbosity: options.verbosity.as_deref(),
            service_tier: options.service_tier.as_deref(),
            output_schema: options.output_schema.as_ref(),
            ..Request::new(&prefix.instructions, &prefix.tools, input, cache_key)
        }
    }

    /// Tells clients of a retry or a warning. Other events are not theirs to see.
    pub(super) fn relay(&self, event: StreamEvent) {
        match event {
            StreamEvent::Warning(message) => self.subscribers().warn(&message),
            StreamEvent::Retrying { attempt, max, wait, reason } => {
                let error = TurnError {
                    message: format!("Retrying in {:.1} s ({attempt}/{max}): {reason}", wait.as_secs_f32()),
                    codex_error_info: Some(CodexErrorInfo::ResponseStreamDisconnected {
                        http_status_code: None,
                    }),
                    additional_details: None,
                };
                let thread_id = self.thread_id().to_owned();
                let turn_id = self.turn_id.clone();
                self.subscribers()
                    .notify(&ErrorNotification { thread_id, turn_id, error, will_retry: true }.into());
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

pub async fn request(turn: TurnContext, mut step: Step) -> Result<Vec<Input>> {
    let endpoint = turn.endpoint()?;
    let input =
        turn.cancel.run_until_cancelled(step.encode(&turn, &endpoint)).await.ok_or_else(Error::cancelled)?;
    let request = turn.request(&step.prefix, &step.options, &step.cache_key, input);
    let mut items = StreamedItems {
        turn: &turn,
        ids: BTreeMap::new(),
        splitters: BTreeMap::new(),
        plans: BTreeMap::new(),
    };
    let (retries, mut retried) = mpsc::unbounded_channel();
    let mut inputs = Vec::new();
    let respond = async {
        // Moved in, so that the channel closes when the reply has come.
        let retries = retries;
        let on_event = |event| match event {
            StreamEvent::Retrying { .. } => {
                let _ = retries.send((items.unfinished(), event));
            }
            StreamEvent::Spent(usage) => inputs.push(Input::Spent(usage)),
            event => items.stream(event),
        };
        turn.cancel.run_until_cancelled(endpoint.respond(request, on_event)).await
    };
    // What a broken stream had shown is closed, and stored, while the retry waits.
    let close_broken = async {
        while let Some((shown, event)) = retried.recv().await {
            turn.reporter.report(vec![Input::Shown(shown)]).await;
            turn.relay(event);
        }
    };
    let reply = match tokio::join!(respond, close_broken).0 {
        Some(Ok(model::Reply { outputs, usage, cut_short, goes_on })) => Ok(Reply {
            outputs: outputs.into_iter().map(|output| items.finish(output)).collect(),
            usage,
            cut_short,
            goes_on,
        }),
        Some(Err(error)) => {
            let remedy = remedy(&error).or_else(|| mcp::remedy(&turn, &step.prefix, &step.options, &error));
            Err(ModelFailure { remedy, error: Error::from(error).into() })
        }
        None => Err(ModelFailure { error: Error::cancelled().into(), remedy: None }),
    };
    inputs.extend([Input::Shown(items.unfinished()), Input::Replied(reply)]);
    Ok(inputs)
}

fn remedy(error: &ModelError) -> Option<Remedy> {
    if let Some(wait) = error.resets_in.filter(|wait| *wait <= MAX_QUOTA_WAIT) {
        return Some(Remedy::Wait { until: now_ms() + wait.as_millis() as i64 + QUOTA_MARGIN_MS });
    }
    match error.kind {
        ErrorKind::Overflow { window } => Some(Remedy::Compact { window }),
        ErrorKind::ReasoningRejected => Some(Remedy::DropReasoning),
        ErrorKind::ImageRejected => Some(Remedy::DropImages),
        ErrorKind::TooLarge => Some(Remedy::Shrink),
        ErrorKind::DialectChanged => Some(Remedy::PrepareAgain),
        _ => None,
    }
}

/// The items that clients have seen begin, by their slot in the reply.
struct StreamedItems<'a> {
    turn: &'a TurnContext,
    ids: BTreeMap<usize, String>,
    /// In plan mode, what takes the plan out of each message.
    splitters: BTreeMap<usize, Splitter>,
    /// The ids of the plans that have begun.
    plans: BTreeMap<usize, String>,
}

impl StreamedItems<'_> {
    fn stream(&mut self, event: StreamEvent) {
        let (slot, delta) = match event {
            StreamEvent::Text { slot, delta } if self.turn.settings().planning => {
                let split = self.splitters.entry(slot).or_default().push(&delta);
                return self.show_split(slot, split);
            }
            StreamEvent::Text { slot, delta } => (slot, Some((TextField::Text, delta))),
            StreamEvent::ReasoningSummary { slot, index, delta } => {
                (slot, Some((TextField::Summary(index), delta)))
            }
            StreamEvent::ReasoningText { slot, index, delta } => {
                (slot, Some((TextField::Reasoning(index), delta)))
            }
            StreamEvent::WebSearch { slot } => (slot, None),
            event => return self.turn.relay(event),
        };
        self.show(slot, delta);
    }

    fn show_split(&mut self, slot: usize, Split { words, plan }: Split) {
        if !words.is_empty() {
            self.show(slot, Some((TextField::Text, words)));
        }
        if !plan.is_empty() {
            let (subscribers, turn) = (self.turn.subscribers(), &self.turn.turn_id);
            let id = self.plans.entry(slot).or_insert_with(|| {
                let id = new_id();
                subscribers.begin(turn, ThreadItem::Plan(PlanItem { id: id.clone(), text: String::new() }));
                id
            });
            subscribers.stream(turn, id, TextField::Plan, &plan);
        }
    }

    /// The plan that a whole message proposes. What its splitter still holds is shown first.
    fn finish_plan(&mut self, slot: usize, message: &PromptItem) -> Option<ThreadItem> {
        if !self.turn.settings().planning {
            return None;
        }
        if let Some(splitter) = self.splitters.remove(&slot) {
            self.show_split(slot, splitter.finish());
        }
        let text =
            proposal::split(&message.parts().iter().filter_map(Part::as_text).collect::<String>()).plan;
        if text.is_empty() {
            return None;
        }
        Some(ThreadItem::Plan(PlanItem { id: self.plans.remove(&slot).unwrap_or_else(new_id), text }))
    }

    fn show(&mut self, slot: usize, delta: Option<(TextField, String)>) {
        let subscribers = self.turn.subscribers();
        let turn = &self.turn.turn_id;
        let id = self.ids.entry(slot).or_insert_with(|| {
            let id = new_id();
            let item = match delta {
                Some((TextField::Text, _)) => {
                    ThreadItem::AgentMessage(AgentMessageItem { id: id.clone(), ..Default::default() })
                }
                Some(_) => ThreadItem::Reasoning(ReasoningItem { id: id.clone(), ..Default::default() }),
                None => ThreadItem::WebSearch(WebSearchItem { id: id.clone(), ..Default::default() }),
            };
            subscribers.begin(turn, item);
            id
        });
        if let Some((field, text)) = delta {
            subscribers.stream(turn, id, field, &text);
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
        if !is_shown {
            return Output { id: new_id(), item, shown: None };
        }
        let plan = self.finish_plan(slot, &item);
        let id = self.ids.remove(&slot).unwrap_or_else(new_id);
        let shown = detail.map(|detail| match detail {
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
        Output { id, item, shown: shown.or(plan) }
    }

    fn unfinished(&mut self) -> Vec<ThreadItem> {
        self.splitters.clear();
        let ids = [std::mem::take(&mut self.ids), std::mem::take(&mut self.plans)];
        self.turn.subscribers().streamed(&ids.into_iter().flat_map(BTreeMap::into_values).collect::<Vec<_>>())
    }
}
