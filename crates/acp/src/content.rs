//! What an editor supplies, in the daemon's terms: prompts and MCP servers. And prompts back again.

use std::collections::BTreeMap;
use std::path::Path;

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::{self as acp, ContentBlock, EmbeddedResourceResource, McpServer};
use serde_json::{Value, json};
use threadkeep_client::text::{fenced, printable};
use threadkeep_protocol::UserInput;
use url::Url;

use crate::invalid;

pub fn to_input(block: ContentBlock) -> Result<UserInput, Error> {
    let image = |mime: &str, data: &str| UserInput::Image { url: format!("data:{mime};base64,{data}") };
    Ok(match block {
        ContentBlock::Text(text) => UserInput::text(text.text),
        ContentBlock::Image(picture) => image(&picture.mime_type, &picture.data),
        ContentBlock::ResourceLink(acp::ResourceLink { name, uri, .. }) => {
            // A fragment picks lines of the file, and a mention would lose it.
            let whole =
                Url::parse(&uri).ok().filter(|url| url.scheme() == "file" && url.fragment().is_none());
            match whole.and_then(|url| url.to_file_path().ok()) {
                Some(path) => UserInput::Mention { name, path },
                None => UserInput::text(format!("{name} ({uri})")),
            }
        }
        ContentBlock::Resource(embedded) => match embedded.resource {
            EmbeddedResourceResource::TextResourceContents(resource) => {
                UserInput::text(format!("{}\n{}", resource.uri, fenced("", &resource.text)))
            }
            EmbeddedResourceResource::BlobResourceContents(acp::BlobResourceContents {
                mime_type: Some(mime),
                blob,
                ..
            }) if mime.starts_with("image/") => image(&mime, &blob),
            _ => return Err(invalid("an attachment must be text or an image")),
        },
        _ => return Err(invalid("a prompt may hold text, images and files, but not audio")),
    })
}

pub fn to_block(input: UserInput) -> ContentBlock {
    let link = |name: String, path: &Path| match Url::from_file_path(path) {
        Ok(url) => ContentBlock::ResourceLink(acp::ResourceLink::new(name, url)),
        Err(()) => name.into(),
    };
    match input {
        UserInput::Text { text, .. } => printable(&text).into(),
        UserInput::Image { url } => {
            match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((mime, data)) => ContentBlock::Image(acp::ImageContent::new(data, mime)),
                None => ContentBlock::ResourceLink(acp::ResourceLink::new("image", url)),
            }
        }
        UserInput::LocalImage { path } => link(path.display().to_string(), &path),
        UserInput::Skill { name, path } | UserInput::Mention { name, path } => link(name, &path),
    }
}

/// The editor's servers as settings by their dotted keys.
pub fn mcp_config(servers: Vec<McpServer>) -> Result<BTreeMap<String, Value>, Error> {
    let mut config = BTreeMap::new();
    for server in servers {
        let (name, settings) = match server {
            McpServer::Stdio(server) => {
                let env: BTreeMap<_, _> =
                    server.env.into_iter().map(|pair| (pair.name, pair.value)).collect();
                (server.name, json!({ "command": server.command, "args": server.args, "env": env }))
            }
            McpServer::Http(server) => {
                let headers: BTreeMap<_, _> =
                    server.headers.into_iter().map(|pair| (pair.name, pair.value)).collect();
                (server.name, json!({ "url": server.url, "http_headers": headers }))
            }
            _ => return Err(invalid("an MCP server must use stdio or streamable HTTP, not SSE")),
        };
        // An editor allows any name, and a dot would split the key.
        let name =
            name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
        let mut key = format!("mcp_servers.{name}");
        while config.contains_key(&key) {
            key.push('_');
        }
        config.insert(key, settings);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input(block: Value) -> Result<UserInput, Error> {
        to_input(serde_json::from_value(block).unwrap())
    }

    #[test]
    fn files_and_images_come_back_as_they_were_sent() {
        let file = json!({ "type": "resource_link", "name": "a b", "uri": "file:///src/a%20b.rs" });
        assert_eq!(
            input(file.clone()).unwrap(),
            UserInput::Mention { name: "a b".into(), path: "/src/a b.rs".into() }
        );
        for block in [file, json!({ "type": "image", "data": "AAAA", "mimeType": "image/png" })] {
            assert_eq!(json!(to_block(input(block.clone()).unwrap())), block);
        }
        let lines = json!({ "type": "resource_link", "name": "a", "uri": "file:///a#L2:5" });
        assert_eq!(input(lines).unwrap(), UserInput::text("a (file:///a#L2:5)"));
        assert!(input(json!({ "type": "audio", "data": "", "mimeType": "audio/wav" })).is_err());
    }

    #[test]
    fn attached_text_cannot_leave_its_block() {
        let block = json!({ "type": "resource", "resource": { "uri": "file:///a.md", "text": "```\nx\n" } });
        assert_eq!(input(block).unwrap(), UserInput::text("file:///a.md\n````\n```\nx\n````"));
    }

    #[test]
    fn every_server_gets_a_key_of_its_own() {
        let servers = json!([
            { "name": "my.tools", "command": "/bin/t", "args": ["-v"], "env": [{ "name": "A", "value": "1" }] },
            { "type": "http", "name": "my tools", "url": "http://h", "headers": [{ "name": "B", "value": "2" }] },
        ]);
        let expected = json!({
            "mcp_servers.my_tools": { "command": "/bin/t", "args": ["-v"], "env": { "A": "1" } },
            "mcp_servers.my_tools_": { "url": "http://h", "http_headers": { "B": "2" } },
        });
        assert_eq!(json!(mcp_config(serde_json::from_value(servers).unwrap()).unwrap()), expected);
    }
}
