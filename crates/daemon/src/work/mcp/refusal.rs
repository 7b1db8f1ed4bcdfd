//! An endpoint refuses a whole request for one tool that it does not like. That tool then leaves the list, and is
//! still called by name.

use serde_json::Value;
use threadkeep_agent::conversation::{RequestOptions, ToolSpec};
use threadkeep_agent::log::PromptPrefix;
use threadkeep_agent::machine::Remedy;
use threadkeep_agent::tools::mcp::PREFIX;
use threadkeep_model::{ErrorKind, ModelError};

use crate::work::TurnContext;

/// What comes before a tool's place in the list, in the words of Gemini, OpenAI and Anthropic.
const BEFORE_PLACE: [&str; 3] = ["function_declarations[", "tools[", "tools."];
const ABOUT_SCHEMAS: [&str; 3] = ["schema", "grammar", "function.parameters"];
/// Groq refuses a reply whose call does not fit the schema, which is no fault of the tool's.
const ABOUT_A_CALL: [&str; 2] = ["tool call validation", "failed to call"];
const ABOUT_A_LIMIT: [&str; 5] = ["maximum", "too many", "at most", "too long", "limit"];
/// The keywords that every endpoint takes, besides those that hold schemas.
const PLAIN_KEYWORDS: [&str; 7] = ["type", "description", "title", "required", "enum", "default", "$schema"];
const MAX_NAMED: usize = 5;

pub fn has_refused_tool(turn: &TurnContext, prefix: &PromptPrefix) -> bool {
    let state = turn.resources.mcp.lock();
    prefix.routes.iter().any(|route| state.refused.contains(route.name()))
}

/// Each remedy shortens the list, so they come to an end.
pub fn remedy(
    turn: &TurnContext,
    prefix: &PromptPrefix,
    options: &RequestOptions,
    error: &ModelError,
) -> Option<Remedy> {
    // llama.cpp blames itself for a schema that it cannot use.
    if error.kind != ErrorKind::BadRequest && error.status != Some(500) {
        return None;
    }
    let blamed = blame(&prefix.tools, &error.message, options.output_schema.is_some());
    if blamed.is_empty() {
        return None;
    }
    let what = match blamed.len() {
        count @ MAX_NAMED.. => format!("{count} MCP tools"),
        _ => blamed.join(", "),
    };
    turn.subscribers().warn(&format!(
        "The request is tried again without {what} in its list. The model can still call such a tool by name. {}",
        error.message
    ));
    turn.resources.mcp.lock().refused.extend(blamed.into_iter().map(str::to_owned));
    Some(Remedy::PrepareAgain)
}

/// The MCP tools that `complaint` may be about: the one that it names, or else those with unusual schemas, or all.
fn blame<'a>(tools: &'a [ToolSpec], complaint: &str, has_output_schema: bool) -> Vec<&'a str> {
    let of_server = |tool: &'a ToolSpec| match tool {
        ToolSpec::Function { name, parameters, .. } if name.starts_with(PREFIX) => {
            Some((name.as_str(), &**parameters))
        }
        _ => None,
    };
    let all: Vec<_> = tools.iter().filter_map(of_server).collect();
    let mut words = complaint.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    let named = words.find_map(|word| all.iter().copied().find(|(name, _)| *name == word));
    let complaint = complaint.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    if says(&ABOUT_A_CALL) {
        return Vec::new();
    }
    let placed = place_in(&complaint).and_then(|place| tools.get(place));
    // An error about a call in the input may name its tool too.
    let is_about_the_list = placed.is_some() || says(&ABOUT_SCHEMAS) || says(&["parameters"]);
    if is_about_the_list && let Some((name, _)) = named.or(placed.and_then(of_server)) {
        return vec![name];
    }
    let is_about_a_limit = says(&["tools", "functions"]) && says(&ABOUT_A_LIMIT);
    let is_about_a_schema = says(&ABOUT_SCHEMAS) && !has_output_schema;
    if placed.is_some() || !is_about_a_limit && !is_about_a_schema {
        return Vec::new();
    }
    let has_unusual = !is_about_a_limit && all.iter().any(|(_, schema)| !is_plain(schema));
    all.into_iter().filter(|(_, schema)| !has_unusual || !is_plain(schema)).map(|(name, _)| name).collect()
}

fn place_in(complaint: &str) -> Option<usize> {
    BEFORE_PLACE.iter().find_map(|lead| {
        let (_, rest) = complaint.split_once(lead)?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

fn is_plain(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let has_known_type = ["object", "array", "string", "number", "integer", "boolean"]
        .iter()
        .any(|kind| schema["type"] == *kind);
    has_known_type
        && keywords.iter().all(|(keyword, value)| match keyword.as_str() {
            "properties" => value.as_object().is_some_and(|properties| properties.values().all(is_plain)),
            "items" => is_plain(value),
            "additionalProperties" => value.is_boolean(),
            "required" => value.is_array(),
            keyword => PLAIN_KEYWORDS.contains(&keyword),
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_costs_as_few_tools_as_its_words_allow() {
        let tool = |name: &str, property| ToolSpec::Function {
            name: name.into(),
            description: String::new(),
            parameters: json!({"type": "object", "properties": {"p": property}}).into(),
        };
        let text = json!({"type": "string"});
        let tools =
            [tool("shell", text.clone()), tool("mcp__s__a", text), tool("mcp__s__ab", json!({"$ref": "#"}))];
        for (complaint, blamed) in [
            ("Invalid schema for function 'mcp__s__ab': bad", "mcp__s__ab"),
            ("tools.1.custom.input_schema: JSON schema is invalid", "mcp__s__a"),
            ("Unknown name at 'tools[0].function_declarations[2].parameters'", "mcp__s__ab"),
            ("JSON schema conversion failed", "mcp__s__ab"),
            ("'tools' : maximum number of items is 2", "mcp__s__a mcp__s__ab"),
            ("Invalid schema at tools[0].parameters", ""),
            ("No output found for the call of mcp__s__a", ""),
            ("tool call validation failed: parameters for tool mcp__s__a did not match schema", ""),
            ("The model does not exist", ""),
        ] {
            assert_eq!(blame(&tools, complaint, false).join(" "), blamed, "{complaint}");
        }
        assert_eq!(blame(&tools[..2], "JSON schema conversion failed", false), ["mcp__s__a"]);
        assert!(blame(&tools, "Invalid schema for response_format", true).is_empty());
    }
}
