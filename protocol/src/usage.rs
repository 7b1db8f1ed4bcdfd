//! What tokens were spent on.

words! {
    /// What each row of a usage report stands for.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum UsageGroupBy {
        #[default]
        Day,
        Thread,
        Model,
        Turn,
        Step,
    }
}

objects! {
    /// A count of tokens, by how they are billed.
    #[derive(Copy, Default)]
    pub struct TokenUsageBreakdown {
        pub total_tokens: i64,
        /// Includes the cached tokens.
        pub input_tokens: i64,
        pub cached_input_tokens: i64,
        pub cache_write_input_tokens: i64,
        /// Includes the reasoning tokens.
        pub output_tokens: i64,
        pub reasoning_output_tokens: i64,
    }

    /// The tokens that a thread has used, and how many its model takes.
    #[derive(Default)]
    pub struct ThreadTokenUsage {
        /// The whole thread, with its sub-agents.
        pub total: TokenUsageBreakdown,
        /// The latest request.
        pub last: TokenUsageBreakdown,
        pub model_context_window: Option<i64>,
    }

    /// Asks what was spent, and on what.
    #[derive(Default)]
    pub struct UsageReadParams {
        pub thread_id: Option<String>,
        /// Unix seconds.
        pub since: Option<i64>,
        pub group_by: UsageGroupBy,
        /// Decides where a day begins.
        pub utc_offset_seconds: Option<i32>,
    }

    /// What was spent, and what broke the cache.
    #[derive(Default)]
    pub struct UsageReadResponse {
        pub rows: Vec<UsageRow>,
        pub prefix_breaks: Vec<PrefixBreak>,
    }

    /// What one day, thread, model, turn or step used.
    #[derive(Default)]
    pub struct UsageRow {
        /// The day, thread, model, turn or step.
        pub key: String,
        pub requests: i64,
        /// Includes the tokens read from the cache and those written to it.
        pub input_tokens: i64,
        pub cached_input_tokens: i64,
        pub cache_write_input_tokens: i64,
        pub output_tokens: i64,
        /// Null if any of the requests has no price.
        pub cost: Option<f64>,
        /// Whether any of the cost is at list prices, which are in US dollars, and not at configured ones.
        pub uses_list_prices: bool,
    }

    /// A request that could not extend the one before, and so missed the cache.
    #[derive(Default)]
    pub struct PrefixBreak {
        pub thread_id: String,
        /// Unix seconds.
        pub at: i64,
        pub cause: String,
    }
}

impl std::ops::Sub for TokenUsageBreakdown {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            total_tokens: self.total_tokens - earlier.total_tokens,
            input_tokens: self.input_tokens - earlier.input_tokens,
            cached_input_tokens: self.cached_input_tokens - earlier.cached_input_tokens,
            cache_write_input_tokens: self.cache_write_input_tokens - earlier.cache_write_input_tokens,
            output_tokens: self.output_tokens - earlier.output_tokens,
            reasoning_output_tokens: self.reasoning_output_tokens - earlier.reasoning_output_tokens,
        }
    }
}
