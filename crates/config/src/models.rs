//! What is known about a model from its name: the catalog, its family, and `[models."prefix"]`.

mod catalog;
mod family;
mod price;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use price::{ListPrice, Price, Tokens};

/// Every API's words for an effort, from the weakest to the strongest. `ultra` is Codex's.
const EFFORTS: [&str; 8] = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];

/// A model's limits, abilities and prices.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelInfo {
    /// How many tokens of input it takes. A local server's active window may be smaller.
    pub context_window: Option<u64>,
    /// Whether the user set the window, in which case it comes before what a server lists.
    pub window_is_configured: bool,
    /// How many tokens one reply may have.
    pub max_output: Option<u64>,
    /// Whether it accepts a reasoning effort; `None` when that is not known.
    pub reasoning: Option<bool>,
    /// The efforts that it accepts, the weakest first. The list is empty when they are not known.
    pub efforts: Vec<String>,
    /// The effort to send when a thread names none.
    pub default_effort: Option<String>,
    /// Whether Claude takes an effort. Its older models take a budget of tokens instead.
    pub adaptive_thinking: bool,
    /// False only for a model known to refuse images.
    pub images: bool,
    pub edit_tool: EditTool,
    /// Whether it gets the prompt for small models; `None` leaves that to what its server reports.
    pub lean: Option<bool>,
    /// Lines that its family adds to the built-in instructions.
    pub instructions: Option<String>,
    /// The user's own price, which comes before the list price.
    pub price: Option<Price>,
    pub list_price: Option<ListPrice>,
}

/// The way of editing files that a model was trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditTool {
    /// `apply_patch` as a `custom` tool whose input is the bare patch, where the endpoint has such tools.
    FreeformPatch,
    /// `apply_patch` as a function.
    Patch,
    /// Replacing one exact string with another.
    Replace,
}

/// The user's `[models."prefix"]` tables.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct ModelTable(BTreeMap<String, ModelSettings>);

#[derive(Clone, Debug, Deserialize)]
struct ModelSettings {
    context_window: Option<u64>,
    max_output: Option<u64>,
    reasoning: Option<bool>,
    efforts: Option<Vec<String>>,
    default_effort: Option<String>,
    adaptive_thinking: Option<bool>,
    images: Option<bool>,
    edit_tool: Option<EditTool>,
    lean: Option<bool>,
    instructions: Option<String>,
    price: Option<Price>,
}

impl ModelTable {
    /// What is built in for `model`, overlaid by each configured prefix from short to long. Letter case does
    /// not matter, and a gateway's `vendor/` in front is optional.
    pub fn get(&self, model: &str) -> ModelInfo {
        let full = model.to_lowercase();
        let bare = full.rsplit('/').next().unwrap_or(&full);
        let applies = |prefix: &str| full.starts_with(prefix) || bare.starts_with(prefix);
        let mut configured: Vec<_> =
            self.0.iter().filter(|(prefix, _)| applies(&prefix.to_lowercase())).collect();
        configured.sort_by_key(|(prefix, _)| prefix.len());

        let mut info = ModelInfo::built_in(model);
        for (_, settings) in configured {
            settings.clone().apply_to(&mut info);
        }
        info
    }
}

impl ModelSettings {
    fn apply_to(self, info: &mut ModelInfo) {
        info.window_is_configured |= self.context_window.is_some();
        info.context_window = self.context_window.or(info.context_window);
        info.max_output = self.max_output.or(info.max_output);
        info.reasoning = self.reasoning.or(info.reasoning);
        if let Some(efforts) = self.efforts {
            info.efforts = efforts;
        }
        info.default_effort = self.default_effort.or(info.default_effort.take());
        info.adaptive_thinking = self.adaptive_thinking.unwrap_or(info.adaptive_thinking);
        info.images = self.images.unwrap_or(info.images);
        info.edit_tool = self.edit_tool.unwrap_or(info.edit_tool);
        info.lean = self.lean.or(info.lean);
        info.instructions = self.instructions.or(info.instructions.take());
        info.price = self.price.or(info.price);
    }
}

impl ModelInfo {
    /// What `model/list` calls the effort of a request that names none. Clients send that word back.
    pub const UNSET_EFFORT: &str = "default";

    /// What the catalog says of `model`. A model that is too new or too old for it is taken to be like the
    /// rest of its family, and has no price.
    pub fn built_in(model: &str) -> Self {
        let name = catalog::normalize(model);
        let mut info = family::assumptions(&name);
        catalog::fill_in(&name, &mut info);
        info
    }

    /// The effort that a request carries when its thread asks for `wanted`. One that the model lacks becomes
    /// the nearest that it has, and a word of no API that we know is passed on for the server to judge.
    pub fn effort<'a>(&'a self, wanted: Option<&'a str>) -> Option<&'a str> {
        if self.reasoning == Some(false) {
            return None;
        }
        let wanted = wanted.filter(|word| *word != Self::UNSET_EFFORT).or(self.default_effort.as_deref())?;
        let rank = |effort: &str| EFFORTS.iter().position(|known| *known == effort);
        let Some(wanted_rank) = rank(wanted) else { return Some(wanted) };
        // Of two that are equally near, the stronger is taken.
        let nearest = (self.efforts.iter().rev())
            .filter_map(|effort| Some((effort.as_str(), rank(effort)?.abs_diff(wanted_rank))))
            .min_by_key(|(_, distance)| *distance);
        match nearest {
            Some((effort, _)) => Some(effort),
            None if wanted == "ultra" => Some("high"),
            None => Some(wanted),
        }
    }
}

#[cfg(test)]
mod tests;
