//! The named ways in which servers and models need a prompt written.

use std::collections::BTreeSet;

use serde::Serialize;
use threadkeep_agent::conversation::Encoding;
use threadkeep_config::WireApi;

/// A departure from the plain way to write a prompt. A thread's log stores these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Quirk {
    /// The model cannot see.
    NoImages,
    /// Top-level `instructions` would follow the input and never be cached, so they lead the input instead.
    InstructionsInInput,
    /// Chat templates and gateways drop, refuse or hoist a `developer` message. `user` is the one role that
    /// all keep in its place.
    NoDeveloperRole,
    /// Chat Completions takes a `system` message anywhere, and not only first.
    LateSystemMessages,
    /// A tool's result holds only text.
    TextResults,
    /// A `user` message may not follow a result.
    AnswerAfterResults,
    /// The server does not take back the fields that it added to its own output.
    NoServerFields,
    /// An answer that is a list of parts needs its id, so one without an id goes as a string.
    AnswersNeedIds,
    /// A call's id has at most 40 letters, digits, dashes and underscores.
    ShortCallIds,
    /// A call's id is nine letters or digits.
    NineCharacterCallIds,
    /// No two calls of a conversation have the same id.
    UniqueCallIds,
    /// The first call of a message needs a thought signature.
    SignedCalls,
    /// A message with calls needs `reasoning_content`, even if it is empty.
    ReasoningWithCalls,
    /// Reasoning is taken back only if it is encrypted.
    SealedReasoningOnly,
    /// Reasoning is taken back only if it has its text.
    PlainReasoningOnly,
    /// There are no `custom` tools, so a patch is the argument of a function.
    FunctionToolsOnly,
    /// A request has at most [`MAX_FEW_TOOLS`] tools.
    FewTools,
    /// There is no `configuration_update` item, so a new effort or output schema starts a new prefix.
    NoConfigurationUpdates,
    /// The oldest messages of a long prompt are dropped with no sign, so the prompt is tried first.
    TruncatesSilently,
}

pub(crate) const MAX_FEW_TOOLS: usize = 128;

/// The quirks that a server can teach by refusing a request, with the words in which servers do so.
/// [`Quirk::NoServerFields`] has no words of its own: see `Rejection::is_about_an_items_field`.
pub(crate) const TAUGHT_BY: &[(Quirk, &[&str])] = &[
    (
        Quirk::NoDeveloperRole,
        &[
            "system message must be",
            "unexpected message role",
            "'developer'",
            "\"developer\"",
            "`developer`",
            "developer role",
            "role: developer",
        ],
    ),
    (Quirk::AnswerAfterResults, &["role 'user' after role 'tool'"]),
    (Quirk::NineCharacterCallIds, &["with a length of 9"]),
    (
        Quirk::ShortCallIds,
        &["tool_use.id", "tool_use_id: string should", "maximum length 40", "maximum length 64"],
    ),
    (Quirk::UniqueCallIds, &["ids must be unique", "duplicate tool call id"]),
    (Quirk::SignedCalls, &["missing a thought_signature", "missing a `thought_signature`"]),
    (
        Quirk::ReasoningWithCalls,
        &["must be passed back", "reasoning_content is missing", "missing `reasoning_content`"],
    ),
    (
        Quirk::FunctionToolsOnly,
        &["'custom'", "\"custom\"", "`custom`", "custom tool", "custom_tool_call", "type: custom"],
    ),
    (Quirk::FewTools, &["number of items is 128", "maximum length 128"]),
    (Quirk::NoConfigurationUpdates, &["configuration_update"]),
    (Quirk::NoServerFields, &[]),
];

/// All that the encoding of a prompt depends on, besides its items.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dialect {
    pub provider: String,
    pub wire: WireApi,
    pub quirks: BTreeSet<Quirk>,
}

impl Quirk {
    fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

impl Dialect {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// This dialect as a thread's log keeps it.
    pub fn encoding(&self) -> Encoding {
        let wire = match self.wire {
            WireApi::Responses => "responses",
            WireApi::Chat => "chat",
            WireApi::Anthropic => "anthropic",
        };
        Encoding {
            wire: wire.to_owned(),
            quirks: self.quirks.iter().map(|quirk| quirk.name()).collect(),
            // These servers insist on their reasoning, and do not check what came before it.
            keeps_reasoning: self.has(Quirk::SignedCalls) || self.has(Quirk::ReasoningWithCalls),
            appends_updates: !self.has(Quirk::NoConfigurationUpdates),
        }
    }

    /// Adds what the same server had taught by the time that `stored` was logged.
    pub fn recall(&mut self, stored: &Encoding) {
        if stored.wire == self.encoding().wire {
            let teachable = TAUGHT_BY.iter().map(|(quirk, _)| *quirk);
            self.quirks.extend(teachable.filter(|quirk| stored.quirks.contains(&quirk.name())));
        }
    }
}
