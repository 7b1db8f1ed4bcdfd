//! Tools from MCP servers. The `rmcp` crate is used only in `connect` and `bounded`.

mod bounded;
mod connect;
#[cfg(test)]
mod fixture;
mod output;
mod server;
#[cfg(test)]
mod tests;
mod tool;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use threadkeep_config::{Config, McpServer};
use threadkeep_protocol::{McpAuthStatus, McpServerConnectionStatus, McpServerStatus};
use threadkeep_store::Store;

pub use output::McpOutput;
use server::{Server, Spec};
pub use tool::McpTool;

const RELOAD_WAIT: Duration = Duration::from_secs(5);

/// The daemon's MCP servers. Each runs for as long as a thread or a call uses it.
pub struct McpPool {
    store: Store,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    /// Each thread's servers, by name.
    threads: HashMap<String, HashMap<String, Arc<Server>>>,
    shared: HashMap<Spec, Weak<Server>>,
}

/// The thread whose servers are meant, and its settings.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub config: &'a Config,
    pub cwd: &'a Path,
    pub thread: &'a str,
}

/// The tools of a thread's servers, and what the user should know about those that are missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct McpTools {
    /// Sorted by name.
    pub tools: Vec<McpTool>,
    pub warnings: Vec<String>,
}

/// A server with `required = true` did not start, so the turn cannot go on.
#[derive(Debug, thiserror::Error)]
#[error("the required MCP server `{server}` is not available: {reason}")]
pub struct RequiredServerFailed {
    pub server: String,
    pub reason: String,
}

impl McpPool {
    /// `store` remembers tool lists, so that a slow server need not be waited for next time.
    pub fn new(store: Store) -> Self {
        Self { store, users: Mutex::default() }
    }

    /// Starts the thread's servers without waiting, and lets go of those that it no longer has.
    pub fn warm(&self, scope: Scope) {
        if let Some(servers) = self.users.lock().threads.get_mut(scope.thread) {
            servers.retain(|name, _| scope.config.mcp_servers.get(name).is_some_and(|server| server.enabled));
        }
        for (name, settings) in enabled(scope.config) {
            // `tools` and `call` report what is wrong.
            if let Ok(server) = self.attach(scope, name, settings) {
                server.warm();
            }
        }
    }

    /// The tools to offer the model. It waits for required servers, and only briefly for the others.
    pub async fn tools(&self, scope: Scope<'_>) -> Result<McpTools, RequiredServerFailed> {
        self.warm(scope);
        let grace = Duration::from_millis(scope.config.mcp_optional_startup_grace_ms);
        let lists = enabled(scope.config).map(|(name, settings)| async move {
            let (tools, problem) = match self.attach(scope, name, settings) {
                Ok(server) if settings.required => split(server.tools().await),
                Ok(server) => server.tools_within(grace).await,
                Err(reason) => split(Err(reason)),
            };
            match problem {
                Some(reason) if settings.required => {
                    Err(RequiredServerFailed { server: name.clone(), reason })
                }
                _ => Ok((name, settings, tools, problem)),
            }
        });
        let mut found = McpTools::default();
        for (name, settings, tools, problem) in
            futures_util::future::try_join_all(Vec::from_iter(lists)).await?
        {
            found
                .warnings
                .extend(problem.map(|reason| format!("MCP server `{name}` is not available: {reason}")));
            for listed in tools.iter().filter(|tool| settings.offers(&tool.name)) {
                match McpTool::new(name, listed) {
                    Ok(tool) => found.tools.push(tool),
                    Err(warning) => found.warnings.push(warning),
                }
            }
        }
        tool::name_and_sort(&mut found.tools);
        Ok(found)
    }

    /// Whether a call may go ahead with no approval. `read_only` is from the thread's list, and counts
    /// only if the running server still says so.
    pub fn is_allowed(&self, scope: Scope, server: &str, tool: &str, read_only: bool) -> bool {
        let running =
            self.users.lock().threads.get(scope.thread).and_then(|servers| servers.get(server).cloned());
        let read_only = read_only && running.is_none_or(|server| !server.lists_as_writing(tool));
        scope.config.mcp_servers.get(server).is_some_and(|settings| !settings.needs_approval(tool, read_only))
    }

