//! Rules that last for a project: what each covers, and which ones a question proposes.

use std::fmt;

use serde::{Deserialize, Serialize};
use threadkeep_protocol::{AskForApproval, SandboxPolicy};

use super::{Access, Command, Permissions, Subject};
use crate::Settings;

/// More rules than this are too many to read before one answer.
const MAX_PROPOSED_RULES: usize = 8;

/// These run whatever code the project holds, so no further argument lets them do more.
const BUILDS: [(&str, &[&str]); 5] = [
    ("cargo", &["build", "check", "clippy", "test"]),
    ("go", &["test"]),
    ("npm", &["test"]),
    ("pnpm", &["test"]),
    ("yarn", &["test"]),
];

/// What the user has allowed beyond one thread.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The first words of the commands that `approved_commands` or a file of rules allows.
    pub prefixes: Vec<Vec<String>>,
    pub project: Vec<Rule>,
}

/// An answer that holds in every thread of a project. Its JSON is stored in the home.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Command(CommandRule),
    /// Any command may have these permissions.
    Grant {
        permissions: Permissions,
        /// As in [`CommandRule::in_read_only`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        in_read_only: bool,
    },
    /// A pattern, as the configuration's `network.allow` has them.
    AllowHost(String),
    DenyHost(String),
    /// A job's port may be opened on this machine.
    Port(u16),
}

/// Commands that run without a question, and how far they may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRule {
    pub words: Vec<String>,
    pub rest: Rest,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
    #[serde(default, skip_serializing_if = "Permissions::is_empty")]
    pub permissions: Permissions,
    /// It was given in a read-only thread. No other rule holds in one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_read_only: bool,
}

/// What may follow a rule's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    Nothing,
    /// Words that are not options.
    Operands,
    Anything,
}

fn is_read_only(settings: &Settings) -> bool {
    matches!(settings.sandbox_in_force(), SandboxPolicy::ReadOnly { .. })
}

impl CommandRule {
    /// A rule for these words that reaches as far as `command` does.
    fn like(command: &Command, words: &[String], rest: Rest, settings: &Settings) -> Self {
        Self {
            words: words.to_vec(),
            rest,
            unconfined: command.unconfined.is_some(),
            permissions: command.permissions.clone(),
            in_read_only: is_read_only(settings),
        }
    }

    fn matches(&self, words: &[String]) -> bool {
        let Some(rest) = words.strip_prefix(&self.words[..]) else { return false };
        match self.rest {
            Rest::Nothing => rest.is_empty(),
            Rest::Operands => !rest.iter().any(|word| word.starts_with('-')),
            Rest::Anything => !self.words.is_empty(),
        }
    }
}

impl Rules {
    /// Whether a rule lets one part of `command` run as the command asks to.
    pub(super) fn cover_part(&self, words: &[String], command: &Command, settings: &Settings) -> bool {
        if self.prefixes.iter().any(|prefix| !prefix.is_empty() && words.starts_with(prefix)) {
            return true;
        }
        self.project_rules_for(command, settings).any(|rule| {
            let Rule::Command(rule) = rule else { return false };
            rule.matches(words) && command.is_within(rule.unconfined, &rule.permissions)
        })
    }

    /// Whether a rule gives any command the permissions that this one asks for.
    pub(super) fn cover_permissions(&self, command: &Command, settings: &Settings) -> bool {
        self.project_rules_for(command, settings).any(|rule| {
            let Rule::Grant { permissions, .. } = rule else { return false };
            command.is_within(false, permissions)
        })
    }

    fn project_rules_for(&self, command: &Command, settings: &Settings) -> impl Iterator<Item = &Rule> {
        self.project.iter().filter(|rule| !command.is_elsewhere && rule.holds_under(settings))
    }

    /// The project's rules that let a command do more under these settings.
    pub(crate) fn that_widen(&self, settings: &Settings) -> impl Iterator<Item = &Rule> {
        self.project.iter().filter(|rule| match rule {
            Rule::Command(command) if !command.unconfined && command.permissions.is_empty() => false,
            Rule::Command(_) | Rule::Grant { .. } | Rule::AllowHost(_) => rule.holds_under(settings),
            Rule::DenyHost(_) | Rule::Port(_) => false,
        })
    }
}

