//! The parts of the JSON-RPC envelope, and the request that opens a connection.

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;

unions! {
    /// Pairs a response with its request. The server's own ids are unsigned integers.
    #[derive(Eq, Hash)]
    #[serde(untagged)]
    pub enum RequestId {
        Integer(i64),
        String(String),
    }
}

objects! {
    /// The `error` of a response.
    pub struct RpcError {
        pub code: i64,
        pub message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub data: Option<Value>,
    }

    /// The result of a request that has nothing to report.
    #[derive(Default)]
    pub struct EmptyResponse {}

    /// The first request on a connection, in which the client introduces itself.
    #[derive(Default)]
    pub struct InitializeParams {
        pub client_info: ClientInfo,
        pub capabilities: Option<InitializeCapabilities>,
    }

    /// The name and version of a client.
    #[derive(Default)]
    pub struct ClientInfo {
        pub name: String,
        pub title: Option<String>,
        pub version: String,
    }

    /// What a client chooses for its connection.
    #[derive(Default)]
    pub struct InitializeCapabilities {
        /// Notifications that this connection does not want.
        pub opt_out_notification_methods: Option<Vec<String>>,
        /// Threadkeep's own: asks for `thread/list/changed`.
        pub watch_threads: Option<bool>,
    }

    /// The server's introduction of itself.
    #[derive(Default)]
    pub struct InitializeResponse {
        /// The protocol level first, then Threadkeep's version.
        pub user_agent: String,
        /// Threadkeep's home.
        pub codex_home: PathBuf,
        pub platform_family: String,
        pub platform_os: String,
    }
}

impl RpcError {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RpcError {}