    /// Calls a tool, at most once. Dropping the future tells the server to stop. The model's text is cut
    /// to about `budget` bytes.
    pub async fn call(
        &self,
        scope: Scope<'_>,
        server: &str,
        tool: &str,
        arguments: Value,
        budget: usize,
    ) -> McpOutput {
        let call = async {
            let settings = scope.config.mcp_servers.get(server).filter(|settings| settings.offers(tool));
            let settings = settings.ok_or("the user's settings turn this tool off")?;
            let arguments = match arguments {
                Value::Object(arguments) => arguments,
                Value::Null => Default::default(),
                _ => return Err("the arguments must be a JSON object".to_owned()),
            };
            self.attach(scope, server, settings)?.call(tool, arguments, settings.tool_timeout()).await
        };
        match call.await {
            Ok((result, is_error)) => McpOutput::new(result, is_error, budget),
            Err(reason) => McpOutput::failed(&format!("MCP server `{server}`: {reason}"), budget),
        }
    }

    /// Every configured server. One that is not running is started for as long as it takes to ask.
    pub async fn status(&self, config: &Config, cwd: &Path) -> Vec<McpServerStatus> {
        let statuses = config.mcp_servers.iter().map(|(name, settings)| async move {
            let (runtime_status, (tools, tools_error)) = if settings.enabled {
                let listed = async { self.find(config, cwd, name, settings, None)?.tools().await };
                match listed.await {
                    listed @ Ok(_) => (McpServerConnectionStatus::Connected, split(listed)),
                    failed => (McpServerConnectionStatus::Failed, split(failed)),
                }
            } else {
                (McpServerConnectionStatus::Disabled, Default::default())
            };
            let offered = tools.iter().filter(|tool| settings.offers(&tool.name));
            McpServerStatus {
                name: name.clone(),
                auth_status: if settings.has_bearer_token() {
                    McpAuthStatus::BearerToken
                } else {
                    McpAuthStatus::Unsupported
                },
                runtime_status: Some(runtime_status),
                tools: offered.map(|tool| (tool.name.clone(), tool.clone())).collect(),
                tools_error,
                ..Default::default()
            }
        });
        join_all(Vec::from_iter(statuses)).await
    }

    /// Starts every running server afresh, and gives them a few seconds. Calls under way finish first on
    /// the old process.
    pub async fn reload(&self) {
        let mut servers: Vec<_> =
            self.users.lock().threads.values().flat_map(HashMap::values).cloned().collect();
        servers.sort_by_key(Arc::as_ptr);
        servers.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let restarts = Vec::from_iter(servers.iter().map(|server| server.restart()));
        let _ = tokio::time::timeout(RELOAD_WAIT, join_all(restarts)).await;
    }

    /// Ends the servers that only this thread used.
    pub fn release(&self, thread: &str) {
        let mut users = self.users.lock();
        if users.threads.remove(thread).is_some() {
            users.shared.retain(|_, server| server.strong_count() > 0);
        }
    }

    fn attach(&self, scope: Scope, name: &str, settings: &McpServer) -> Result<Arc<Server>, String> {
        self.find(scope.config, scope.cwd, name, settings, Some(scope.thread))
    }

    fn find(
        &self,
        config: &Config,
        cwd: &Path,
        name: &str,
        settings: &McpServer,
        thread: Option<&str>,
    ) -> Result<Arc<Server>, String> {
        let spec = Spec::new(name, settings, &config.env, cwd)?;
        let mut users = self.users.lock();
        let own = thread.and_then(|thread| users.threads.get(thread)?.get(name)).filter(|own| own.is(&spec));
        if let Some(server) = own {
            return Ok(server.clone());
        }
        let server = users.shared.get(&spec).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(Server::new(spec.clone(), self.store.clone()));
            if settings.shared {
                users.shared.retain(|_, server| server.strong_count() > 0);
                users.shared.insert(spec, Arc::downgrade(&server));
            }
            server
        });
        if let Some(thread) = thread {
            users.threads.entry(thread.to_owned()).or_default().insert(name.to_owned(), server.clone());
        }
        Ok(server)
    }
}

fn enabled(config: &Config) -> impl Iterator<Item = (&String, &McpServer)> {
    config.mcp_servers.iter().filter(|(_, settings)| settings.enabled)
}

/// The tools, or none and the reason.
fn split<T: Default>(listed: Result<T, String>) -> (T, Option<String>) {
    listed.map_or_else(|reason| (T::default(), Some(reason)), |tools| (tools, None))
}
