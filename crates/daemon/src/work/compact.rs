//! Getting a shorter history: from the endpoint, from one summary, or from a summary in pieces.

use threadkeep_agent::compaction::{self, CompactionRequest, CompactionResult};
use threadkeep_agent::conversation::{AnswerFormat, Part, PromptItem, RequestOptions, Role, Usage};
use threadkeep_agent::log::PromptPrefix;
use threadkeep_agent::machine::Input;
use threadkeep_agent::{Prompt, State, tokens};
use threadkeep_model::{Endpoint, ErrorKind, ModelError, Request, Transcript};
use threadkeep_protocol::{ContextCompactionItem, ThreadItem};
use threadkeep_tools::image;

use super::TurnContext;
use super::model::text_of;
use crate::error::{Error, Result};
use crate::{new_id, pools};

/// A piece smaller than this says too little to be worth a request.
const MIN_PIECE_TOKENS: u64 = 200;

/// The prompt as it stood when its compaction was asked for.
pub struct History {
    prompt: Prompt,
    /// Those of the last request, so that this one is served from its cache. A summary fits no output schema.
    options: RequestOptions,
    cache_key: String,
}

impl History {
    pub fn of(state: &State) -> Self {
        let options =
            RequestOptions { output_schema: None, ..state.prompt.options().cloned().unwrap_or_default() };
        Self { prompt: state.prompt.clone(), options, cache_key: state.root.clone() }
    }
}

pub async fn compact(turn: TurnContext, history: History, request: CompactionRequest) -> Vec<Input> {
    let id = new_id();
    let item = |failed| ThreadItem::ContextCompaction(ContextCompactionItem { id: id.clone(), failed });
    turn.subscribers().begin(&turn.turn_id, item(false));
    let mut spent = Vec::new();
    let run = async {
        let mut compactor =
            Compactor { turn: &turn, endpoint: turn.endpoint()?, history: &history, spent: &mut spent };
        compactor.run(&request).await
    };
    let result = turn.unless_cancelled(Box::pin(run)).await;
    let mut inputs: Vec<_> = spent.into_iter().map(Input::Spent).collect();
    match result {
        Ok(result) => inputs.push(Input::Compacted(Ok((id, result)))),
        Err(error) => inputs.extend([Input::Shown(vec![item(true)]), Input::Compacted(Err(error.into()))]),
    }
    inputs
}

struct Compactor<'a> {
    turn: &'a TurnContext,
    endpoint: Endpoint,
    history: &'a History,
    spent: &'a mut Vec<Usage>,
}

impl Compactor<'_> {
    async fn run(&mut self, request: &CompactionRequest) -> Result<CompactionResult> {
        let prompt = &self.history.prompt;
        let prefix = prompt.prefix().cloned().unwrap_or_default();
        if let Some(items) = self.by_endpoint(&prefix).await {
            return Ok(CompactionResult::Items(items));
        }
        if !request.overflowing {
            // With the same prefix and input as the last request, nearly all of this one is cached.
            let mut input = self.transcript(request.cut).await;
            if prompt.items().any(|item| matches!(**item, PromptItem::Update { format: Some(_), .. })) {
                input.push(&PromptItem::Update { effort: None, format: Some(AnswerFormat::Text) }, |_| None);
            }
            input.push(&PromptItem::text(Role::User, compaction::SUMMARY_REQUEST), |_| None);
            match self.summarize(&prefix, input).await {
                Ok(summary) if !summary.is_empty() => return Ok(CompactionResult::Summary(summary)),
                Err(error) if !is_about_the_input(&error) => return Err(error.into()),
                _ => {}
            }
        }
        self.in_pieces(&compaction::render(prompt, request.cut), request.window / 2)
            .await
            .map(CompactionResult::Notes)
    }

    async fn transcript(&self, items: usize) -> Transcript {
        let items = self.history.prompt.items().take(items).cloned().collect();
        self.turn.encode(Transcript::new(&self.endpoint), items).await
    }

    /// A summary can serve wherever this fails or frees nothing.
    async fn by_endpoint(&mut self, prefix: &PromptPrefix) -> Option<Vec<PromptItem>> {
        let request = self.turn.request(
            prefix,
            &self.history.options,
            &self.history.cache_key,
            self.transcript(usize::MAX).await,
        );
        let (mut items, usage) = self.endpoint.compact(request).await.ok()??;
        self.spent.extend(usage);
        let readable = items
            .iter()
            .filter(|item| !matches!(item, PromptItem::Opaque { .. }))
            .map(tokens::of_item)
            .sum::<u64>();
        let before = self.history.prompt.items().map(|item| tokens::of_item(item)).sum::<u64>();
        if items.is_empty() || readable >= before * 3 / 4 {
            return None;
        }
        for item in &mut items {
            if let PromptItem::Message { parts, .. } | PromptItem::Output { parts, .. } = item {
                for part in parts {
                    self.refer_to_stored_image(part).await;
                }
            }
        }
        Some(items)
    }

    /// The endpoint hands images back in full. The store has their bytes already, under their hash.
    async fn refer_to_stored_image(&self, part: &mut Part) {
        let Part::ImageUrl(url) = part else { return };
        let url = url.clone();
        if let Ok(image) = pools::ENCODING.run(move || image::from_data_url(&url)).await
            && let Ok(stored) = self.turn.resources.store_image(image).await
        {
            *part = stored;
        }
    }

    async fn summarize(&mut self, prefix: &PromptPrefix, input: Transcript) -> Result<String, ModelError> {
        let request = Request {
            forbid_tools: true,
            ..self.turn.request(prefix, &self.history.options, &self.history.cache_key, input)
        };
        let reply = self.endpoint.respond(request, |event| self.turn.relay(event)).await?;
        self.spent.extend(reply.usage);
        Ok(text_of(&reply).trim().to_owned())
    }

    /// Carries notes from each piece of the history to the next. A piece that overflows is halved.
    async fn in_pieces(&mut self, mut rest: &str, mut piece_tokens: u64) -> Result<String> {
        let prefix =
            PromptPrefix { instructions: compaction::NOTE_TAKER.to_owned(), ..PromptPrefix::default() };
        let mut notes = String::new();
        while !rest.is_empty() {
            let (piece, after) = tokens::split_at(rest, piece_tokens.max(MIN_PIECE_TOKENS));
            let mut input = Transcript::new(&self.endpoint);
            input.push(&compaction::piece_request(&tokens::clip(&notes, piece_tokens / 3), piece), |_| None);
            match self.summarize(&prefix, input).await {
                Ok(summary) if summary.is_empty() => {
                    return Err(Error::refused("the model wrote no summary"));
                }
                Ok(summary) => {
                    notes = summary;
                    rest = after;
                }
                Err(ModelError { kind: ErrorKind::Overflow { .. } | ErrorKind::TooLarge, .. })
                    if piece_tokens > MIN_PIECE_TOKENS =>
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
    matches!(
        error.kind,
        ErrorKind::Overflow { .. }
            | ErrorKind::TooLarge
            | ErrorKind::DialectChanged
            | ErrorKind::ReasoningRejected
            | ErrorKind::ImageRejected
    )
}
