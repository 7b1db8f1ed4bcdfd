//! Finds out what the model should be told of the world, and what limits the turn has.

use std::sync::Arc;

use threadkeep_agent::context::{self, Permissions, SandboxLevel};
use threadkeep_agent::conversation::{Encoding, ToolSpec};
use threadkeep_agent::log::{ContextKind, PromptPrefix};
use threadkeep_agent::machine::{Limits, PromptContext};
use threadkeep_agent::tools::{self, agents, edit, goal, patch, recall, view_image};
use threadkeep_agent::{State, lean};
use threadkeep_config::{Config, EditTool, ModelInfo, WebSearch, instructions};
use threadkeep_mcp::McpTools;
use threadkeep_model::Endpoint;
use threadkeep_sandbox::Level;
use threadkeep_tools::shell::LoginShell;

use super::tools::client;
use super::{DEFAULT_WINDOW, TurnContext, files, machine, mcp};
use crate::error::{Error, Result};
use crate::pools;
use crate::settings::TurnConfig;

/// What the thread's log says of its prefix.
pub struct StoredPrefix {
    /// `None` if something has outdated it that the settings do not show.
    prefix: Option<Arc<PromptPrefix>>,
    has_compacted_history: bool,
    has_goal: bool,
    encoding: Option<Encoding>,
}

impl StoredPrefix {
    /// `tools_changed_at` is when the user last asked for other MCP tools.
    pub fn of(state: &State, tools_changed_at: i64) -> Self {
        let prompt = &state.prompt;
        let has_goal = state.goal.is_active();
        let ends_goals =
            |tool: &ToolSpec| matches!(tool, ToolSpec::Function { name, .. } if name == goal::NAME);
        let cannot_end_goal =
            has_goal && prompt.prefix().is_some_and(|prefix| !prefix.tools.iter().any(ends_goals));
        let is_outdated =
            cannot_end_goal || prompt.cache_is_lost() || tools_changed_at > prompt.prefix_stored_at();
        Self {
            prefix: if is_outdated { None } else { prompt.prefix().cloned() },
            encoding: prompt.encoding().cloned(),
            has_goal,
            has_compacted_history: !state.compacted_history.is_empty(),
        }
    }

    /// Only the user's own asking, or a cache that is lost anyway, changes a prefix.
    fn still_holds(&self, turn: &TurnContext, endpoint: &Endpoint) -> bool {
        let Some(prefix) = &self.prefix else { return false };
        let settings = turn.settings();
        // The endpoint runs a search itself, so one that the user has since forbidden must leave the list.
        let searches_too_freely =
            prefix.tools.iter().any(|tool| match (tool, web_search(turn.config(), endpoint)) {
                (ToolSpec::WebSearch { live }, Some(ToolSpec::WebSearch { live: allowed })) => {
                    *live && !allowed
                }
                (tool, _) => matches!(tool, ToolSpec::WebSearch { .. }),
            });
        let has_workspace = prefix
            .tools
            .iter()
            .any(|tool| matches!(tool, ToolSpec::Function { name, .. } if name == patch::NAME || name == edit::NAME && prefix.routes.iter().all(|route| route.name() != name)));
        has_workspace != settings.has_no_workspace
            && !searches_too_freely
            && !mcp::has_refused_tool(turn, prefix)
            && prefix.model == settings.model
            && prefix.provider == settings.provider
            && settings.base_instructions.as_ref().is_none_or(|text| *text == prefix.instructions)
    }
}

pub async fn prepare(turn: &TurnContext, stored: StoredPrefix) -> Result<PromptContext> {
    // A job may have planted something since the last turn, and servers are about to start.
    files::check_guard(turn).await;
    files::prepare_workspace(turn);
    turn.unless_cancelled(async {
        let mut endpoint = turn.connect().await?;
        let mut warnings = turn.config().thread_warnings.clone();
        let mut prefix = None;
        *turn.resources.endpoint.lock() = Some(endpoint.clone());
        let holds = stored.still_holds(turn, &endpoint);
        let servers = Box::pin(mcp::find(turn, holds, &mut warnings)).await?;
        if !holds {
            prefix = Some(new_prefix(turn, &endpoint, &stored, &servers, &mut warnings).await?);
        } else if let Some(encoding) = &stored.encoding {
            endpoint.recall(encoding);
            *turn.resources.endpoint.lock() = Some(endpoint.clone());
        }
        let options = turn.options(&endpoint);
        if let (Some(wanted), None) = (&turn.settings().effort, &options.effort)
            && wanted.as_str() != ModelInfo::UNSET_EFFORT
        {
            let (model, wanted) = (endpoint.model(), wanted.as_str());
            warnings.push(format!(
                "{model} runs without the reasoning effort `{wanted}`. It is not a reasoning model."
            ));
        }
        let is_lean = prefix.as_ref().or(stored.prefix.as_deref()).is_some_and(|prefix| prefix.is_lean);
        let login_shell = turn.resources.login_shell_so_far(&turn.turn_config);
        let shared = turn.clone();
        let (mut contexts, more_warnings) =
            pools::TURNS.run(move || contexts(&shared, is_lean, &login_shell)).await?;
        warnings.extend(more_warnings);
        let in_force = prefix.as_ref().or(stored.prefix.as_deref());
        contexts.extend(in_force.map(|prefix| (ContextKind::Mcp, mcp::notes(turn, prefix, &servers))));
        warn_once(turn, warnings);
        Ok(PromptContext {
            prefix,
            encoding: endpoint.encoding(),
            options,
            contexts,
            limits: limits(turn, &endpoint),
        })
    })
    .await
}

