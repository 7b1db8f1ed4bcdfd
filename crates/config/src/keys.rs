//! Which keys exist, so that a misspelt one can be named.

use std::collections::HashSet;

use serde_json::Value;

use crate::ConfigError;
use crate::layers::{Layer, Origin, Table, join_key};
use crate::restrictions::switch;

const MAX_WARNINGS: usize = 20;

/// The keys of one table, separated by spaces: those we act on, and Codex's that do not concern us.
struct Known {
    ours: &'static str,
    foreign: &'static str,
}

const TOP: Known = Known {
    ours: "agents allow_login_shell approval_policy approvals_reviewer approved_commands auto_review \
        chatgpt_base_url checkpoints \
        daemon default_permissions developer_instructions features instructions mcp_optional_startup_grace_ms \
        mcp_oauth_callback_port mcp_oauth_callback_url mcp_tool_budget_bytes \
        mcp_servers model model_auto_compact_token_limit model_context_window model_instructions_file \
        model_provider model_providers model_reasoning_effort model_reasoning_summary model_verbosity \
        hooks models network notify permissions service_tier \
        openai_base_url oss_provider profile profiles project_doc_fallback_filenames project_doc_max_bytes \
        project_root_markers projects repeated_failure_limit sandbox_mode sandbox_paths \
        sandbox_workspace_write shell_environment_policy skills tool_output_token_limit tools \
        turn_token_budget waived_restrictions web_search worktree",
    foreign: "allow_symlinked_codex_home analytics apps apps_mcp_product_sku audio \
        background_terminal_max_timeout browser_use check_for_update_on_startup \
        cli_auth_credentials_store cloud code_mode compact_prompt computer_use daybreak desktop \
        disable_paste_burst disable_response_storage feedback file_opener forced_chatgpt_workspace_id \
        forced_login_method ghost_snapshot goals hide_agent_reasoning history \
        include_apps_instructions include_collaboration_mode_instructions include_environment_context \
        include_environment_context_time include_permissions_instructions js_repl_node_module_dirs \
        js_repl_node_path log_dir marketplaces mcp_enterprise_managed_auth \
        mcp_oauth_credentials_store memories model_auto_compact_token_limit_scope \
        model_catalog_json model_post_turn_compact_threshold_percent model_supports_reasoning_summaries \
        notice orchestrator otel personality plan_mode_reasoning_effort \
        plugins preferred_auth_method realtime responses responses_api_metadata review_model rollout_trace \
        show_raw_agent_reasoning sqlite_home suppress_unstable_features_warning \
        thread_unload_delay_secs tool_suggest tui windows",
};

/// The `[features]` that we act on. Codex has many more, and new ones in each release.
const FEATURES: &str = "codex_hooks hooks multi_agent network_proxy rollout_budget shell_tool view_image web_search web_search_request";
/// What Threadkeep does not have, so that a setting which turns it off is met.
const ABSENT: &str = "analytics apps check_for_update_on_startup feedback memories plugins";
/// A table with no effect is named by its keys, unless it has more than this.
const MAX_KEYS_NAMED: usize = 4;

/// Keys that end up in the wrong table when somebody adds them at the end of the file.
const OFTEN_MISPLACED: [&str; 4] = ["approval_policy", "model", "model_provider", "sandbox_mode"];

/// Keys without which the agent may do more than their writer meant, so that a slip in one is an error.
const RESTRICTING: &str = "approval_mode approval_policy default_permissions default_tools_approval_mode \
    deny disabled_tools enabled enabled_tools exclude exclude_slash_tmp exclude_tmpdir_env_var filters hide hide_matching \
    include_only inherit network network_access sandbox_mode sandbox_paths sandbox_workspace_write \
    shell_environment_policy trust_level turn_token_budget web_search";
/// Values of those keys that restrict nothing.
const WIDEST: &str = ":danger-full-access all approve danger-full-access live never trusted";
/// In a file that Codex accepts, a stray default is not worth refusing to start for.
const DEFAULTS: &str = ":workspace cached on-failure on-request workspace-write";

