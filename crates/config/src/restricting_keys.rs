//! The keys that can take something away, for untrusted projects, for roles and for what a thread stores.

use serde_json::Value;

use crate::restrictions::switch;

/// How a value for one key can restrict.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Only this value restricts.
    Only(bool),
    /// The words from strictest to widest, and the one that holds where the user has set none.
    Ranked(&'static [&'static str], &'static str),
    /// A list of what is denied, which is added to the user's.
    Denials,
    /// A list of what is allowed, which is empty by default. The user's is cut down to it.
    Grants,
    /// A list outside which nothing is allowed, if there is one. The user's is cut down to it.
    Selection,
    /// A number that is stricter the lower it is. 0 is no limit.
    Limit,
    /// An entry of `shell_environment_policy.filters`.
    Filter,
    /// Codex's switch for its proxy, with the hosts that it denies.
    Proxy,
}

impl Rule {
    /// Whether `value` takes something away, judged without the settings under it.
    pub(crate) fn restricts(self, value: &Value) -> bool {
        match self {
            Self::Only(wanted) => switch(value) == Some(wanted),
            Self::Ranked(words, _) => value.as_str() != words.last().copied(),
            Self::Grants => value.as_array().is_some_and(Vec::is_empty),
            Self::Limit => value.as_u64() != Some(0),
            Self::Proxy => switch(value) == Some(true),
            Self::Denials | Self::Selection | Self::Filter => true,
        }
    }
}

const APPROVAL_MODES: &[&str] = &["prompt", "writes", "auto", "approve"];

/// `*` is any name. Threads store these keys' values, so none may hold a secret.
pub(crate) const RESTRICTING_KEYS: &[(&str, Rule)] = &[
    ("agents.enabled", Rule::Only(false)),
    ("allow_login_shell", Rule::Only(false)),
    ("approval_policy", Rule::Ranked(&["untrusted"], "untrusted")),
    ("approvals_reviewer", Rule::Ranked(&["user"], "user")),
    ("approved_commands", Rule::Grants),
    ("features.multi_agent", Rule::Only(false)),
    ("features.network_proxy", Rule::Proxy),
    ("features.shell_tool", Rule::Only(false)),
    ("features.view_image", Rule::Only(false)),
    ("mcp_servers.*.default_tools_approval_mode", Rule::Ranked(APPROVAL_MODES, "writes")),
    ("mcp_servers.*.disabled_tools", Rule::Denials),
    ("mcp_servers.*.enabled", Rule::Only(false)),
    ("mcp_servers.*.enabled_tools", Rule::Selection),
    ("mcp_servers.*.tools.*.approval_mode", Rule::Ranked(APPROVAL_MODES, "prompt")),
    ("mcp_servers.*.tools.*.enabled", Rule::Only(false)),
    ("network.allow", Rule::Grants),
    ("network.deny", Rule::Denials),
    ("repeated_failure_limit", Rule::Limit),
    (
        "sandbox_mode",
        Rule::Ranked(&["read-only", "workspace-write", "danger-full-access"], "workspace-write"),
    ),
    ("sandbox_paths.hide", Rule::Denials),
    ("sandbox_paths.hide_matching", Rule::Denials),
    ("sandbox_paths.reveal", Rule::Grants),
    ("sandbox_workspace_write.exclude_slash_tmp", Rule::Only(true)),
    ("sandbox_workspace_write.exclude_tmpdir_env_var", Rule::Only(true)),
    ("sandbox_workspace_write.network_access", Rule::Only(false)),
    ("sandbox_workspace_write.writable_roots", Rule::Grants),
    ("shell_environment_policy.exclude", Rule::Denials),
    ("shell_environment_policy.filters.*", Rule::Filter),
    ("shell_environment_policy.ignore_default_excludes", Rule::Only(false)),
    ("shell_environment_policy.include_only", Rule::Selection),
    ("shell_environment_policy.inherit", Rule::Ranked(&["none", "core", "all"], "all")),
    ("shell_environment_policy.keep", Rule::Grants),
    ("tools.update_plan", Rule::Only(false)),
    ("tools.view_image", Rule::Only(false)),
    ("tools.web_search.allowed_domains", Rule::Denials),
    ("turn_token_budget", Rule::Limit),
    ("web_search", Rule::Ranked(&["disabled", "cached", "indexed", "live"], "cached")),
];

pub(crate) fn rule_for(path: &[&str]) -> Option<Rule> {
    let fits = |key: &str| {
        key.split('.').count() == path.len()
            && key.split('.').zip(path).all(|(part, name)| part == "*" || part == *name)
    };
    RESTRICTING_KEYS.iter().find(|(key, _)| fits(key)).map(|(_, rule)| *rule)
}
