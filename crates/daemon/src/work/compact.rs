//! Getting a shorter history: from the endpoint, from one summary, or from a summary in pieces.

use threadkeep_agent::compaction::{self, Job, Product};
use threadkeep_agent::conversation::{PromptItem, Role, Usage};
use threadkeep_agent::log::Head;
use threadkeep_agent::machine::Input;
use threadkeep_agent::{Prompt, State, tokens};
use threadkeep_model::{Endpoint, ErrorKind, ModelError, Request, Transcript};
use threadkeep_protocol::{ContextCompactionItem, ThreadItem};

use super::Task;
use super::model::text_of;
use crate::error::{Error, Result};
use crate::new_id;

/// A piece smaller than this says too little to be worth a request.
const LEAST_PIECE_TOKENS: u64 = 200;

pub struct History {
    prompt: Prompt,
    cache_key: String,
}

impl History {
    pub fn of(state: &State) -> Self {
        Self { prompt: state.prompt.clone(), cache_key: state.root.clone() }
    }
}

pub async fn compact(task: Result<Task>, history: History, job: Job) -> Vec<Input> {
    let (id, mut spent) = (new_id(), Vec::new());
    let product = async {
        let task = task?;
        task.audience()
            .begin(&task.turn, ThreadItem::ContextCompaction(ContextCompactionItem { id: id.clone() }));
        let mut compactor =
            Compactor { task: &task, endpoint: task.endpoint()?, history: &history, spent: &mut spent };
        // An item that began and came to nothing must not be in anybody's history.
        task.unless_cancelled(compactor.run(&job)).await.inspect_err(|_| task.audience().forget_live_items())
    }
    .await;
    let compacted = Input::Compacted(product.map(|product| (id, product)).map_err(Into::into));
    spent.into_iter().map(Input::Spent).chain([compacted]).collect()
}

struct Compactor<'a> {
    task: &'a Task,
    endpoint: Endpoint,
    history: &'a History,
    spent: &'a mut Vec<Usage>,
}

impl Compactor<'_> {
    async fn run(&mut self, job: &Job) -> Result<Product> {
        let prompt = &self.history.prompt;
        let head = prompt.head().cloned().unwrap_or_default();
        if let Some(items) = self.by_endpoint(&head).await {
            return Ok(Product::Items(items));
        }
        if !job.overflowing {
            // With the same head and input as the last request, nearly all of this one is cached.
            let mut input = self.transcript(job.cut);
            input.push(&PromptItem::text(Role::User, compaction::SUMMARY_REQUEST), |_| None);
            match self.summarize(&head, input).await {
                Ok(summary) if !summary.is_empty() => return Ok(Product::Summary(summary)),
                Err(error) if !is_about_the_input(&error) => return Err(error.into()),
                _ => {}
            }
        }
        self.in_pieces(&compaction::render(prompt, job.cut), job.window / 2).await.map(Product::Notes)
    }

    fn transcript(&self, items: usize) -> Transcript {
        let mut transcript = Transcript::new(&self.endpoint);
        self.task.encode(&mut transcript, self.history.prompt.items().take(items));
        transcript
    }

    /// A summary can serve wherever this fails or frees nothing.
    async fn by_endpoint(&mut self, head: &Head) -> Option<Vec<PromptItem>> {
        let request = self.task.request(head, &self.history.cache_key, self.transcript(usize::MAX));
        let (items, usage) = self.endpoint.compact(request).await.ok()??;
        self.spent.extend(usage);
        let readable = items
            .iter()
            .filter(|item| !matches!(item, PromptItem::Opaque { .. }))
            .map(tokens::of_item)
            .sum::<u64>();
        let before = self.history.prompt.items().map(|item| tokens::of_item(item)).sum::<u64>();
        (!items.is_empty() && readable < before * 3 / 4).then_some(items)
    }

    async fn summarize(&mut self, head: &Head, input: Transcript) -> Result<String, ModelError> {
        let request =
            Request { forbid_tools: true, ..self.task.request(head, &self.history.cache_key, input) };
        let reply = self.endpoint.respond(request, |event| self.task.relay(event)).await?;
        self.spent.extend(reply.usage);
        Ok(text_of(&reply).trim().to_owned())
    }

    /// Carries notes from each piece of the history to the next. A piece that overflows is halved.
    async fn in_pieces(&mut self, mut rest: &str, mut piece_tokens: u64) -> Result<String> {
        let head = Head { instructions: compaction::NOTE_TAKER.to_owned(), ..Head::default() };
        let mut notes = String::new();
        while !rest.is_empty() {
            let (piece, after) = tokens::split_at(rest, piece_tokens.max(LEAST_PIECE_TOKENS));
            let mut input = Transcript::new(&self.endpoint);
            input.push(&compaction::piece_request(&tokens::clip(&notes, piece_tokens / 3), piece), |_| None);
            match self.summarize(&head, input).await {
                Ok(summary) if summary.is_empty() => {
                    return Err(Error::refused("the model wrote no summary"));
                }
                Ok(summary) => (notes, rest) = (summary, after),
                Err(ModelError { kind: ErrorKind::Overflow { .. }, .. })
                    if piece_tokens > LEAST_PIECE_TOKENS =>
                {
                    piece_tokens = piece_tokens.min(tokens::estimate(piece)) / 2;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(notes)
    }
}

/// A plain transcript in pieces gets around each of these.
fn is_about_the_input(error: &ModelError) -> bool {
    matches!(error.kind, ErrorKind::Overflow { .. } | ErrorKind::ReasoningRejected | ErrorKind::ImageRejected)
}
