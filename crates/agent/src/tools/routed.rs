//! Tools that an MCP server or a client runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Action;
use super::arguments::read_object;
use crate::approval::Subject;

/// A tool that somebody else runs, under the name that the model knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Mcp {
        name: String,
        server: String,
        tool: String,
        read_only: bool,
    },
    /// One of the tools of [`super::mcp`].
    McpAccess {
        name: String,
    },
    Client {
        name: String,
        namespace: Option<String>,
        tool: String,
    },
}

/// A call of an MCP server's tool.
#[derive(Clone, Debug, PartialEq)]
pub struct McpCall {
    pub server: String,
    pub tool: String,
    pub arguments: Value,
    /// The server says that the tool changes nothing.
    pub read_only: bool,
    /// The settings let it run without a question. The daemon finds that out as it prepares the call.
    pub trusted: bool,
}

/// A call of a tool that a client supplied.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientCall {
    pub namespace: Option<String>,
    pub tool: String,
    pub arguments: Value,
}

impl Route {
    pub fn name(&self) -> &str {
        let (Self::Mcp { name, .. } | Self::McpAccess { name } | Self::Client { name, .. }) = self;
        name
    }

    pub(super) fn parse(&self, arguments: &str) -> Result<Action, String> {
        let object = || read_object(arguments).map(Value::Object);
        Ok(match self.clone() {
            Self::Mcp { server, tool, read_only, .. } => {
                Action::Mcp(McpCall { server, tool, arguments: object()?, read_only, trusted: false })
            }
            Self::McpAccess { name } => super::mcp::parse(&name, arguments)?,
            Self::Client { namespace, tool, .. } => {
                Action::Client(ClientCall { namespace, tool, arguments: object()? })
            }
        })
    }
}

impl McpCall {
    pub(super) fn subject(&self) -> Subject {
        Subject::Mcp { server: self.server.clone(), tool: self.tool.clone(), trusted: self.trusted }
    }
}
