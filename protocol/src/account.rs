//! Signing in and out, and how much of an account's allowance is left.

use std::fmt;

/// A key, or an address that holds one. It is a string on the wire, and `Debug` leaves it out.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema, ts_rs::TS)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}

unions! {
    /// What pays for requests to a provider.
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum Account {
        ApiKey,
        Chatgpt { email: Option<String>, plan_type: PlanType },
    }

    /// Signs in. `account/login/completed` and `account/updated` follow.
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum LoginAccountParams {
        /// Stores a key.
        ApiKey {
            api_key: Secret,
            /// Whose key it is. It is taken to be OpenAI's unless this is given.
            #[ts(optional = nullable)]
            model_provider: Option<String>,
        },
        /// Begins Sign in with ChatGPT, which the user finishes in a browser.
        Chatgpt,
        /// Refused, because OpenAI has device codes only for Codex. Use `chatgpt` and `account/login/redirect`.
        ChatgptDeviceCode,
    }

    /// What is left to do of a sign-in.
    #[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
    pub enum LoginAccountResponse {
        ApiKey,
        /// The client is to open `authUrl` in a browser.
        Chatgpt { login_id: String, auth_url: String },
    }
}

words! {
    /// A ChatGPT plan. Clients reject a name that is not among these.
    #[serde(rename_all = "snake_case")]
    pub enum PlanType {
        Free,
        Go,
        Plus,
        Pro,
        Prolite,
        Promax,
        Team,
        SelfServeBusinessProlite,
        SelfServeBusinessUsageBased,
        Business,
        Ent26,
        HcConsumption,
        Law,
        Finserv,
        EnterpriseCbpAutomation,
        EnterpriseCbpUsageBased,
        Enterprise,
        Edu,
        EduPlus,
        EduPro,
        Sci,
        SciPlus,
        Unknown,
    }

    /// The kind of an account, as `account/updated` names it.
    #[serde(rename_all = "lowercase")]
    pub enum AuthMode {
        ApiKey,
        Chatgpt,
    }

    /// Where a provider's credential comes from.
    #[serde(rename_all = "camelCase")]
    pub enum CredentialSource {
        /// `experimental_bearer_token` in config.toml.
        Settings,
        Environment,
        /// Threadkeep's own credential store.
        Stored,
        /// Codex's `auth.json`.
        Codex,
    }

    /// Whether there was a sign-in to cancel.
    #[serde(rename_all = "camelCase")]
    pub enum CancelLoginAccountStatus {
        Canceled,
        NotFound,
    }
}

objects! {
    /// Asks for the account that a new thread would use.
    #[derive(Default)]
    pub struct GetAccountParams {}

    /// The account that a new thread would use.
    #[derive(Default)]
    pub struct GetAccountResponse {
        pub account: Option<Account>,
        /// Whether the provider is one that signing in to OpenAI serves. With a null `account`, the client should
        /// offer to sign in.
        pub requires_openai_auth: bool,
        /// Null when no model is set up at all.
        pub model_provider: Option<String>,
    }

    /// Asks for every provider's account.
    #[derive(Default)]
    pub struct ListAccountsParams {}

    /// Every provider, whether or not it has an account.
    #[derive(Default)]
    pub struct ListAccountsResponse {
        pub data: Vec<ProviderAccount>,
    }

    /// The account that this connection's requests to one provider would use.
    #[derive(Default)]
    pub struct ProviderAccount {
        pub model_provider: String,
        pub name: String,
        /// The variable that holds the provider's key, if it is known to need one.
        pub key_variable: Option<String>,
        pub account: Option<Account>,
        pub source: Option<CredentialSource>,
        /// Whether Threadkeep has stored a login for it, even if another credential comes first.
        pub is_stored: bool,
        /// Why a stored login cannot be used.
        pub problem: Option<String>,
    }

    /// Finishes a sign-in whose browser ran on another machine, and so could not reach this one.
    pub struct LoginRedirectParams {
        pub login_id: String,
        /// The address at which the browser ended up.
        pub redirect_url: Secret,
    }

    /// Gives up a sign-in that waits for a browser.
    #[derive(Default)]
    pub struct CancelLoginAccountParams {
        pub login_id: String,
    }

    /// What cancelling found.
    pub struct CancelLoginAccountResponse {
        pub status: CancelLoginAccountStatus,
    }

    /// Removes the login that Threadkeep has stored for one provider.
    #[derive(Default)]
    pub struct LogoutAccountParams {
        /// Unless this is given, it is the provider of a new thread if that has a stored login, and else `openai`.
        pub model_provider: Option<String>,
    }

    /// What signing out did.
    #[derive(Default)]
    pub struct LogoutAccountResponse {
        pub model_provider: String,
        /// Whether there was a login to remove.
        pub removed: bool,
        pub warning: Option<String>,
    }

    /// A sign-in has ended, well or badly.
    #[derive(Default)]
    pub struct AccountLoginCompletedNotification {
        /// Null for an API key.
        pub login_id: Option<String>,
        pub success: bool,
        pub error: Option<String>,
    }

    /// Somebody has signed in or out. This is the account that a new thread would now use.
    #[derive(Default)]
    pub struct AccountUpdatedNotification {
        pub auth_mode: Option<AuthMode>,
        pub plan_type: Option<PlanType>,
    }

    /// Asks what a provider's latest reply said of its limits.
    #[derive(Default)]
    pub struct GetAccountRateLimitsParams {
        /// It is the provider that a new thread would use unless this is given.
        pub model_provider: Option<String>,
    }

    /// What a provider's latest reply said of its limits.
    #[derive(Default)]
    pub struct GetAccountRateLimitsResponse {
        pub rate_limits: RateLimitSnapshot,
    }

    /// A reply has told of a change in a provider's limits.
    #[derive(Default)]
    pub struct AccountRateLimitsUpdatedNotification {
        pub rate_limits: RateLimitSnapshot,
    }

    /// A provider's limits. Every field is null until a reply has stated any.
    #[derive(Default)]
    pub struct RateLimitSnapshot {
        /// The id of the provider.
        pub limit_id: Option<String>,
        /// A plan's shorter window, or an API key's limit on requests.
        pub primary: Option<RateLimitWindow>,
        /// A plan's longer window, or whichever of an API key's limits on tokens is nearest to running out.
        pub secondary: Option<RateLimitWindow>,
    }

    /// One allowance, and how much of it is gone.
    #[derive(Default)]
    pub struct RateLimitWindow {
        pub used_percent: i32,
        pub window_duration_mins: Option<i64>,
        /// Unix seconds.
        pub resets_at: Option<i64>,
    }
}
