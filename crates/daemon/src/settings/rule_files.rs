//! What the files of rules say of a thread's commands.

use threadkeep_agent::approval::{Restriction, Rules};
use threadkeep_config::Config;
use threadkeep_protocol::SandboxPolicy;
use threadkeep_rules::{Decision, Match, RuleSet};

use super::TurnConfig;
use crate::error::{Error, Result};

/// The model is not told more, because a project's file may be a link to a hidden one.
const BROKEN: &str = "Not done: a file of the user's rules does not load.";
const MAX_JUSTIFICATION_BYTES: usize = 300;

pub fn load_rule_set(config: &Config) -> Result<RuleSet> {
    RuleSet::load(config.rules_files()?).map_err(Error::refused)
}

impl TurnConfig {
    fn loaded_rule_set(&self) -> &Result<RuleSet> {
        self.rule_set.get_or_init(|| load_rule_set(&self.config))
    }

    pub(super) fn rule_set(&self) -> Result<&RuleSet> {
        self.loaded_rule_set().as_ref().map_err(|_| Error::refused(BROKEN))
    }

    /// The rules as the model is told them. A file that does not load is an error for the user, which ends the turn.
    pub fn rules_to_tell(&self) -> Result<Rules> {
        let rule_set = self.loaded_rule_set().as_ref().map_err(Error::clone)?;
        let mut rules = self.command_rules(&[]);
        if self.takes_allowing_rules() {
            let allowing = rule_set.commands().filter(|rule| rule.decision == Decision::Allow);
            rules.prefixes.extend(allowing.map(|rule| rule.words()));
        }
        Ok(rules)
    }

    pub(super) fn file_allows(&self, words: &[String]) -> bool {
        self.takes_allowing_rules() && self.rule_set().is_ok_and(|rules| rules.allows(words))
    }

    /// Whether the files send a script outside the sandbox unasked, as they do in Codex. A thread that is meant to
    /// change nothing is not taken out of its sandbox.
    pub fn sends_outside(&self, parts: &[Vec<String>]) -> bool {
        matches!(self.settings.sandbox_in_force(), SandboxPolicy::WorkspaceWrite { .. })
            && !parts.is_empty()
            && parts.iter().all(|words| self.file_allows(words))
    }

    pub fn restriction_of_script(&self, script: &str) -> Result<Option<Restriction>> {
        Ok(self.rule_set()?.restriction(script).map(describe))
    }

    /// What is typed into a job may be in any language, so only a command that is spelt out counts.
    pub fn restriction_of_input(&self, input: &str) -> Result<Option<Restriction>> {
        Ok(self.rule_set()?.restriction(input).filter(|found| found.is_certain).map(describe))
    }
}

fn describe(found: Match) -> Restriction {
    let (words, place) = (found.rule.words().join(" "), &found.rule.place);
    let verb = if found.rule.decision == Decision::Forbidden { "forbids" } else { "asks about" };
    let mut text = if found.is_certain {
        format!("The rule at {place} {verb} `{words}`.")
    } else {
        format!("The rule at {place} {verb} `{words}`, which this may run.")
    };
    if let Some(why) = &found.rule.justification {
        text += &format!(" It says: {:?}.", &why[..why.floor_char_boundary(MAX_JUSTIFICATION_BYTES)]);
    }
    if found.forbids() { Restriction::Forbidden(text) } else { Restriction::Prompt(text) }
}