impl Subject {
    /// The rules under which this would not be asked about again.
    pub fn proposed_rules(&self, settings: &Settings) -> Vec<Rule> {
        match self {
            Self::Command(command) => command.proposed_rules(settings),
            Self::Access(request) => vec![match &request.access {
                Access::Host(host) => Rule::AllowHost(host.clone()),
                Access::Port(port) => Rule::Port(*port),
            }],
            Self::Harmless
            | Self::UserInput(_)
            | Self::Elicitation(_)
            | Self::Files { .. }
            | Self::Mcp { .. } => Vec::new(),
        }
    }

    /// The rules that a client means by these words: those proposed, or else a prefix of its user's choosing.
    pub fn rules_meant_by(&self, words: &[String], settings: &Settings) -> Vec<Rule> {
        let proposed = self.proposed_rules(settings);
        match self {
            _ if words == Rule::as_words(&proposed) => proposed,
            Self::Command(command) if !words.is_empty() => {
                vec![Rule::Command(CommandRule::like(command, words, Rest::Anything, settings))]
            }
            _ => Vec::new(),
        }
    }
}

impl Command {
    fn proposed_rules(&self, settings: &Settings) -> Vec<Rule> {
        if self.is_elsewhere || self.restriction.is_some() {
            return Vec::new();
        }
        if !self.permissions.is_empty()
            && self.permissions.suits_any_command()
            && settings.approvals_in_force() != AskForApproval::Untrusted
        {
            let permissions = self.permissions.clone();
            return vec![Rule::Grant { permissions, in_read_only: is_read_only(settings) }];
        }
        let mut rules = Vec::new();
        for words in self.parts_that_need_rules() {
            let (length, rest) = generalize(words);
            let rule = Rule::Command(CommandRule::like(self, &words[..length], rest, settings));
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
        if rules.len() > MAX_PROPOSED_RULES { Vec::new() } else { rules }
    }
}

/// How many of an approved command's words a rule keeps, and what it lets follow. One more word can turn
/// `git push` into `git push --force`, so a rule is the exact command unless the rest is known not to matter.
fn generalize(words: &[String]) -> (usize, Rest) {
    let exact = (words.len(), Rest::Nothing);
    let [tool, subcommand, ..] = words else { return exact };
    if BUILDS.iter().any(|(name, subcommands)| name == tool && subcommands.contains(&subcommand.as_str())) {
        return (2, Rest::Anything);
    }
    let last_option = words.iter().rposition(|word| word.starts_with('-'));
    let gives_message = |option: &str| ["-m", "-am", "-qm", "-sm", "--message"].contains(&option);
    match (tool.as_str(), subcommand.as_str(), last_option) {
        ("git", "add", None) => (2, Rest::Operands),
        ("git", "commit", Some(place)) if gives_message(&words[place]) => (place + 1, Rest::Operands),
        _ => exact,
    }
}

impl Rule {
    fn holds_under(&self, settings: &Settings) -> bool {
        match self {
            // A thread that nobody watches stays in its sandbox, unless the configuration says otherwise.
            Self::Command(rule) if rule.unconfined && !crate::context::may_escalate(settings) => false,
            Self::Command(CommandRule { in_read_only, .. }) | Self::Grant { in_read_only, .. } => {
                *in_read_only || !is_read_only(settings)
            }
            Self::AllowHost(_) | Self::DenyHost(_) | Self::Port(_) => true,
        }
    }

    /// Several rules as the protocol's one list of words, which other people's clients show as it is.
    pub fn as_words(rules: &[Self]) -> Vec<String> {
        let words = rules.iter().map(|rule| match rule {
            Self::Command(rule) => rule.words.clone(),
            other => other.to_string().split(' ').map(str::to_owned).collect(),
        });
        words.collect::<Vec<_>>().join(&"&&".to_owned())
    }
}

/// What the rule says, as it follows "always".
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(CommandRule { words, rest, unconfined, permissions, .. }) => {
                let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
                let rest = if *rest == Rest::Nothing { "" } else { " …" };
                let place = if *unconfined { "outside" } else { "inside" };
                write!(f, "run `{command}{rest}` {place} the sandbox")?;
                if !permissions.is_empty() {
                    write!(f, " and let it {}", permissions.describe())?;
                }
                Ok(())
            }
            Self::Grant { permissions, .. } => write!(f, "let any command {}", permissions.describe()),
            Self::AllowHost(host) => write!(f, "allow connections to {host}"),
            Self::DenyHost(host) => write!(f, "deny connections to {host}"),
            Self::Port(port) => write!(f, "open port {port}"),
        }
    }
}
