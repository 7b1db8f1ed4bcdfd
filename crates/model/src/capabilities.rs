//! The table of how servers and families of models differ. Nothing that builds a request asks whose it is.

use std::collections::BTreeSet;

use threadkeep_config::{EditTool, ModelInfo, Provider, ProviderKind, WireApi};

use crate::dialect::{Dialect, Quirk};

/// What a server can do for one model, before it has refused anything.
#[derive(Clone, Debug)]
pub(crate) struct ServerCapabilities {
    pub dialect: Dialect,
    pub web_search: bool,
    pub compaction: Option<Compaction>,
    pub forbidding_tools: ForbiddingTools,
    pub thinking: Thinking,
    /// A schema is enforced from the first token, which leaves no way to call a tool.
    pub schema_blocks_calls: bool,
    /// A schema is read only from `response_format`, whatever the wire format.
    pub schema_in_response_format: bool,
    /// Nothing is cached unless the request has `cache_control`.
    pub cache_marks: bool,
    /// Chat Completions takes `store` and `prompt_cache_key`.
    pub chat_cache_key: bool,
    /// Thinking that no longer fits its prefix can be dropped by the server, in place of a refusal.
    pub drops_unbound_thinking: bool,
    /// The header that carries the cache key.
    pub session_header: Option<&'static str>,
}

/// How a server compacts a history by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compaction {
    /// Through `/responses/compact`.
    Route,
    /// In an ordinary reply, when the input ends with a `compaction_trigger` item.
    Trigger,
}

/// How to get an answer in words while tools exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ForbiddingTools {
    ToolChoice,
    /// A change of `tool_choice` loses the cache, so it is used only after the model has made a call.
    ToolChoiceIfNeeded,
    /// `tool_choice` is ignored, so the tools are left out.
    HideThem,
}

/// How the Messages API is asked to think.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thinking {
    Never,
    /// The model decides, guided by an effort.
    Adaptive,
    /// Within a number of tokens.
    Budgeted,
}

/// Whose rules a model follows, wherever it is served.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    /// With its major and minor version.
    Gpt(u32, u32),
    Claude,
    Gemini,
    DeepSeek,
    Mistral,
    Qwen,
    Other,
}

impl Family {
    fn of(model: &str) -> Self {
        let name = model.to_lowercase();
        let names = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if let Some((major, minor)) = gpt_version(&name) {
            Self::Gpt(major, minor)
        } else if names(&["claude", "anthropic/"]) {
            Self::Claude
        } else if names(&["gemini"]) {
            Self::Gemini
        } else if names(&["deepseek"]) {
            Self::DeepSeek
        } else if names(&["mistral", "ministral", "magistral", "codestral", "devstral", "pixtral"]) {
            Self::Mistral
        } else if names(&["qwen"]) {
            Self::Qwen
        } else {
            Self::Other
        }
    }

    fn is_gpt_from(self, version: (u32, u32)) -> bool {
        matches!(self, Self::Gpt(major, minor) if (major, minor) >= version)
    }
}

fn gpt_version(name: &str) -> Option<(u32, u32)> {
    let (_, rest) = name.split_once("gpt-")?;
    let mut numbers = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.split('.');
    let major = numbers.next()?.parse().ok()?;
    Some((major, numbers.next().and_then(|minor| minor.parse().ok()).unwrap_or(0)))
}

impl ServerCapabilities {
    pub fn of(provider: &Provider, model: &str, info: &ModelInfo) -> Self {
        let (kind, wire, family) = (provider.kind, provider.wire_api, Family::of(model));
        let is_local = runs_locally(kind);
        let is_translated = matches!(family, Family::Claude | Family::Gemini);
        let cache_marks = !is_local && (family == Family::Claude || wire == WireApi::Anthropic);
        let compaction = if kind == ProviderKind::ChatGpt { Compaction::Trigger } else { Compaction::Route };
        Self {
            dialect: Dialect {
                provider: provider.id.clone(),
                wire,
                quirks: quirks(kind, wire, family, info),
            },
            web_search: provider.web_search && wire == WireApi::Responses,
            compaction: (wire == WireApi::Responses && !is_translated).then_some(compaction),
            forbidding_tools: match kind {
                ProviderKind::Ollama => ForbiddingTools::HideThem,
                _ if cache_marks => ForbiddingTools::ToolChoiceIfNeeded,
                _ => ForbiddingTools::ToolChoice,
            },
            thinking: match info.reasoning {
                Some(false) => Thinking::Never,
                _ if info.adaptive_thinking => Thinking::Adaptive,
                _ => Thinking::Budgeted,
            },
            schema_blocks_calls: is_local,
            schema_in_response_format: kind == ProviderKind::LlamaCpp,
            cache_marks,
            chat_cache_key: is_openais(kind) || matches!(family, Family::Gpt(..)),
            drops_unbound_thinking: kind == ProviderKind::Anthropic,
            session_header: match kind {
                ProviderKind::ChatGpt => Some("session-id"),
                ProviderKind::OpenRouter => Some("x-session-id"),
                _ => None,
            },
        }
    }

