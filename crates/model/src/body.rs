//! A request, and its JSON in each API.

use serde::Serialize;
use serde_json::{Value, json};
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_config::{ProviderKind, WireApi};

use crate::endpoint::Endpoint;
use crate::rejection::Extra;
use crate::rope::Rope;
use crate::transcript::Transcript;

#[derive(Clone)]
pub struct Request<'a> {
    pub instructions: &'a str,
    pub tools: &'a [ToolSpec],
    pub input: Transcript,
    /// The same for all requests that share a prefix.
    pub cache_key: &'a str,
    /// The reasoning effort, such as `low`.
    pub effort: Option<&'a str>,
    /// The kind of reasoning summary: `auto`, `concise`, `detailed` or `none`.
    pub summary: Option<&'a str>,
    /// A JSON Schema for the final answer.
    pub output_schema: Option<&'a Value>,
    /// Asks for an answer in words. The tools stay in the prompt where they can, to keep the cache.
    pub forbid_tools: bool,
}

/// The optional parts of a request that are being sent, with their values.
pub(crate) type Extras<'a> = [(Extra, &'a str)];

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponsesTool<'a> {
    Function {
        #[serde(flatten)]
        function: Function<'a>,
        strict: bool,
    },
    WebSearch {
        external_web_access: bool,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(crate) struct ChatTool<'a> {
    function: Function<'a>,
}

pub(crate) fn streamed(endpoint: &Endpoint, request: &Request, extras: &Extras) -> Rope {
    // Ollama ignores `tool_choice`, so there the only way to forbid tools is not to offer them.
    let hide_tools = request.forbid_tools && endpoint.dialect.kind == ProviderKind::Ollama;
    let tools = if hide_tools { &[] } else { request.tools };
    let mut body = opening(endpoint);
    body.field("stream", &true);
    let extra = |wanted| extras.iter().find(|(extra, _)| *extra == wanted).map(|(_, value)| *value);
    let tool_choice = if request.forbid_tools { "none" } else { "auto" };
    let schema =
        request.output_schema.map(|schema| json!({ "name": "answer", "strict": true, "schema": schema }));
    // llama.cpp reads only this form, in either API.
    if let Some(schema) = &schema
        && (endpoint.dialect.wire == WireApi::Chat || endpoint.dialect.kind == ProviderKind::LlamaCpp)
    {
        body.field("response_format", &json!({ "type": "json_schema", "json_schema": schema }));
    }
    match endpoint.dialect.wire {
        WireApi::Responses => {
            body.field("store", &false);
            body.field("tool_choice", &tool_choice);
            body.field("parallel_tool_calls", &true);
            if let Some(include) = extra(Extra::EncryptedReasoning) {
                body.field("include", &[include]);
            }
            let reasoning = [("effort", extra(Extra::Effort)), ("summary", extra(Extra::Summary))];
            if reasoning.iter().any(|(_, value)| value.is_some()) {
                let set = reasoning.into_iter().filter_map(|(key, value)| Some((key, value?)));
                body.field("reasoning", &set.collect::<Value>());
            }
            if let Some(mut format) = schema {
                format["type"] = "json_schema".into();
                body.field("text", &json!({ "format": format }));
            }
            responses_prompt(body, endpoint, request, tools)
        }
        WireApi::Chat => {
            body.field("stream_options", &json!({ "include_usage": true }));
            // Some gateways refuse a field that they do not know.
            if endpoint.dialect.is_openai() {
                body.field("store", &false);
                body.field("prompt_cache_key", &request.cache_key);
            }
            if let Some(effort) = extra(Extra::Effort) {
                body.field("reasoning_effort", &effort);
            }
            let tools = chat_tools(tools);
            if !tools.is_empty() {
                body.field("tool_choice", &tool_choice);
                body.field("tools", &tools);
            }
            body.raw(r#","messages":["#);
            body.json(&json!({ "role": "system", "content": request.instructions }));
            let input = request.input.elements();
            body.raw(if input.is_empty() { "" } else { "," });
            body.append(input);
            body.raw("]}");
            body
        }
    }
}

pub(crate) fn compaction(endpoint: &Endpoint, request: &Request) -> Rope {
    responses_prompt(opening(endpoint), endpoint, request, request.tools)
}

pub(crate) fn chat_tools(tools: &[ToolSpec]) -> Vec<ChatTool<'_>> {
    tools.iter().filter_map(function).map(|function| ChatTool { function }).collect()
}

fn opening(endpoint: &Endpoint) -> Rope {
    let mut body = Rope::default();
    body.raw(r#"{"model":"#);
    body.json(&endpoint.model());
    body
}

fn responses_prompt(mut body: Rope, endpoint: &Endpoint, request: &Request, tools: &[ToolSpec]) -> Rope {
    let tools = tools.iter().filter_map(|tool| match tool {
        ToolSpec::WebSearch { live } if endpoint.has_web_search() => {
            Some(ResponsesTool::WebSearch { external_web_access: *live })
        }
        _ => Some(ResponsesTool::Function { function: function(tool)?, strict: false }),
    });
    body.field("prompt_cache_key", &request.cache_key);
    body.field("instructions", &request.instructions);
    body.field("tools", &tools.collect::<Vec<_>>());
    body.raw(r#","input":["#);
    body.append(request.input.elements());
    body.raw("]}");
    body
}

fn function(tool: &ToolSpec) -> Option<Function<'_>> {
    match tool {
        ToolSpec::Function { name, description, parameters } => {
            Some(Function { name, description, parameters })
        }
        ToolSpec::WebSearch { .. } => None,
    }
}
