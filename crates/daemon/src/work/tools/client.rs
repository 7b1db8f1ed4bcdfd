//! Tools that a client supplies and runs.

use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tokens;
use threadkeep_agent::tools::routed::ClientCall;
use threadkeep_agent::tools::{self, PreparedCall, Route};
use threadkeep_protocol::{
    DynamicToolCallItem, DynamicToolCallOutputContentItem, DynamicToolCallParams, DynamicToolCallResponse,
    DynamicToolFunction, DynamicToolSpec, ThreadItem,
};
use threadkeep_tools::image;

use super::Prepared;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::TurnContext;

/// A namespace's members become plain functions, which every provider takes.
pub fn offered(specs: &[DynamicToolSpec]) -> Vec<(Route, ToolSpec)> {
    let offer = |namespace: Option<&String>, function: &DynamicToolFunction| {
        let name = namespace
            .map_or_else(|| function.name.clone(), |namespace| format!("{namespace}__{}", function.name));
        let route =
            Route::Client { name: name.clone(), namespace: namespace.cloned(), tool: function.name.clone() };
        (
            route,
            ToolSpec::Function {
                name,
                description: function.description.clone(),
                parameters: function.input_schema.clone().into(),
            },
        )
    };
    let members = |spec: &DynamicToolSpec| match spec {
        DynamicToolSpec::Function(function) => vec![offer(None, function)],
        DynamicToolSpec::Namespace(group) => {
            group.tools.iter().map(|function| offer(Some(&group.name), function)).collect()
        }
    };
    specs.iter().flat_map(members).collect()
}

/// A name that an endpoint rejects would fail every request of the thread.
pub fn check(specs: &[DynamicToolSpec]) -> Result<()> {
    let mut taken = std::collections::HashSet::new();
    for (route, _) in offered(specs) {
        let name = route.name();
        let is_legal = (1..=64).contains(&name.len())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        if !is_legal
            || name.starts_with("mcp__")
            || tools::RESERVED_NAMES.contains(&name)
            || !taken.insert(name.to_owned())
        {
            return Err(Error::invalid(format!(
                "the tool name {name:?} is taken or illegal; use up to 64 letters, digits, _ and -"
            )));
        }
    }
    Ok(())
}

pub(super) fn prepare(id: String, call: ClientCall) -> Prepared {
    let ClientCall { namespace, tool, arguments } = call.clone();
    let item = DynamicToolCallItem { id, namespace, tool, arguments, ..Default::default() };
    (PreparedCall::Client(call), ThreadItem::DynamicToolCall(item))
}

/// Exactly one client is asked, or the tool would run twice: the turn's own, else the first to have joined.
pub(super) async fn run(
    turn: &TurnContext,
    id: &str,
    ClientCall { namespace, tool, arguments }: ClientCall,
) -> Result<Outcome> {
    let own = turn.resources.turn_client.lock().upgrade();
    let client =
        own.into_iter().chain(turn.subscribers().connections()).find(|connection| connection.is_open());
    let client = client.ok_or_else(|| Error::refused("The client that runs this tool is not connected."))?;
    let thread_id = turn.thread_id().to_owned();
    let turn_id = turn.turn_id.clone();
    let (request, answer) = client.ask(
        &DynamicToolCallParams { thread_id, turn_id, call_id: id.to_owned(), namespace, tool, arguments }
            .into(),
    );
    let Some(answer) = turn.cancel.run_until_cancelled(answer).await else {
        client.withdraw(turn.thread_id(), request);
        return Err(Error::refused("Interrupted. The tool may have acted."));
    };
    let answer =
        answer.map_err(|_| Error::refused("The client left before it answered. The tool may have acted."))?;
    let answer = answer.and_then(|answer| serde_json::from_str::<DynamicToolCallResponse>(answer.get()).ok());
    let answer = answer.ok_or_else(|| Error::refused("The client could not run this tool."))?;

    let mut texts = Vec::new();
    let mut images = Vec::new();
    for item in answer.content_items {
        match item {
            DynamicToolCallOutputContentItem::InputText { text } => texts.push(text),
            DynamicToolCallOutputContentItem::InputImage { image_url } => {
                match pools::ENCODING.run(move || image::from_data_url(&image_url)).await {
                    Ok(image) => images.push(turn.resources.store_tool_image(image).await),
                    Err(error) => texts.push(format!("[an image was left out: {error}]")),
                }
            }
        }
    }
    if texts.is_empty() {
        texts.extend(answer.structured_content.map(|content| content.to_string()));
    }
    let status = if answer.success { CallStatus::Completed } else { CallStatus::Failed };
    Ok(Outcome {
        status,
        output: tokens::clip(&texts.join("\n"), turn.output_bytes() as u64 / 2).into(),
        images,
        ..Outcome::default()
    })
}
