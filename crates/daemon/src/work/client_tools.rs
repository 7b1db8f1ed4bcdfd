//! Tools that a client supplies and runs.

use serde_json::Value;
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tokens;
use threadkeep_agent::tools::{self, Route};
use threadkeep_protocol::{
    DynamicToolCallOutputContentItem, DynamicToolCallParams, DynamicToolCallResponse, DynamicToolFunction,
    DynamicToolSpec,
};
use threadkeep_tools::image;

use super::Task;
use super::message::store_image;
use crate::error::{Error, Result};
use crate::lock;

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
                parameters: function.input_schema.clone(),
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
    let mut taken = tools::built_in(true);
    for (route, tool) in offered(specs) {
        let name = route.name();
        let is_legal = (1..=64).contains(&name.len())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        if !is_legal
            || name.starts_with("mcp__")
            || taken
                .iter()
                .any(|other| matches!(other, ToolSpec::Function { name: used, .. } if used == name))
        {
            return Err(Error::invalid(format!(
                "the tool name {name:?} is taken or illegal; use up to 64 letters, digits, _ and -"
            )));
        }
        taken.push(tool);
    }
    Ok(())
}

/// Exactly one client is asked, or the tool would run twice: the turn's own, else the first to have joined.
pub async fn call(
    task: &Task,
    id: &str,
    namespace: Option<String>,
    tool: String,
    arguments: Value,
) -> Result<Outcome> {
    let own = lock(&task.bench.client).upgrade();
    let client = own.into_iter().chain(task.audience().connections()).find(|connection| connection.is_open());
    let client = client.ok_or_else(|| Error::refused("The client that runs this tool is not connected."))?;
    let (thread_id, turn_id) = (task.thread().to_owned(), task.turn.clone());
    let (request, answer) = client.ask(
        &DynamicToolCallParams { thread_id, turn_id, call_id: id.to_owned(), namespace, tool, arguments }
            .into(),
    );
    let Some(answer) = task.cancel.run_until_cancelled(answer).await else {
        client.withdraw(task.thread(), request);
        return Err(Error::refused("Interrupted. The tool may have acted."));
    };
    let answer =
        answer.map_err(|_| Error::refused("The client left before it answered. The tool may have acted."))?;
    let answer = answer.and_then(|answer| serde_json::from_str::<DynamicToolCallResponse>(answer.get()).ok());
    let answer = answer.ok_or_else(|| Error::refused("The client could not run this tool."))?;

    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for item in answer.content_items {
        match item {
            DynamicToolCallOutputContentItem::InputText { text } => texts.push(text),
            DynamicToolCallOutputContentItem::InputImage { image_url } => {
                match image::from_data_url(&image_url) {
                    Ok(image) => images.push(store_image(&task.bench.handle, image).await?),
                    Err(error) => texts.push(format!("[an image was left out: {error}]")),
                }
            }
        }
    }
    texts.extend(answer.structured_content.filter(|_| texts.is_empty()).map(|content| content.to_string()));
    let status = if answer.success { CallStatus::Completed } else { CallStatus::Failed };
    Ok(Outcome {
        status,
        output: tokens::clip(&texts.join("\n"), task.output_bytes() as u64 / 2).into(),
        images,
        ..Outcome::default()
    })
}
