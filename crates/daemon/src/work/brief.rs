//! Finds out what the model should be told of the world, and what limits the turn has.

use std::sync::Arc;

use threadkeep_agent::Prompt;
use threadkeep_agent::briefing::{self, Confinement};
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::log::{ContextKind, Head};
use threadkeep_agent::machine::{Briefing, Limits};
use threadkeep_agent::tools::{self, Route};
use threadkeep_config::{Config, WebSearch, instructions};
use threadkeep_model::Endpoint;
use threadkeep_sandbox::Level;
use threadkeep_tools::shell;

use super::{DEFAULT_WINDOW, Site, Task, client_tools, files};
use crate::error::{Error, Result};
use crate::{blocking, lock};

/// The head that the thread has.
pub struct Frozen {
    head: Option<Arc<Head>>,
    stored_at: i64,
    is_loose: bool,
}

impl Frozen {
    pub fn of(prompt: &Prompt) -> Self {
        Self { head: prompt.head().cloned(), stored_at: prompt.head_at(), is_loose: prompt.head_is_loose() }
    }

    /// Only the user's own asking, or a cache that is lost anyway, changes a head.
    fn holds(&self, task: &Task, endpoint: &Endpoint) -> bool {
        let Some(head) = &self.head else { return false };
        let Site { settings, config, .. } = &*task.site;
        // The endpoint runs a search itself, so one that the user has since forbidden must leave the list.
        let searches_too_freely = head.tools.iter().any(|tool| match (tool, web_search(config, endpoint)) {
            (ToolSpec::WebSearch { live }, Some(ToolSpec::WebSearch { live: allowed })) => *live && !allowed,
            (tool, _) => matches!(tool, ToolSpec::WebSearch { .. }),
        });
        let has_workspace = head
            .tools
            .iter()
            .any(|tool| matches!(tool, ToolSpec::Function { name, .. } if name == "apply_patch"));
        !self.is_loose
            && has_workspace != settings.has_no_workspace
            && !searches_too_freely
            && (&head.model, &head.provider) == (&settings.model, &settings.provider)
            && settings.base_instructions.as_ref().is_none_or(|text| *text == head.instructions)
            && task.bench.daemon.tools_reloaded_at().max(task.bench.handle.tools_changed_at())
                <= self.stored_at
    }
}

pub async fn brief(task: Task, frozen: Frozen) -> Result<Briefing> {
    let (site, mut warnings) = (task.site.clone(), Vec::new());
    // A planted skill must not reach the prompt.
    task.bench.guard.check().await;
    task.unless_cancelled(async {
        let endpoint = task.connect(&site.settings.model).await?;
        *lock(&task.bench.endpoint) = Some(endpoint.clone());
        let head = match frozen.holds(&task, &endpoint) {
            true => None,
            false => Some(head(&task, &endpoint, &mut warnings).await?),
        };
        let shared = site.clone();
        let (contexts, more_warnings) = blocking(move || contexts(&shared)).await?;
        warnings.extend(more_warnings);
        let already = std::mem::replace(&mut *lock(&task.bench.warned), warnings.clone());
        warnings
            .iter()
            .filter(|warning| !already.contains(warning))
            .for_each(|warning| task.audience().warn(warning));
        task.bench.daemon.mcp.warm(site.mcp_scope(task.thread()));
        files::begin_checkpoint(&task);

        let window = task.window();
        let limits = Limits {
            window,
            window_advice: endpoint.window_advice().map(str::to_owned),
            compact_at: site
                .config
                .model_auto_compact_token_limit
                .or(window)
                .unwrap_or(DEFAULT_WINDOW * 9 / 10),
            turn_tokens: site.config.turn_token_budget,
            repeats: site.config.repeated_failure_limit,
        };
        Ok(Briefing { head, contexts, limits })
    })
    .await
}

fn web_search(config: &Config, endpoint: &Endpoint) -> Option<ToolSpec> {
    let live = config.web_search == WebSearch::Live;
    (endpoint.has_web_search() && config.web_search != WebSearch::Disabled)
        .then_some(ToolSpec::WebSearch { live })
}

async fn head(task: &Task, endpoint: &Endpoint, warnings: &mut Vec<String>) -> Result<Head> {
    let Site { config, settings, .. } = &*task.site;
    let info = config.model_info(&settings.model);
    let instructions = match (&settings.base_instructions, config.model_instructions()?) {
        (Some(text), _) => text.clone(),
        (None, Some(text)) => text,
        (None, None) => {
            [briefing::BASE_INSTRUCTIONS, info.instructions.as_deref().unwrap_or_default()].concat()
        }
    };
    let mut head = Head {
        model: settings.model.clone(),
        provider: settings.provider.clone(),
        instructions,
        ..Head::default()
    };
    head.tools = tools::built_in(info.images);
    head.tools.retain(|tool| matches!(tool, ToolSpec::Function { name, .. } if task.site.offers(name)));
    head.tools.extend(web_search(config, endpoint));
    let found =
        task.bench.daemon.mcp.tools(task.site.mcp_scope(task.thread())).await.map_err(Error::refused)?;
    warnings.extend(found.warnings);
    for tool in found.tools {
        head.routes.push(Route::Mcp {
            name: tool.name.clone(),
            server: tool.server,
            tool: tool.tool,
            read_only: tool.read_only,
        });
        head.tools.push(ToolSpec::Function {
            name: tool.name,
            description: tool.description,
            parameters: tool.parameters,
        });
    }
    for (route, tool) in client_tools::offered(&settings.client_tools) {
        head.routes.push(route);
        head.tools.push(tool);
    }
    Ok(head)
}

/// The contexts in the order of a first prompt, and what the user should know about them.
type Contexts = (Vec<(ContextKind, String)>, Vec<String>);

fn contexts(site: &Site) -> Result<Contexts> {
    let Site { config, settings, policy } = site;
    if !settings.cwd.is_dir() {
        let cwd = settings.cwd.display();
        return Err(Error::refused(format!(
            "The thread's directory {cwd} is gone. Make it again, or name another cwd."
        )));
    }
    let available = threadkeep_sandbox::level() != Level::None;
    let confinement = Confinement { available, writable: policy.writable_roots(), network: policy.network() };
    let project = instructions::load(config, &settings.cwd, &|path| policy.open_read(path));
    let developer = settings.developer_instructions.as_ref().or(config.developer_instructions.as_ref());
    let program = shell::script_argv("", &config.env).into_iter().next().unwrap_or_default();
    let date = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()).date().to_string();
    let contexts = vec![
        (ContextKind::Permissions, briefing::permissions(settings, &confinement)),
        (ContextKind::Developer, developer.cloned().unwrap_or_default()),
        (ContextKind::Project, project.text.unwrap_or_default()),
        (
            ContextKind::Environment,
            briefing::environment(&settings.cwd, program.rsplit('/').next().unwrap_or_default(), &date),
        ),
    ];
    Ok((contexts, project.warnings))
}

impl Site {
    /// Whether a built-in tool is switched on.
    pub fn offers(&self, tool: &str) -> bool {
        let switches = &self.config.tools;
        match tool {
            "update_plan" => switches.update_plan,
            _ if self.settings.has_no_workspace => false,
            "shell" | "job" => switches.shell,
            "view_image" => switches.view_image,
            _ => true,
        }
    }
}