/// `None` for a table whose keys are the user's own names, or Codex's business.
fn known(path: &[&str]) -> Option<Known> {
    let (ours, foreign) = match path {
        [] => return Some(TOP),
        ["profiles", _, rest @ ..] => return known(rest),
        ["auto_review"] => ("policy", ""),
        ["checkpoints"] => ("budget_bytes enabled max_file_bytes", ""),
        ["daemon"] => ("client_backlog_bytes idle_exit_secs thread_idle_secs", ""),
        ["mcp_servers", _] => (
            "args bearer_token bearer_token_env_var command cwd default_tools_approval_mode disabled_tools \
             enabled enabled_tools env env_http_headers env_vars environment_id http_headers required shared \
             oauth scopes startup_timeout_ms startup_timeout_sec tool_timeout_sec tools url",
            "auth http_headers_helper http_headers_helper_env_vars name oauth_resource omit_tools_from \
             startup_readiness supports_parallel_tool_calls tool_input_schema_max_bytes type",
        ),
        ["mcp_servers", _, "oauth"] => (
            "callback_port callback_url client_id client_metadata_url client_secret client_secret_env_var",
            "authorization_server_issuer",
        ),
        ["mcp_servers", _, "tools", _] => ("approval_mode enabled", "output_token_limit"),
        ["model_providers", _] => (
            "base_url env_http_headers env_key experimental_bearer_token http_headers kind name query_params \
             request_max_retries requires_openai_auth stream_idle_timeout_ms stream_max_retries web_search \
             wire_api",
            "auth aws capabilities credential_file env_key_instructions gateway_oauth location \
             model_catalog_url project_id supports_standalone_web_search supports_websockets \
             websocket_connect_timeout_ms",
        ),
        ["models", _] => (
            "adaptive_thinking context_window default_effort edit_tool efforts images instructions lean max_output \
             price reasoning",
            "",
        ),
        ["network"] => ("allow deny", ""),
        ["projects", _] => ("trust_level", ""),
        ["sandbox_paths"] => ("hide hide_matching reveal", ""),
        ["sandbox_workspace_write"] => {
            ("exclude_slash_tmp exclude_tmpdir_env_var network_access writable_roots", "")
        }
        ["shell_environment_policy"] => {
            ("exclude filters ignore_default_excludes include_only inherit keep set", "")
        }
        ["skills"] => ("config include_instructions", "bundled max_context_tokens"),
        ["tools"] => ("update_plan view_image web_search", ""),
        ["worktree"] => ("include root setup", ""),
        _ => return None,
    };
    Some(Known { ours, foreign })
}

/// Whether we act on this top-level key.
pub(crate) fn is_ours(key: &str) -> bool {
    lists(TOP.ours, key)
}

pub(crate) fn is_restricting(key: &str) -> bool {
    lists(RESTRICTING, key)
}

/// Whether a project's value would do anything once trusted that it does not do by another name already.
pub(crate) fn waits_for_trust(path: &[&str], value: &Value) -> bool {
    match path {
        ["default_permissions"] => value.as_str().is_none_or(|name| !name.starts_with(':')),
        ["tools" | "features", "web_search"] | ["features", "web_search_request"] | ["permissions", ..] => {
            false
        }
        ["features", name, ..] => lists(FEATURES, name),
        _ => (0..path.len())
            .all(|depth| known(&path[..depth]).is_none_or(|known| lists(known.ours, path[depth]))),
    }
}

fn lists(names: &str, key: &str) -> bool {
    names.split(' ').any(|name| name == key)
}

/// A key that has no effect.
struct Stray<'a> {
    path: Vec<&'a str>,
    value: &'a Value,
    guess: Guess<'a>,
}

#[derive(Clone, Copy)]
enum Guess<'a> {
    None,
    Misplaced(&'a str),
    Misspelt(&'a str),
}

impl Stray<'_> {
    fn would_restrict(&self, strict: bool) -> bool {
        let (Guess::Misplaced(meant) | Guess::Misspelt(meant)) = self.guess else { return false };
        lists(RESTRICTING, meant)
            && match self.value {
                Value::String(word) => !lists(WIDEST, word) && (strict || !lists(DEFAULTS, word)),
                Value::Bool(on) => *on == meant.starts_with("exclude"),
                value => !value.is_null(),
            }
    }
}

/// A warning for each key of `layer` that has no effect and was probably meant to have one, or an error
/// if that effect was to restrict the agent.
pub(crate) fn check(layer: &Layer) -> Result<Vec<String>, ConfigError> {
    let strict = is_strict(layer);
    let mut found = Vec::new();
    visit(&layer.values, &mut Vec::new(), strict, &mut found);
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let place = layer.places();
    let describe = |Stray { path, guess, .. }: &Stray, outcome: &str| {
        let hint = match guess {
            Guess::None => String::new(),
            Guess::Misplaced(_) => "; move it above the first [table]".to_owned(),
            Guess::Misspelt(name) => format!("; did you mean `{name}`?"),
        };
        format!("{}: `{}` is not a setting{outcome}{hint}", place(path), join_key(path))
    };
    match found.iter().find(|stray| stray.would_restrict(strict)) {
        Some(stray) => Err(ConfigError(describe(stray, ", and nothing runs while it may be a restriction"))),
        None => {
            Ok(found.iter().take(MAX_WARNINGS).map(|stray| describe(stray, " and has no effect")).collect())
        }
    }
}

