//! What clients of Codex ask as they start, about things that Threadkeep has none of, and three methods that
//! Codex answers but leaves out of its schema.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::{AuthMode, SessionSource};

objects! {
    /// Asks for ChatGPT's apps.
    #[derive(Default)]
    pub struct AppsListParams {}

    /// Asks for the features that are on trial.
    #[derive(Default)]
    pub struct ExperimentalFeatureListParams {}

    /// A list of something that Threadkeep has none of.
    #[derive(Default)]
    pub struct EmptyListResponse {
        pub data: Vec<Value>,
        pub next_cursor: Option<String>,
    }

    /// Asks for the plug-ins that could be installed.
    #[derive(Default)]
    pub struct PluginListParams {}

    /// There are no plug-ins, so each list is empty.
    #[derive(Default)]
    pub struct PluginListResponse {
        pub marketplaces: Vec<Value>,
        pub marketplace_load_errors: Vec<Value>,
        pub featured_plugin_ids: Vec<String>,
    }

    /// Turns features on trial on or off.
    #[derive(Default)]
    pub struct ExperimentalFeatureEnablementSetParams {
        pub enablement: BTreeMap<String, bool>,
    }

    /// The features that were changed, which are none.
    #[derive(Default)]
    pub struct ExperimentalFeatureEnablementSetResponse {
        pub enablement: BTreeMap<String, bool>,
    }

    /// The older form of `account/read`.
    #[derive(Default)]
    pub struct GetAuthStatusParams {}

    /// The kind of account that a new thread would use.
    #[derive(Default)]
    pub struct GetAuthStatusResponse {
        pub auth_method: Option<AuthMode>,
        /// Always null: no client is given a credential.
        pub auth_token: Option<String>,
        pub requires_openai_auth: bool,
    }

    /// The older form of `thread/read`.
    #[derive(Default)]
    pub struct GetConversationSummaryParams {
        pub conversation_id: String,
    }

    /// The thread that was asked for.
    pub struct GetConversationSummaryResponse {
        pub summary: ConversationSummary,
    }

    /// A thread without its turns.
    pub struct ConversationSummary {
        pub conversation_id: String,
        /// Always empty: a thread has no file of its own.
        pub path: PathBuf,
        pub preview: String,
        /// When it was started, as in RFC 3339.
        pub timestamp: Option<String>,
        pub updated_at: Option<String>,
        pub model_provider: String,
        pub cwd: PathBuf,
        pub cli_version: String,
        pub source: SessionSource,
        /// Has `sha`, `branch` and `origin_url`.
        pub git_info: Option<Value>,
    }

    /// Asks what a repository's working tree has that its remotes do not.
    #[derive(Default)]
    pub struct GitDiffToRemoteParams {
        pub cwd: PathBuf,
        /// Threadkeep's own: compares with `HEAD`, and needs no remote.
        pub uncommitted: Option<bool>,
    }

    /// A unified diff, in which untracked files are additions.
    #[derive(Default)]
    pub struct GitDiffToRemoteResponse {
        /// The commit that the diff starts from.
        pub sha: String,
        pub diff: String,
    }
}