fn warn_once(turn: &TurnContext, warnings: Vec<String>) {
    let mut warned = turn.resources.warned.lock();
    for warning in warnings.iter().filter(|warning| !warned.contains(warning)) {
        turn.subscribers().warn(warning);
    }
    *warned = warnings;
}

fn limits(turn: &TurnContext, endpoint: &Endpoint) -> Limits {
    let config = turn.config();
    let window = turn.window();
    Limits {
        window,
        window_advice: endpoint.window_advice().map(str::to_owned),
        compact_at: config.model_auto_compact_token_limit.or(window).unwrap_or(DEFAULT_WINDOW * 9 / 10),
        turn_tokens: config.turn_token_budget,
        repeats: config.repeated_failure_limit,
    }
}

fn web_search(config: &Config, endpoint: &Endpoint) -> Option<ToolSpec> {
    if !endpoint.has_web_search() || config.web_search == WebSearch::Disabled {
        return None;
    }
    Some(ToolSpec::WebSearch { live: config.web_search == WebSearch::Live })
}

async fn new_prefix(
    turn: &TurnContext,
    endpoint: &Endpoint,
    stored: &StoredPrefix,
    servers: &McpTools,
    warnings: &mut Vec<String>,
) -> Result<PromptPrefix> {
    let TurnConfig { config, settings, .. } = &*turn.turn_config;
    let info = config.model_info(&settings.model);
    let is_lean = info.lean.unwrap_or(endpoint.served().is_small());
    let base = if is_lean { lean::INSTRUCTIONS } else { context::BASE_INSTRUCTIONS };
    let instructions = match (&settings.base_instructions, config.model_instructions()?) {
        (Some(text), _) => text.clone(),
        (None, Some(text)) => text,
        (None, None) => [base, info.instructions.as_deref().unwrap_or_default()].concat(),
    };
    let client_tools = client::offered(&settings.client_tools);
    let is_the_clients = |name: &str| client_tools.iter().any(|(route, _)| route.name() == name);
    let replaces = info.edit_tool == EditTool::Replace && !is_the_clients(edit::NAME);
    let mut tools = tools::built_in(|name| {
        let is_useful = match name {
            patch::NAME => !replaces,
            edit::NAME => replaces,
            recall::NAME => stored.has_compacted_history,
            view_image::NAME => info.images,
            goal::NAME => stored.has_goal || !(is_lean || settings.has_no_workspace),
            _ => true,
        };
        is_useful && !is_the_clients(name) && turn.turn_config.allows_tool(name)
    });
    if is_lean {
        tools = tools.into_iter().filter_map(lean::tool).collect();
    } else if turn.turn_config.allows_tool(agents::SPAWN) {
        let turn_config = turn.turn_config.clone();
        let roles = pools::TURNS.run(move || turn_config.config.roles()).await;
        if roles.has_own {
            let described = roles.by_name.values().map(|role| (&*role.name, &*role.description));
            agents::offer_roles(&mut tools, described);
        }
        warnings.extend(roles.warnings);
    }
    tools.extend(web_search(config, endpoint));

    let mut routes = Vec::new();
    let mut mcp_tools = mcp::offer(turn, servers, tools.len() + client_tools.len());
    mcp_tools.retain(|(route, _)| !is_the_clients(route.name()));
    for (route, tool) in mcp_tools.into_iter().chain(client_tools) {
        routes.push(route);
        tools.push(tool);
    }
    Ok(PromptPrefix {
        model: settings.model.clone(),
        provider: settings.provider.clone(),
        instructions,
        tools,
        routes,
        is_lean,
    })
}

/// The contexts in the order of a first prompt, and what the user should know about them.
type Contexts = (Vec<(ContextKind, String)>, Vec<String>);

fn contexts(turn: &TurnContext, is_lean: bool, login_shell: &LoginShell) -> Result<Contexts> {
    let TurnConfig { config, settings, .. } = &*turn.turn_config;
    if !settings.cwd.is_dir() {
        let cwd = settings.cwd.display();
        return Err(Error::refused(format!(
            "The thread's directory {cwd} is gone. Make it again, or name another cwd."
        )));
    }
    let policy = turn.policy();
    let permissions = Permissions {
        level: match threadkeep_sandbox::level() {
            Level::Namespaces => SandboxLevel::Full,
            Level::Seatbelt => SandboxLevel::Seatbelt,
            Level::Landlock => SandboxLevel::Landlock,
            Level::None => SandboxLevel::None,
        },
        writable: policy.writable_roots(),
        network: policy.network(),
        rules: &turn.turn_config.rules_to_tell()?,
        has_reviewer: turn.has_reviewer(),
        is_attended: !turn.resources.nobody_can_be_asked() && !turn.subscribers().connections().is_empty(),
    };
    let project = instructions::load(config, &settings.cwd, &|path| policy.open_read(path));
    let developer = settings.developer_instructions.as_ref().or(config.developer_instructions.as_ref());
    let environment = machine::describe(&turn.turn_config, login_shell);
    let (permissions, environment) = if is_lean {
        (lean::permissions(settings, &permissions), lean::environment(&environment))
    } else {
        (context::permissions(settings, &permissions), context::environment(&environment))
    };
    let contexts = vec![
        (ContextKind::Permissions, permissions),
        (ContextKind::Developer, developer.cloned().unwrap_or_default()),
        (ContextKind::Project, project.text.unwrap_or_default()),
        (ContextKind::Environment, environment),
    ];
    Ok((contexts, project.warnings))
}
