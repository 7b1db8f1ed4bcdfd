//! A tool's result, for the model and for clients.

use serde_json::{Value, json};
use threadkeep_protocol::McpToolCallResult;

use threadkeep_tools::image::{self, Image};

const MAX_IMAGES: usize = 8;
const MAX_RESULT_BYTES: usize = 1 << 20;

/// The outcome of a call, in the forms that the model and the clients get.
#[derive(Clone, Debug, PartialEq)]
pub struct McpOutput {
    /// For the model: the start and the end, if it is long.
    pub text: String,
    pub images: Vec<Image>,
    pub is_error: bool,
    /// For the item: what the server sent, or `text` in place of over 1 MiB. `None` if no result came.
    pub result: Option<McpToolCallResult>,
}

impl McpOutput {
    pub(super) fn failed(reason: &str, budget: usize) -> Self {
        Self { text: excerpt(reason, budget), images: Vec::new(), is_error: true, result: None }
    }

    pub(super) fn new(mut result: McpToolCallResult, is_error: bool, budget: usize) -> Self {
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
        let text =
            if parts.is_empty() { "[no output]".to_owned() } else { excerpt(&parts.join("\n"), budget) };
        if serde_json::to_vec(&result).is_ok_and(|json| json.len() > MAX_RESULT_BYTES) {
            result = McpToolCallResult {
                content: vec![json!({"type": "text", "text": text})],
                structured_content: None,
            };
        }
        Self { text, images, is_error, result: Some(result) }
    }
}

/// A content block in words. An image is added to `images`.
fn describe(block: &Value, images: &mut Vec<Image>) -> String {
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

fn excerpt(text: &str, budget: usize) -> String {
    if text.len() <= budget {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(budget / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - budget / 2)..];
    let missing = text.len() - head.len() - tail.len();
    format!("{head}\n[{missing} of {} bytes left out; ask the tool for less]\n{tail}", text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(content: Value, structured_content: Option<Value>) -> McpOutput {
        McpOutput::new(
            McpToolCallResult { content: content.as_array().unwrap().clone(), structured_content },
            false,
            200,
        )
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

    #[test]
    fn a_huge_result_keeps_its_start_and_end() {
        let output = output(json!([{"type": "text", "text": format!("S{}E", "é".repeat(1 << 20))}]), None);
        assert!(output.text.starts_with("Sé") && output.text.ends_with("éE") && output.text.len() < 300);
        assert_eq!(output.result.unwrap().content[0]["text"], output.text);
    }
}
