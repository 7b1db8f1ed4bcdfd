//! The user's hooks, and which of them run at an event.

mod load;
mod scripts;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use regex::Regex;
use serde::Deserialize;
use serde_json::json;
use threadkeep_protocol::{ConfigEdit, HookEventName, HookMetadata, HookSource, MergeStrategy, TrustStatus};

pub(crate) const FILE_NAME: &str = "hooks.json";
pub const DEFAULT_CONTEXT_TOKENS: u64 = 2500;

/// Every hook that applies in a folder, trusted or not.
#[derive(Clone, Default)]
pub struct Hooks {
    pub all: Vec<Hook>,
    /// What was skipped, and why.
    pub warnings: Vec<String>,
    /// For each file that has any, a line that names the fields which have no effect.
    pub(crate) unused: Vec<String>,
}

/// A hook of the command type.
#[derive(Clone, Debug)]
pub struct Hook {
    pub about: HookMetadata,
    /// `None` leaves it to the event.
    pub on_failure: Option<OnFailure>,
    /// The file that it was read from. In a linked worktree, `about` names the main checkout's.
    pub(crate) file: PathBuf,
    matcher: Matcher,
}

/// What becomes of an action whose hook crashes or times out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Block,
    Continue,
}

#[derive(Clone, Debug)]
enum Matcher {
    Any,
    Names(Vec<String>),
    Pattern(Regex),
}

impl Matcher {
    fn parse(text: Option<&str>) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '|';
        match text {
            None | Some("" | "*") => Ok(Self::Any),
            Some(names) if names.chars().all(is_plain) => {
                Ok(Self::Names(names.split('|').map(str::to_owned).collect()))
            }
            Some(pattern) => Regex::new(pattern)
                .map(Self::Pattern)
                .map_err(|_| format!("its matcher {pattern:?} is not a regular expression")),
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Names(names) => names.iter().any(|known| known == name),
            Self::Pattern(pattern) => pattern.is_match(name),
        }
    }
}

impl Hook {
    pub fn runs(&self) -> bool {
        self.about.enabled && matches!(self.about.trust_status, TrustStatus::Trusted | TrustStatus::Managed)
    }

    pub fn needs_trust(&self) -> bool {
        self.about.enabled && !self.runs()
    }

    /// The change to our config.toml that trusts it as it is, or takes that back.
    pub fn trust_edit(&self, trusted: bool) -> ConfigEdit {
        // An empty hash outweighs one in Codex's file, which is never written.
        let hash = if trusted { &self.about.current_hash[..] } else { "" };
        ConfigEdit {
            key_path: "hooks.state".to_owned(),
            value: json!({ &self.about.key: { "trusted_hash": hash } }),
            merge_strategy: MergeStrategy::Upsert,
        }
    }
}

impl Hooks {
    /// The events that have a hook which would run.
    pub fn events(&self) -> BTreeSet<HookEventName> {
        self.all.iter().filter(|hook| hook.runs()).map(|hook| hook.about.event_name).collect()
    }

    /// Those to run at an event. `names` are what a matcher may fit, and with none every matcher does.
    pub fn matching(&self, event: HookEventName, names: &[String]) -> Vec<Hook> {
        let fits = |hook: &Hook| names.is_empty() || names.iter().any(|name| hook.matcher.matches(name));
        let of_event = self.all.iter().filter(|hook| hook.about.event_name == event && hook.runs());
        of_event.filter(|hook| fits(hook)).cloned().collect()
    }

    /// A project's hooks are named with the rest of what it has left out.
    pub(crate) fn trust_warning(&self) -> Option<String> {
        let waiting = self.all.iter().filter(|hook| hook.needs_trust());
        let own = waiting.filter(|hook| hook.about.source != HookSource::Project);
        let names: BTreeSet<_> =
            own.map(|hook| format!("{} in {}", hook.about.event_name.name(), hook.file.display())).collect();
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "These hooks are new or have changed, and do not run until you trust them: {}. Run `threadkeep hooks` to review them.",
            Vec::from_iter(names).join(", ")
        ))
    }
}
