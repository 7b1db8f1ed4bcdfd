//! One JSON text from an MCP server, as a list of tools, a call's result and a question, and a client's answer to that.
//! Every endpoint takes the tools, no text of a result is lost, and the server gets only what its form asks for.

// What these files offer is for their parent module alone, so they are borrowed here.
#[allow(dead_code, reason = "only the parsing is used")]
#[path = "../../../crates/mcp/src/catalog.rs"]
mod catalog;
#[allow(dead_code, reason = "only the parsing is used")]
#[path = "../../../crates/mcp/src/elicitation.rs"]
mod elicitation;
#[allow(dead_code, reason = "only the parsing is used")]
#[path = "../../../crates/mcp/src/output.rs"]
mod output;
#[allow(dead_code, reason = "only the parsing is used")]
#[path = "../../../crates/mcp/src/tool.rs"]
mod tool;

use futures_util::future::{BoxFuture, FutureExt, ready};
use serde_json::{Value, json};
use threadkeep_protocol::McpServerElicitationRequestParams;

use super::list;

pub fn run(input: &[u8]) {
    let [message, given] =
        super::parts::<2>(input).map(|part| serde_json::from_slice::<Value>(part).unwrap_or_default());
    check_tools(&message);
    check_result(&message);
    check_question(&message, &given);
}

fn check_tools(message: &Value) {
    let listed = catalog::Catalog::of("s", list(&message["tools"]), list(&message["prompts"])).tools;
    let mut tools: Vec<_> = listed.iter().filter_map(|listed| tool::McpTool::new("s", listed).ok()).collect();
    tool::name_and_sort(&mut tools);
    assert!(tools.is_sorted_by(|a, b| a.name < b.name), "two tools share a name");
    for tool::McpTool { name, parameters, .. } in &tools {
        assert!(name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
        assert!(parameters["type"] == "object" && parameters["properties"].is_object());
        assert!(["allOf", "anyOf", "oneOf"].into_iter().all(|keyword| parameters.get(keyword).is_none()));
        assert!(depth(parameters) <= depth(message), "a schema has grown deeper");
    }
}

fn check_result(message: &Value) {
    let shown = output::McpOutput::of_call(message.clone()).text;
    for block in list(&message["content"]) {
        if let Some(text) = block.get("resource").unwrap_or(block)["text"].as_str() {
            assert!(shown.contains(text), "a block's text is lost");
        }
    }
}

fn check_question(message: &Value, given: &Value) {
    let answer = json!({"action": "accept", "content": given});
    let ask = |question: McpServerElicitationRequestParams| -> BoxFuture<'static, Option<Value>> {
        assert!(question.url.is_none_or(|url| url.starts_with("http://") || url.starts_with("https://")));
        Box::pin(ready(Some(answer.clone())))
    };
    let result = elicitation::put_to_user("s", message.clone(), &ask).now_or_never().unwrap();
    let Some(content) = result["content"].as_object() else { return };
    let schema = &message["requestedSchema"];
    assert!(content.keys().all(|name| schema["properties"].get(name).is_some()));
    assert!(
        list(&schema["required"]).iter().filter_map(Value::as_str).all(|name| content.contains_key(name))
    );
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
