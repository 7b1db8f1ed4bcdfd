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
    }

    #[derive(Default)]
    pub struct FuzzyFileSearchResponse {
        pub files: Vec<FuzzyFileSearchResult>,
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
