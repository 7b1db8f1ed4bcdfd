//! Calling tools, reading resources and getting prompts. Errors are sentences that name the server.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use threadkeep_protocol::{McpPromptGetResponse, UserInput};

use crate::connection::MAX_LISTED;
use crate::output::describe;
use crate::server::Server;
use crate::{ASK_NOBODY, Ask, McpOutput, McpPool, Scope};

impl McpPool {
    /// Calls a tool, at most once. Dropping the future tells the server to stop.
    pub async fn call(
        &self,
        scope: Scope<'_>,
        server: &str,
        tool: &str,
        arguments: Value,
        ask: Ask<'_>,
    ) -> McpOutput {
        if scope.settings(server).is_ok_and(|settings| !settings.offers(tool)) {
            return McpOutput::failed(about(server, "the user's settings turn this tool off"));
        }
        match self
            .request(scope, server, "tools/call", json!({"name": tool, "arguments": arguments}), ask)
            .await
        {
            Ok(result) => McpOutput::of_call(result),
            Err(reason) => McpOutput::failed(reason),
        }
    }

    /// A server's resources, and its templates for the addresses of more.
    pub async fn resources(
        &self,
        scope: Scope<'_>,
        server: &str,
    ) -> Result<(Vec<Value>, Vec<Value>), String> {
        async { self.find(scope, server)?.resources().await }.await.map_err(|reason| about(server, &reason))
    }

    pub async fn read_resource(
        &self,
        scope: Scope<'_>,
        server: &str,
        uri: &str,
        ask: Ask<'_>,
    ) -> Result<Vec<Value>, String> {
        let result = self.request(scope, server, "resources/read", json!({"uri": uri}), ask).await?;
        Ok(result["contents"].as_array().cloned().unwrap_or_default())
    }

    pub async fn prompt(
        &self,
        scope: Scope<'_>,
        server: &str,
        name: &str,
        arguments: &BTreeMap<String, String>,
    ) -> Result<McpPromptGetResponse, String> {
        let params = json!({"name": name, "arguments": arguments});
        let result = self.request(scope, server, "prompts/get", params, ASK_NOBODY).await?;
        let input: Vec<_> = result["messages"].as_array().into_iter().flatten().map(as_input).collect();
        if input.is_empty() {
            return Err(about(server, "its prompt is empty"));
        }
        Ok(McpPromptGetResponse { description: result["description"].as_str().map(str::to_owned), input })
    }

    async fn request(
        &self,
        scope: Scope<'_>,
        server: &str,
        method: &str,
        params: Value,
        ask: Ask<'_>,
    ) -> Result<Value, String> {
        let request = async {
            let limit = scope.settings(server)?.tool_timeout();
            Box::pin(self.find(scope, server)?.request(method, params, limit, ask)).await
        };
        request.await.map_err(|reason| about(server, &reason))
    }
}

impl Server {
    pub(super) async fn resources(&self) -> Result<(Vec<Value>, Vec<Value>), String> {
        let mut resources = Box::pin(self.list("resources/list", "resources")).await?;
        let mut templates =
            Box::pin(self.list("resources/templates/list", "resourceTemplates")).await.unwrap_or_default();
        for (list, address) in [(&mut resources, "uri"), (&mut templates, "uriTemplate")] {
            list.retain(|entry| entry["name"].is_string() && entry[address].is_string());
            list.truncate(MAX_LISTED);
        }
        Ok((resources, templates))
    }
}

fn about(server: &str, reason: &str) -> String {
    format!("MCP server `{server}`: {reason}")
}

/// A turn's input is all the user's, so an answer that the prompt supplies is quoted.
fn as_input(message: &Value) -> UserInput {
    let content = &message["content"];
    if let (Some(kind), Some(data)) = (content["mimeType"].as_str(), content["data"].as_str())
        && content["type"] == "image"
    {
        return UserInput::Image { url: format!("data:{kind};base64,{data}") };
    }
    let mut text = describe(content, &mut Vec::new());
    if message["role"] == "assistant" {
        text = format!("[assistant]\n{text}");
    }
    UserInput::text(text)
}
