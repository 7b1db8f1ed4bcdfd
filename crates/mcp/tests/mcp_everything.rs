//! The MCP client against the protocol's reference server. It needs Node, so `cargo test` leaves it out:
//!
//! ```sh
//! npm install --prefix target/mcp @modelcontextprotocol/server-everything@2026.8.31
//! MCP_EVERYTHING=$PWD/target/mcp/node_modules/.bin/mcp-server-everything \
//!     cargo test -p threadkeep-mcp --test mcp_everything
//! ```

#![cfg(test)]

use std::process::Stdio;

use serde_json::json;
use threadkeep_config::{Config, Sources};
use threadkeep_mcp::{ASK_NOBODY, Ask, McpPool, Scope};
use threadkeep_store::Store;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

fn program() -> String {
    std::env::var("MCP_EVERYTHING").expect("set MCP_EVERYTHING as the top of this file says")
}

fn config(home: &tempfile::TempDir, server: &str) -> Config {
    let env = [("PATH", std::env::var("PATH").unwrap()), ("OPENAI_API_KEY", "sk-private".to_owned())];
    let overrides = vec![format!("mcp_servers.all={{ required = true, {server} }}")];
    Config::load(Sources {
        home: home.path().into(),
        env: env.into_iter().collect(),
        overrides,
        ..Sources::default()
    })
    .unwrap()
}

async fn exercise(pool: &McpPool, scope: Scope<'_>) {
    let found = pool.tools(scope).await.unwrap();
    assert_eq!(found.warnings, [""; 0]);
    let sum = found.tools.iter().find(|tool| tool.name == "mcp__all__get-sum").unwrap();
    assert_eq!((&sum.parameters["required"], sum.read_only), (&json!(["a", "b"]), true));

    let call = |tool, arguments| pool.call(scope, "all", tool, arguments, ASK_NOBODY);
    let (slow, echo) = tokio::join!(
        call("trigger-long-running-operation", json!({"duration": 0.2, "steps": 2})),
        call("echo", json!({"message": "héllo"})),
    );
    assert_eq!((slow.is_error, echo.text.as_str()), (false, "Echo: héllo"));
    assert!(call("get-sum", json!({"a": "one"})).await.is_error);
    assert!(call("no-such-tool", json!({})).await.is_error);
    assert_eq!(call("get-tiny-image", json!({})).await.images[0].mime, "image/png");
    assert!(call("get-resource-links", json!({"count": 1})).await.text.contains("demo://resource/"));
    let weather = call("get-structured-content", json!({"location": "Chicago"})).await;
    assert_eq!(weather.text.matches("humidity").count(), 1);
    assert!(weather.result.unwrap().structured_content.unwrap()["humidity"].is_number());

    assert!(found.servers[0].has_resources && !found.servers[0].instructions.is_empty());
    let (resources, templates) = pool.resources(scope, "all").await.unwrap();
    let contents = pool.read_resource(scope, "all", resources[0]["uri"].as_str().unwrap(), ASK_NOBODY).await;
    assert!(contents.unwrap()[0]["text"].is_string() && !templates.is_empty());
    assert!(pool.prompts(scope).await.iter().any(|prompt| prompt.name == "args-prompt"));
    let prompt = pool.prompt(scope, "all", "args-prompt", &[("city".into(), "Oslo".into())].into()).await;
    assert!(prompt.unwrap().input[0].as_text().unwrap().contains("Oslo"));
    let ask: Ask = &|_| Box::pin(async { Some(json!({"action": "accept", "content": {"name": "Ann"}})) });
    let answered = pool.call(scope, "all", "trigger-elicitation-request", json!({}), ask).await;
    assert!(answered.text.contains("Ann"), "{}", answered.text);
}

#[tokio::test]
async fn over_stdio() {
    let home = tempfile::tempdir().unwrap();
    let config = config(&home, &format!("command = {:?}, env.GIVEN = 'yes'", program()));
    let (pool, scope) = (
        McpPool::new(Store::in_memory().unwrap()),
        Scope { config: &config, cwd: home.path(), thread: Some("t") },
    );
    exercise(&pool, scope).await;
    let env = pool.call(scope, "all", "get-env", json!({}), ASK_NOBODY).await.text;
    assert!(env.contains("GIVEN") && !env.contains("sk-private"), "{env}");
}

async fn listen(port: u16) -> Child {
    let mut command = Command::new(program());
    command.arg("streamableHttp").env("PORT", port.to_string()).kill_on_drop(true);
    let mut server = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stderr.as_mut().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().contains("listening") {}
    server
}

#[tokio::test]
async fn over_streamable_http_and_across_a_restart() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = listen(port).await;
    let home = tempfile::tempdir().unwrap();
    let config = config(&home, &format!("url = 'http://127.0.0.1:{port}/mcp'"));
    let (pool, scope) = (
        McpPool::new(Store::in_memory().unwrap()),
        Scope { config: &config, cwd: home.path(), thread: Some("t") },
    );
    exercise(&pool, scope).await;

    server.kill().await.unwrap();
    let _server = listen(port).await;
    // This server answers a lost session with 400, not 404, so nothing says that the call is safe to repeat.
    let echo = || pool.call(scope, "all", "echo", json!({"message": "again"}), ASK_NOBODY);
    assert!(echo().await.is_error);
    assert_eq!(echo().await.text, "Echo: again");
}
