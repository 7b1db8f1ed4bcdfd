//! How servers differ, by name. Nothing that builds a request asks whose server it is for.

use std::collections::BTreeSet;

use threadkeep_config::{ModelInfo, Provider, ProviderKind, WireApi};

/// A way in which a server needs its prompt written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quirk {
    /// The model cannot see.
    NoImages,
    /// Chat templates drop `developer`, and variously drop, refuse or hoist a later `system` message.
    /// `user` is the one role that every template keeps in its place.
    NoDeveloperRole,
    /// Chat Completions takes a `system` message anywhere.
    LateSystemMessages,
    /// A tool's result holds only text.
    TextResults,
    /// An answer goes back as its text alone.
    PlainAnswers,
    /// A call's id has at most 40 characters.
    ShortCallIds,
    /// Reasoning is taken back only if it is encrypted.
    SealedReasoningOnly,
    /// Reasoning is taken back only if it has its text.
    PlainReasoningOnly,
    /// The oldest messages of a long prompt are dropped with no sign, so the prompt is tried first.
    TruncatesSilently,
}

/// All that the encoding of an item depends on, besides the items before it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dialect {
    pub provider: String,
    pub wire: WireApi,
    pub quirks: BTreeSet<Quirk>,
}

impl Dialect {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

/// What a server can do for one model.
#[derive(Clone, Debug)]
pub(crate) struct ServerCapabilities {
    pub dialect: Dialect,
    pub web_search: bool,
    /// Without it, the only way to forbid tools is not to offer them.
    pub tool_choice: bool,
    /// A schema is enforced from the first token, which leaves no way to call a tool.
    pub schema_blocks_calls: bool,
    /// A schema is read only from `response_format`, whatever the wire format.
    pub schema_in_response_format: bool,
    /// Chat Completions takes `store` and `prompt_cache_key`. Some gateways refuse a field that they do not know.
    pub chat_cache_key: bool,
    /// The header that carries the cache key.
    pub session_header: Option<&'static str>,
}

impl ServerCapabilities {
    pub fn of(provider: &Provider, info: &ModelInfo) -> Self {
        use ProviderKind::*;
        use Quirk::*;

        let kind = provider.kind;
        let of_server: &[Quirk] = match kind {
            OpenAi | ChatGpt | Azure => &[LateSystemMessages, ShortCallIds, SealedReasoningOnly],
            Ollama => &[NoDeveloperRole, TextResults, PlainAnswers, TruncatesSilently],
            LlamaCpp => &[NoDeveloperRole, TextResults, PlainAnswers, PlainReasoningOnly],
            LmStudio => &[NoDeveloperRole, TextResults, PlainAnswers],
            _ => &[],
        };
        let mut quirks: BTreeSet<_> = of_server.iter().copied().collect();
        if !info.images {
            quirks.insert(NoImages);
        }
        Self {
            dialect: Dialect { provider: provider.id.clone(), wire: provider.wire_api, quirks },
            web_search: provider.web_search && provider.wire_api == WireApi::Responses,
            tool_choice: kind != Ollama,
            schema_blocks_calls: matches!(kind, Ollama | LlamaCpp | LmStudio),
            schema_in_response_format: kind == LlamaCpp,
            chat_cache_key: matches!(kind, OpenAi | ChatGpt | Azure),
            session_header: (kind == ChatGpt).then_some("session_id"),
        }
    }
}
