//! What a model is asked.

use serde_json::Value;
use threadkeep_agent::conversation::ToolSpec;

use crate::transcript::Transcript;

/// One request to a model, in no provider's words. Its input is already encoded.
#[derive(Clone)]
pub struct Request<'a> {
    pub instructions: &'a str,
    pub tools: &'a [ToolSpec],
    pub input: Transcript,
    /// The same for all requests that share a prefix.
    pub cache_key: &'a str,
    /// The reasoning effort, as [`Endpoint::effort`](crate::Endpoint::effort) gives it.
    pub effort: Option<&'a str>,
    /// The kind of reasoning summary: `auto`, `concise`, `detailed` or `none`.
    pub summary: Option<&'a str>,
    /// How long an answer should be: `low`, `medium` or `high`.
    pub verbosity: Option<&'a str>,
    pub service_tier: Option<&'a str>,
    /// A JSON Schema for the final answer.
    pub output_schema: Option<&'a Value>,
    /// Asks for an answer in words. The tools stay in the prompt where they can, to keep the cache.
    pub forbid_tools: bool,
}

impl<'a> Request<'a> {
    /// A request that leaves every setting to the server.
    pub fn new(instructions: &'a str, tools: &'a [ToolSpec], input: Transcript, cache_key: &'a str) -> Self {
        Self {
            instructions,
            tools,
            input,
            cache_key,
            effort: None,
            summary: None,
            verbosity: None,
            service_tier: None,
            output_schema: None,
            forbid_tools: false,
        }
    }
}
