//! What tokens cost.

use serde::{Deserialize, Serialize};

/// Money per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    /// Input that is read from the cache. It costs the same as `input` when this is unset.
    pub cached_input: Option<f64>,
    /// Input that is written to the cache. It costs the same as `input` when this is unset.
    pub cache_write: Option<f64>,
    pub output: f64,
}

/// A model's published price in US dollars, when the catalog was generated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListPrice {
    pub standard: Price,
    /// A number of input tokens, and the price of the whole of a request that has more.
    pub long_prompt: Option<(u64, Price)>,
}

/// The tokens of one or more requests, by how they are billed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tokens {
    /// Includes those read from the cache and those written to it.
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Price {
    pub fn cost(&self, tokens: Tokens) -> f64 {
        let plain = tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write);
        let parts = [
            (plain, self.input),
            (tokens.cached, self.cached_input.unwrap_or(self.input)),
            (tokens.cache_write, self.cache_write.unwrap_or(self.input)),
            (tokens.output, self.output),
        ];
        parts.into_iter().map(|(count, rate)| count as f64 * rate).sum::<f64>() / 1e6
    }
}

impl ListPrice {
    /// The price of a request with this many tokens of input.
    pub fn for_prompt(&self, input_tokens: u64) -> Price {
        match self.long_prompt {
            Some((threshold, price)) if input_tokens > threshold => price,
            _ => self.standard,
        }
    }
}