    /// A ChatGPT plan's token works with only a part of OpenAI's API.
    pub fn limit_to_chatgpt_plan(&mut self) {
        self.dialect.quirks.insert(Quirk::NoConfigurationUpdates);
        if self.compaction.is_some() {
            self.compaction = Some(Compaction::Trigger);
        }
    }
}

pub(crate) fn runs_locally(kind: ProviderKind) -> bool {
    matches!(kind, ProviderKind::Ollama | ProviderKind::LlamaCpp | ProviderKind::LmStudio)
}

fn is_openais(kind: ProviderKind) -> bool {
    matches!(kind, ProviderKind::OpenAi | ProviderKind::ChatGpt | ProviderKind::Azure)
}

fn quirks(kind: ProviderKind, wire: WireApi, family: Family, info: &ModelInfo) -> BTreeSet<Quirk> {
    let is_local = runs_locally(kind);
    let is_responses = wire == WireApi::Responses;
    let is_chat = wire == WireApi::Chat;
    let is_claude = family == Family::Claude || wire == WireApi::Anthropic;
    // An Azure deployment may have any name, and OpenAI's address may be that of a gateway.
    let may_be_gpt = is_openais(kind) && matches!(family, Family::Gpt(..) | Family::Other);
    let may_be_new_gpt =
        family.is_gpt_from((6, 2)) || (kind == ProviderKind::Azure && family == Family::Other);
    let has_one_system_message = matches!(family, Family::Claude | Family::Gemini | Family::Qwen);
    let has_freeform_patch = is_responses && !is_local && info.edit_tool == EditTool::FreeformPatch;
    let has_updates = is_responses && is_openais(kind) && family.is_gpt_from((6, 0));
    let table = [
        (Quirk::NoImages, !info.images),
        (Quirk::InstructionsInInput, is_responses && may_be_new_gpt),
        (Quirk::NoDeveloperRole, is_local || (is_responses && has_one_system_message)),
        (Quirk::LateSystemMessages, is_chat && may_be_gpt),
        (Quirk::TextResults, is_local),
        (Quirk::AnswerAfterResults, is_chat && family == Family::Mistral),
        (Quirk::NoServerFields, is_responses && is_local),
        (Quirk::AnswersNeedIds, is_responses && is_openais(kind)),
        (Quirk::ShortCallIds, is_openais(kind) || is_claude),
        (Quirk::NineCharacterCallIds, family == Family::Mistral),
        (Quirk::UniqueCallIds, is_claude),
        (Quirk::SignedCalls, is_chat && family == Family::Gemini),
        (Quirk::ReasoningWithCalls, is_chat && family == Family::DeepSeek),
        (Quirk::SealedReasoningOnly, is_responses && may_be_gpt),
        (Quirk::PlainReasoningOnly, is_responses && kind == ProviderKind::LlamaCpp),
        (Quirk::FunctionToolsOnly, !has_freeform_patch),
        (Quirk::NoConfigurationUpdates, !has_updates),
        (Quirk::TruncatesSilently, kind == ProviderKind::Ollama),
    ];
    table.into_iter().filter(|(_, applies)| *applies).map(|(quirk, _)| quirk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_known_under_any_gateways_name() {
        for (model, family) in [
            ("gpt-6.2-sol", Family::Gpt(6, 2)),
            ("openai/GPT-6-astra", Family::Gpt(6, 0)),
            ("gpt-6.10", Family::Gpt(6, 10)),
            ("gpt-4o", Family::Gpt(4, 0)),
            ("gpt-oss:20b", Family::Other),
            ("bedrock/us.anthropic.claude-opus-5-6-v1:0", Family::Claude),
            ("models/gemini-4-argon", Family::Gemini),
            ("Qwen/Qwen3.8-27B", Family::Qwen),
        ] {
            assert_eq!(Family::of(model), family, "{model}");
        }
    }
}
