//! What holds for a whole family of models, those that the catalog lacks included.

use super::{EditTool, ModelInfo};

const KEEP_GOING: &str = "Do not stop to announce a step: call the tool in the same reply.";
const PATCH_FORMAT: &str = "apply_patch takes its own format, not a unified diff: follow its description.";

/// Makers whose own agents edit by exact replacement, and of whose unlisted models nothing else is assumed.
const REPLACING: [&str; 12] = [
    "codestral",
    "deepseek",
    "devstral",
    "gemma",
    "glm",
    "grok",
    "kimi",
    "llama",
    "magistral",
    "minimax",
    "mistral",
    "qwen",
];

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
        edit_tool: EditTool::Patch,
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
            edit_tool: EditTool::Replace,
            instructions: Some(PATCH_FORMAT.to_owned()),
            ..if starts(&["claude-3"]) { plain(200_000) } else { reasoner(200_000) }
        };
    }
    if starts(&["gemini-"]) {
        return ModelInfo { edit_tool: EditTool::Replace, ..reasoner(1_048_576) };
    }
    if starts(&["gpt-4-1", "gpt-4o", "gpt-4-turbo"]) {
        let window = if starts(&["gpt-4-1-"]) { 1_047_576 } else { 128_000 };
        return ModelInfo { instructions: Some(KEEP_GOING.to_owned()), ..plain(window) };
    }
    if starts(&["gpt-5", "gpt-6", "gpt-7"]) {
        if name.contains("-chat") {
            return plain(128_000);
        }
        return ModelInfo { edit_tool: EditTool::FreeformPatch, ..reasoner(272_000) };
    }
    if starts(&["gpt-oss"]) {
        return ModelInfo { images: false, ..reasoner(131_072) };
    }
    if starts(&["o1", "o3", "o4-mini"]) {
        return ModelInfo { images: !starts(&["o3-mini"]), ..reasoner(200_000) };
    }
    if starts(&REPLACING) {
        return ModelInfo { edit_tool: EditTool::Replace, ..unknown };
    }
    unknown
}
