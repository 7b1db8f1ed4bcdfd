//! Commands, background jobs and files, as a client reaches them without the model.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::SandboxPolicy;

words! {
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum FuzzyFileSearchMatchType {
        #[default]
        File,
        Directory,
    }
}

unions! {
    #[derive(Default)]
    pub struct FuzzyFileSearchResult {
        pub root: PathBuf,
        /// Relative to `root`.
        pub path: PathBuf,
        pub file_name: String,
        pub match_type: FuzzyFileSearchMatchType,
        pub score: u32,
        /// Which characters of `path` matched.
        pub indices: Option<Vec<u32>>,
    }
}

objects! {
    /// Runs a program in the sandbox, outside any thread.
    #[derive(Default)]
    pub struct CommandExecParams {
        pub command: Vec<String>,
        pub cwd: Option<PathBuf>,
        /// Null removes a variable.
        pub env: Option<BTreeMap<String, Option<String>>>,
        pub sandbox_policy: Option<SandboxPolicy>,
        pub permission_profile: Option<String>,
        pub timeout_ms: Option<u64>,
        pub disable_timeout: Option<bool>,
        pub output_bytes_cap: Option<usize>,
        pub disable_output_cap: Option<bool>,
        pub tty: Option<bool>,
        pub stream_stdin: Option<bool>,
        pub stream_stdout_stderr: Option<bool>,
    }

    #[derive(Default)]
    pub struct CommandExecResponse {
        pub exit_code: i32,
        pub stdout: String,
        pub stderr: String,
    }

    /// Runs the user's own command as an item of the thread.
    #[derive(Default)]
    pub struct ThreadShellCommandParams {
        pub thread_id: String,
        pub command: String,
        pub timeout_ms: Option<u64>,
    }

    #[derive(Default)]
    pub struct ThreadBackgroundTerminalsListParams {
        pub thread_id: String,
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct ThreadBackgroundTerminalsListResponse {
        pub data: Vec<ThreadBackgroundTerminal>,
        pub next_cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadBackgroundTerminal {
        pub process_id: String,
        pub item_id: String,
        pub command: String,
        pub cwd: PathBuf,
        /// Threadkeep's own: the ports on which it can be reached at localhost.
        #[serde(default, deserialize_with = "crate::null_as_default")]
        #[ts(as = "Option<Vec<u16>>", optional)]
        pub ports: Vec<u16>,
    }

    #[derive(Default)]
    pub struct ThreadBackgroundTerminalsTerminateParams {
        pub thread_id: String,
        pub process_id: String,
    }

    #[derive(Default)]
    pub struct ThreadBackgroundTerminalsTerminateResponse {
        pub terminated: bool,
    }

    /// Stops all of a thread's background jobs.
    #[derive(Default)]
    pub struct ThreadBackgroundTerminalsCleanParams {
        pub thread_id: String,
    }

    #[derive(Default)]
    pub struct FuzzyFileSearchParams {
        pub query: String,
        pub roots: Vec<PathBuf>,
        /// Cancels the search with the same token that this client started earlier.
        pub cancellation_token: Option<String>,
    }

    #[derive(Default)]
    pub struct FuzzyFileSearchResponse {
        pub files: Vec<FuzzyFileSearchResult>,
    }

    /// Lists what the guard has disabled.
    #[derive(Default)]
    pub struct GuardListParams {}

    #[derive(Default)]
    pub struct GuardListResponse {
        /// The newest first.
        pub data: Vec<DisabledFiles>,
    }

    /// Puts files back that the guard disabled at one time.
    #[derive(Default)]
    pub struct GuardRestoreParams {
        pub id: String,
    }

    #[derive(Default)]
    pub struct GuardRestoreResponse {
        pub restored: DisabledFiles,
    }

    /// The files that the guard disabled at one time.
    #[derive(Default)]
    pub struct DisabledFiles {
        pub id: String,
        /// Unix seconds.
        pub at: i64,
        pub files: Vec<DisabledFile>,
    }

    /// A hook or a setting that a sandboxed command may have planted.
    #[derive(Default)]
    pub struct DisabledFile {
        pub path: PathBuf,
        /// Such as "a git hook".
        pub description: String,
        /// Where the disabled version can be read.
        pub kept_at: PathBuf,
    }

    #[derive(Default)]
    pub struct FsReadFileParams {
        pub path: PathBuf,
    }

    #[derive(Default)]
    pub struct FsReadFileResponse {
        pub data_base64: String,
    }
}
