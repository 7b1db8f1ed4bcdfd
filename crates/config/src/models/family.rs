//! What holds for a whole family of models, those that the catalog lacks included.

use super::{EditTool, ModelInfo};

const KEEP_GOING: &str = "Do not stop to announce a step: call the tool in the same reply.";

/// What to assume of the model with this normalized name.
pub(super) fn assumptions(name: &str) -> ModelInfo {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let unknown = ModelInfo {
        context_window: None,
        window_is_configured: false,
        max_output: None,
        reasoning: None,
        efforts: Vec::new(),
        default_effort: None,
        adaptive_thinking: false,
        images: true,
        edit_tool: EditTool::Replace,
        lean: None,
        instructions: None,
        price: None,
        list_price: None,
    };
    let plain =
        |window| ModelInfo { context_window: Some(window), reasoning: Some(false), ..unknown.clone() };
    // With no effort in the request, some of these models would not reason at all.
    let reasoner = |window| ModelInfo {
        reasoning: Some(true),
        efforts: ["low", "medium", "high"].map(String::from).into(),
        default_effort: Some("medium".to_owned()),
        ..plain(window)
    };

    if starts(&["claude-"]) {
        return ModelInfo {
            adaptive_thinking: true,
            ..if starts(&["claude-3"]) { plain(200_000) } else { reasoner(200_000) }
        };
    }
    if starts(&["gemini-"]) {
        return reasoner(1_048_576);
    }
    if starts(&["gpt-4-1", "gpt-4o", "gpt-4-turbo"]) {
        let window = if starts(&["gpt-4-1-"]) { 1_047_576 } else { 128_000 };
        return ModelInfo {
            edit_tool: EditTool::Patch,
            instructions: Some(KEEP_GOING.to_owned()),
            ..plain(window)
        };
    }
    if starts(&["gpt-5", "gpt-6", "gpt-7"]) {
        if name.contains("-chat") {
            return ModelInfo { edit_tool: EditTool::Patch, ..plain(128_000) };
        }
        return ModelInfo { edit_tool: EditTool::FreeformPatch, ..reasoner(272_000) };
    }
    if starts(&["gpt-oss"]) {
        return ModelInfo { edit_tool: EditTool::Patch, images: false, ..reasoner(131_072) };
    }
    if starts(&["o1", "o3", "o4-mini"]) {
        return ModelInfo { edit_tool: EditTool::Patch, images: !starts(&["o3-mini"]), ..reasoner(200_000) };
    }
    unknown
}
