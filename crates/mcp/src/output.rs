//! A tool's result, for the model and for clients.

use serde_json::{Value, json};
use threadkeep_protocol::McpToolCallResult;

use threadkeep_tools::image::{self, Image};

const MAX_IMAGES: usize = 8;

/// The outcome of a request, in the forms that the model and the clients get.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct McpOutput {
    /// For the model, however long it is.
    pub text: String,
    pub images: Vec<Image>,
    pub is_error: bool,
    /// For the item: what the server sent. `None` if no result came.
    pub result: Option<McpToolCallResult>,
}

impl McpOutput {
    pub fn failed(reason: String) -> Self {
        Self { text: reason, is_error: true, ..Self::default() }
    }

    pub fn of_resource(contents: Vec<Value>) -> Self {
        let content = contents.into_iter().map(|resource| json!({"type": "resource", "resource": resource}));
        Self::new(McpToolCallResult { content: content.collect(), structured_content: None }, false)
    }

    pub(super) fn of_call(result: Value) -> Self {
        let Value::Object(mut result) = result else {
            return Self::failed("The result is not valid.".to_owned());
        };
        let content = match result.remove("content") {
            Some(Value::Array(blocks)) => blocks,
            Some(Value::Null) | None => Vec::new(),
            Some(block) => vec![block],
        };
        let structured_content = result.remove("structuredContent").filter(|value| !value.is_null());
        Self::new(
            McpToolCallResult { content, structured_content },
            result.get("isError") == Some(&true.into()),
        )
    }

    fn new(result: McpToolCallResult, is_error: bool) -> Self {
        let mut images = Vec::new();
        let mut parts: Vec<String> =
            result.content.iter().map(|block| describe(block, &mut images)).collect();
        // Servers should repeat structured content as text, some wrapped in `result`, but not all do.
        if let Some(structured) = &result.structured_content {
            let says = |part: &String, value: &Value| {
                value == part || serde_json::from_str::<Value>(part).is_ok_and(|parsed| parsed == *value)
            };
            let wrapped = structured
                .as_object()
                .filter(|fields| fields.len() == 1)
                .and_then(|fields| fields.get("result"));
            if !parts
                .iter()
                .any(|part| says(part, structured) || wrapped.is_some_and(|value| says(part, value)))
            {
                parts.push(structured.to_string());
            }
        }
        let text = if parts.is_empty() { "[no output]".to_owned() } else { parts.join("\n") };
        Self { text, images, is_error, result: Some(result) }
    }
}

/// A content block in words. An image is added to `images`.
pub(super) fn describe(block: &Value, images: &mut Vec<Image>) -> String {
    let body = block.get("resource").unwrap_or(block);
    let field = |name: &str| body[name].as_str();
    let kind = field("mimeType").unwrap_or("binary");
    match (field("text"), field("uri"), field("data").or(field("blob"))) {
        (Some(text), Some(uri), _) => format!("[resource {uri}]\n{text}"),
        (Some(text), None, _) => text.to_owned(),
        (None, _, Some(data)) if kind.starts_with("image/") => {
            match image::from_data_url(&format!("data:;base64,{data}")) {
                Ok(_) if images.len() == MAX_IMAGES => {
                    format!("[image left out: only {MAX_IMAGES} are shown]")
                }
                Ok(image) => {
                    images.push(image);
                    format!("[image {}]", images.len())
                }
                Err(error) => format!("[image left out: {error}]"),
            }
        }
        (None, uri, Some(_)) => format!(
            "[{kind} data that cannot be shown{}]",
            uri.map(|uri| format!(": {uri}")).unwrap_or_default()
        ),
        (None, _, None) => block.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(content: Value, structured_content: Option<Value>) -> McpOutput {
        McpOutput::of_call(json!({"content": content, "structuredContent": structured_content}))
    }

    #[test]
    fn every_kind_of_content_reaches_the_model_or_is_named() {
        let content = json!([
            {"type": "text", "text": "a"},
            {"type": "image", "mimeType": "image/png", "data": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="},
            {"type": "audio", "mimeType": "audio/wav", "data": "AA=="},
            {"type": "resource", "resource": {"uri": "x:1", "text": "b"}},
            {"type": "resource_link", "uri": "x:2"},
        ]);
        let output = output(content, None);
        let link = r#"{"type":"resource_link","uri":"x:2"}"#;
        assert_eq!(
            output.text,
            format!("a\n[image 1]\n[audio/wav data that cannot be shown]\n[resource x:1]\nb\n{link}")
        );
        assert_eq!(output.images[0].mime, "image/gif");
    }

    #[test]
    fn structured_content_is_said_once() {
        let text =
            |said: &str, structured| output(json!([{"type": "text", "text": said}]), Some(structured)).text;
        assert_eq!(text(r#"{ "a": 1 }"#, json!({"a": 1})), r#"{ "a": 1 }"#);
        assert_eq!(text("ok", json!({"result": "ok"})), "ok");
        assert_eq!(text("found one", json!({"a": 1})), "found one\n{\"a\":1}");
    }
}
