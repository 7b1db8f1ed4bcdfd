//! What is known about a model from its name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A model's window and abilities.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelInfo {
    /// How many tokens of input it takes. A local server's active window may be smaller.
    pub context_window: Option<u64>,
    /// Whether it accepts a reasoning effort; `None` when that is not known.
    pub reasoning: Option<bool>,
    /// False only for a model known to refuse images.
    pub images: bool,
    /// Lines that its family adds to the built-in instructions.
    pub instructions: Option<String>,
    /// Only ever the user's own figures: list prices change and contracts differ.
    pub price: Option<Price>,
}

/// Money per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    /// Cached input costs the same as `input` when this is unset.
    pub cached_input: Option<f64>,
    pub output: f64,
}

/// The built-in table, extended by `[models."prefix"]`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct ModelTable(BTreeMap<String, ModelSettings>);

#[derive(Clone, Debug, Deserialize)]
struct ModelSettings {
    context_window: Option<u64>,
    reasoning: Option<bool>,
    images: Option<bool>,
    instructions: Option<String>,
    price: Option<Price>,
}

const KEEP_GOING: &str = "Do not stop to announce a step: call the tool in the same reply.";
const PATCH_FORMAT: &str = "apply_patch takes its own format, not a unified diff: follow its description.";

/// Prefix, input window, reasoning, images, instructions. Where a larger window is billed at a higher
/// rate, this is the standard one.
const BUILT_IN: &[(&str, u64, bool, bool, Option<&str>)] = &[
    ("claude-", 200_000, true, true, Some(PATCH_FORMAT)),
    ("gpt-4-turbo", 128_000, false, true, Some(KEEP_GOING)),
    ("gpt-4.1", 1_047_576, false, true, Some(KEEP_GOING)),
    ("gpt-4o", 128_000, false, true, Some(KEEP_GOING)),
    ("gpt-5", 272_000, true, true, None),
    ("gpt-5-chat", 128_000, false, true, None),
    ("gpt-5.1-chat", 128_000, true, true, None),
    ("gpt-5.2-chat", 128_000, true, true, None),
    ("gpt-5.3-chat", 128_000, true, true, None),
    ("gpt-6", 272_000, true, true, None),
    ("gpt-oss", 131_072, true, false, None),
    ("o1", 200_000, true, true, None),
    ("o3", 200_000, true, true, None),
    ("o3-mini", 200_000, true, false, None),
    ("o4-mini", 200_000, true, true, None),
];

impl ModelTable {
    /// The longest built-in prefix of `model`, overlaid by each configured prefix from short to long.
    /// Letter case does not matter, and a gateway's `vendor/` in front is optional.
    pub fn get(&self, model: &str) -> ModelInfo {
        let full = model.to_lowercase();
        let bare = full.rsplit('/').next().unwrap_or(&full);
        let row = BUILT_IN.iter().filter(|row| bare.starts_with(row.0)).max_by_key(|row| row.0.len());
        let mut info = ModelInfo {
            context_window: row.map(|row| row.1),
            reasoning: row.map(|row| row.2),
            images: row.is_none_or(|row| row.3),
            instructions: row.and_then(|row| row.4).map(str::to_owned),
            price: None,
        };
        let applies = |prefix: &str| full.starts_with(prefix) || bare.starts_with(prefix);
        let mut configured: Vec<_> = self.0.iter().filter(|(p, _)| applies(&p.to_lowercase())).collect();
        configured.sort_by_key(|(prefix, _)| prefix.len());
        for (_, settings) in configured {
            info.context_window = settings.context_window.or(info.context_window);
            info.reasoning = settings.reasoning.or(info.reasoning);
            info.images = settings.images.unwrap_or(info.images);
            info.instructions = settings.instructions.clone().or(info.instructions);
            info.price = settings.price.or(info.price);
        }
        info
    }
}

impl ModelInfo {
    /// What the built-in table alone says of `model`.
    pub fn built_in(model: &str) -> Self {
        ModelTable::default().get(model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_wins() {
        assert!(ModelInfo::built_in("o3-pro").images);
        assert!(!ModelInfo::built_in("o3-mini-2025-01-31").images);
        assert_eq!(ModelInfo::built_in("OpenAI/GPT-4o").context_window, Some(128_000));
        assert_eq!(ModelInfo::built_in("unheard-of").reasoning, None);
    }

    #[test]
    fn configuration_extends_the_table_field_by_field() {
        let text =
            "gpt = { context_window = 1, price = { input = 2, output = 3 } }\ngpt-5.context_window = 9";
        let info = toml::from_str::<ModelTable>(text).unwrap().get("gpt-5.5");
        assert_eq!((info.context_window, info.reasoning), (Some(9), Some(true)));
        assert_eq!(info.price, Some(Price { input: 2.0, cached_input: None, output: 3.0 }));
    }
}
