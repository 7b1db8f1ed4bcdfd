//! The rules of OpenAI's Responses API, for its current models.

use serde_json::Value;

use super::{AFTER_REASONING, Service, Verdict, check_openai_effort, is_plain, list, require, text};
use crate::request::Request;

pub(super) fn check(request: &Request) -> Verdict {
    let (body, input) = (request.body(), request.input());
    require(body["store"] == false, "The conversation would be stored.")?;
    require(body.get("cache_control").is_none(), "Unknown parameter: 'cache_control'.")?;
    check_openai_effort(&body["reasoning"]["effort"])?;
    let version = text(&body["model"])
        .strip_prefix("gpt-")
        .and_then(|rest| rest.split('-').next()?.parse::<f64>().ok());
    require(
        body["instructions"].is_null() || version.is_none_or(|version| version < 6.2),
        "This model reads top-level instructions after the input, and never caches them.",
    )?;
    for (index, item) in input.iter().enumerate() {
        let before = index.checked_sub(1).map_or(&Value::Null, |before| &input[before]);
        let after = input.get(index + 1).unwrap_or(&Value::Null);
        require(
            !text(&item["id"]).ends_with(AFTER_REASONING) || before["type"] == "reasoning",
            "An item was provided without its required 'reasoning' item.",
        )?;
        match text(&item["type"]) {
            "message" if item["role"] == "assistant" && !list(&item["content"]).is_empty() => {
                require(
                    item["id"].is_string() && item["status"].is_string(),
                    "An output message needs its id and status.",
                )?;
            }
            "reasoning" => {
                let start =
                    input[..index].iter().rposition(|item| !is_output(item)).map_or(0, |last| last + 1);
                let is_valid = Service::OpenAi.has_sealed(request, start, &item["encrypted_content"]);
                require(is_valid, "The encrypted content is of another model or another prefix.")?;
                require(is_output(after), "An item of type 'reasoning' lacks the item that follows it.")?;
            }
            "function_call" | "custom_tool_call" => check_call(item, &input[index..])?,
            "configuration_update" => {
                require(before["type"] != item["type"], "Two updates of the configuration are neighbours.")?;
                check_openai_effort(&item["reasoning"]["effort"])?;
            }
            "compaction_trigger" => require(after.is_null(), "The trigger must be the last item.")?,
            _ => {}
        }
    }
    Ok(())
}

fn check_call(call: &Value, rest: &[Value]) -> Verdict {
    require(is_plain(&call["name"], 64), "A call's name is not valid.")?;
    require(text(&call["call_id"]).len() <= 64, "A call_id is over its maximum length 64.")?;
    let result_type = format!("{}_output", text(&call["type"]));
    let has_result =
        rest.iter().any(|item| item["type"] == result_type && item["call_id"] == call["call_id"]);
    require(has_result, "A call's result is of another kind.")
}

/// Whether the model wrote `item`.
fn is_output(item: &Value) -> bool {
    item["role"] == "assistant" || item["type"] == "reasoning" || text(&item["type"]).ends_with("_call")
}