/// The keys that Codex may act on, and we do not. [`check`] has named none of them.
pub(crate) fn without_effect(layer: &Layer) -> Vec<String> {
    let mut named = Vec::new();
    visit(&layer.values, &mut Vec::new(), is_strict(layer), &mut named);
    let named: HashSet<_> = named.into_iter().map(|stray| stray.path).collect();
    let mut found = Vec::new();
    visit_foreign(&layer.values, &mut Vec::new(), &named, &mut found);
    found
}

/// A newer Codex, or one of its clients, may have keys that we have not heard of.
fn is_strict(layer: &Layer) -> bool {
    matches!(layer.origin, Origin::User(_) | Origin::Flags)
}

fn visit_foreign<'a>(
    table: &'a Table,
    path: &mut Vec<&'a str>,
    named: &HashSet<Vec<&str>>,
    found: &mut Vec<String>,
) {
    let ours = match path[..] {
        ["features"] | ["profiles", _, "features"] => Some(FEATURES),
        ["features", "network_proxy"] => Some("domains enabled mode"),
        ["permissions", _] => Some("description extends filesystem network workspace_roots"),
        ["permissions", _, "network"] => Some("domains enabled mode"),
        ["tools", "web_search"] => Some("allowed_domains"),
        ["agents"] => Some(
            "default_subagent_model default_subagent_reasoning_effort enabled max_concurrent_threads_per_session \
             max_depth max_threads",
        ),
        _ => known(path).map(|known| known.ours),
    };
    // Each table under `[agents]` is a role.
    let has_roles = *path == ["agents"];
    for (key, value) in table.iter().filter(|(_, value)| !(has_roles && value.is_object())) {
        path.push(key);
        let is_met = lists(ABSENT, key) && switch(value) == Some(false);
        match value {
            _ if is_met || value.is_null() || named.contains(&*path) => {}
            Value::Object(inner) if ours.is_none_or(|ours| lists(ours, key)) => {
                visit_foreign(inner, path, named, found)
            }
            _ if ours.is_none_or(|ours| lists(ours, key)) => {}
            // A date is held as a table, whose one key starts with `$`.
            Value::Object(inner)
                if inner.len() <= MAX_KEYS_NAMED && !inner.keys().any(|name| name.starts_with('$')) =>
            {
                found.extend(inner.keys().map(|name| join_key(&[&path[..], &[name]].concat())))
            }
            _ => found.push(join_key(path)),
        }
        path.pop();
    }
}

fn visit<'a>(table: &'a Table, path: &mut Vec<&'a str>, strict: bool, found: &mut Vec<Stray<'a>>) {
    let known = known(path);
    for (key, value) in table {
        let guess = match &known {
            Some(known) if lists(known.ours, key) || lists(known.foreign, key) => None,
            Some(_) if key.starts_with("experimental_") => None,
            Some(known) => guess(known, key, path).or(strict.then_some(Guess::None)),
            None if path.len() == 1 && value.is_string() && OFTEN_MISPLACED.contains(&key.as_str()) => {
                Some(Guess::Misplaced(key))
            }
            None => None,
        };
        path.push(key);
        match (guess, value) {
            (Some(guess), _) => found.push(Stray { path: path.clone(), value, guess }),
            (None, Value::Object(table)) => visit(table, path, strict, found),
            (None, _) => {}
        }
        path.pop();
    }
}

fn guess<'a>(known: &Known, key: &'a str, path: &[&str]) -> Option<Guess<'a>> {
    if !path.is_empty() && is_ours(key) {
        return Some(Guess::Misplaced(key));
    }
    let key = key.to_lowercase().replace('-', "_");
    let near = |name: &&str| name.len().abs_diff(key.len()) <= 3;
    let (distance, name) =
        known.ours.split(' ').filter(near).map(|name| (strsim::osa_distance(&key, name), name)).min()?;
    (distance <= (name.len() / 4).clamp(1, 3)).then_some(Guess::Misspelt(name))
}
