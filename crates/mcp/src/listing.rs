//! What a thread's servers offer, with as much waiting as the occasion allows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use threadkeep_config::McpServer;
use threadkeep_protocol::{McpAuthStatus, McpPrompt, McpServerConnectionStatus, McpServerStatus};

use crate::catalog::Catalog;
use crate::oauth::Account;
use crate::{McpPool, McpTool, Scope, tool};

/// What a thread's servers offer, and what the user should know about what is missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct McpTools {
    /// Sorted by name.
    pub tools: Vec<McpTool>,
    /// Every server that is enabled.
    pub servers: Vec<ListedServer>,
    pub warnings: Vec<String>,
}

/// What is known of a server besides its tools.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedServer {
    pub name: String,
    pub instructions: String,
    pub has_resources: bool,
    /// It has never been ready, so nothing is known of it.
    pub is_unknown: bool,
    pub has_failed: bool,
}

/// A server with `required = true` did not start, so the turn cannot go on.
#[derive(Debug, thiserror::Error)]
#[error("the required MCP server `{server}` is not available: {reason}")]
pub struct RequiredServerFailed {
    pub server: String,
    pub reason: String,
}

/// One server's catalog, present or remembered, and why the server is not available.
struct Found<'a> {
    name: &'a str,
    settings: &'a McpServer,
    catalog: Option<Arc<Catalog>>,
    problem: Option<String>,
}

impl McpPool {
    /// For a new prefix. It waits for required servers, and only briefly for the others.
    pub async fn tools(&self, scope: Scope<'_>) -> Result<McpTools, RequiredServerFailed> {
        self.warm(scope);
        let grace = Duration::from_millis(scope.config.mcp_optional_startup_grace_ms);
        let lookups = scope.enabled().map(|(name, settings)| async move {
            if !settings.required {
                // Even with a list at hand a quick server is worth a moment: it may have changed.
                return Ok(self.look_up(scope, name, settings, grace, grace / 4).await);
            }
            match async { self.find(scope, name)?.catalog().await }.await {
                Ok(catalog) => Ok(Found { name, settings, catalog: Some(catalog), problem: None }),
                Err(failure) => Err(RequiredServerFailed { server: name.clone(), reason: failure.reason }),
            }
        });
        let mut found = McpTools::of(try_join_all(Vec::from_iter(lookups)).await?);
        for server in found.servers.iter().filter(|server| server.is_unknown && !server.has_failed) {
            let name = &server.name;
            found
                .warnings
                .push(format!("MCP server `{name}` is still starting, and joins when it is ready."));
        }
        Ok(found)
    }

    /// It waits for no server to start.
    pub async fn known_tools(&self, scope: Scope<'_>) -> McpTools {
        self.warm(scope);
        McpTools::of(self.look_up_all(scope, Duration::ZERO).await)
    }

    /// It waits for the servers that are starting for the first time.
    pub async fn all_tools(&self, scope: Scope<'_>) -> McpTools {
        McpTools::of(self.look_up_all(scope, Duration::MAX).await)
    }

    /// It waits for no server to start.
    pub async fn prompts(&self, scope: Scope<'_>) -> Vec<McpPrompt> {
        let catalogs =
            self.look_up_all(scope, Duration::ZERO).await.into_iter().filter_map(|found| found.catalog);
        catalogs.flat_map(|catalog| catalog.prompts.clone()).collect()
    }

    async fn look_up_all<'a>(&self, scope: Scope<'a>, grace: Duration) -> Vec<Found<'a>> {
        let mut lookups = Vec::new();
        for (name, settings) in scope.enabled() {
            lookups.push(self.look_up(scope, name, settings, grace, Duration::ZERO));
        }
        join_all(lookups).await
    }

    async fn look_up<'a>(
        &self,
        scope: Scope<'a>,
        name: &'a str,
        settings: &'a McpServer,
        grace: Duration,
        grace_if_known: Duration,
    ) -> Found<'a> {
        let (catalog, problem) = match self.find(scope, name) {
            Ok(server) => {
                let catalog = server.catalog_within(grace, grace_if_known).await;
                (catalog, server.failure().map(|failure| failure.reason))
            }
            Err(reason) => (None, Some(reason)),
        };
        Found { name, settings, catalog, problem }
    }

    /// Every configured server, once it has started or failed.
    pub async fn status(&self, scope: Scope<'_>, with_resources: bool) -> Vec<McpServerStatus> {
        let mut statuses = Vec::new();
        for (name, settings) in &scope.config.mcp_servers {
            statuses.push(Box::pin(self.status_of(scope, name, settings, with_resources)));
        }
        join_all(statuses).await
    }

    async fn status_of(
        &self,
        scope: Scope<'_>,
        name: &str,
        settings: &McpServer,
        with_resources: bool,
    ) -> McpServerStatus {
        let mut status = McpServerStatus { name: name.to_owned(), ..Default::default() };
        if settings.has_bearer_token() {
            status.auth_status = McpAuthStatus::BearerToken;
        }
        if !settings.enabled {
            status.runtime_status = Some(McpServerConnectionStatus::Disabled);
            return status;
        }
        let started = async {
            let server = self.find(scope, name)?;
            if server.account().is_some_and(Account::is_signed_in) {
                status.auth_status = McpAuthStatus::OAuth;
            }
            server.catalog().await.map(|catalog| (server, catalog))
        };
        match started.await {
            Ok((server, catalog)) => {
                status.runtime_status = Some(McpServerConnectionStatus::Connected);
                let offered = catalog.tools.iter().filter(|tool| settings.offers(&tool.name));
                status.tools = offered.map(|tool| (tool.name.clone(), tool.clone())).collect();
                if with_resources && catalog.has_resources {
                    (status.resources, status.resource_templates) =
                        server.resources().await.unwrap_or_default();
                }
            }
            Err(failure) => {
                status.runtime_status = Some(McpServerConnectionStatus::Failed);
                if failure.challenge.is_some() {
                    status.runtime_status = Some(McpServerConnectionStatus::AuthenticationRequired);
                    status.auth_status = McpAuthStatus::NotLoggedIn;
                }
                status.tools_error = Some(failure.reason);
            }
        }
        status
    }
}

impl McpTools {
    fn of(servers: Vec<Found>) -> Self {
        let mut all = Self::default();
        for Found { name, settings, catalog, problem } in servers {
            let is_unknown = catalog.is_none();
            let catalog = catalog.unwrap_or_default();
            all.servers.push(ListedServer {
                name: name.to_owned(),
                instructions: catalog.instructions.trim().to_owned(),
                has_resources: catalog.has_resources,
                is_unknown,
                has_failed: problem.is_some(),
            });
            all.warnings
                .extend(problem.map(|reason| format!("MCP server `{name}` is not available: {reason}")));
            for listed in catalog.tools.iter().filter(|tool| settings.offers(&tool.name)) {
                match McpTool::new(name, listed) {
                    Ok(tool) => all.tools.push(tool),
                    Err(warning) => all.warnings.push(warning),
                }
            }
        }
        tool::name_and_sort(&mut all.tools);
        all
    }
}
