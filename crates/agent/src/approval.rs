//! Which actions run, which need somebody's consent, and what consent is remembered.

mod access;
mod permissions;
mod rules;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use threadkeep_protocol::{
    AskForApproval, McpServerElicitationRequestParams, SandboxPolicy, ToolRequestUserInputQuestion,
};

pub use self::access::{Access, AccessRequest, Listing};
pub use self::permissions::Permissions;
pub use self::rules::{CommandRule, Rest, Rule, Rules};
use crate::Settings;

/// A longer reason could push what a yes grants out of sight.
const MAX_REASON_BYTES: usize = 600;

/// The facts about an action that decide whether it may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every subject is a command")]
pub enum Subject {
    /// It changes nothing, or a client runs it.
    Harmless,
    Command(Command),
    /// `denied` is why the sandbox forbids writing one of these real paths.
    Files {
        paths: Vec<PathBuf>,
        denied: Option<String>,
    },
    Mcp {
        server: String,
        tool: String,
        trusted: bool,
    },
    /// It comes from a command that is running, and is judged by [`Access::verdict`].
    Access(AccessRequest),
    /// The model's own questions, whose answers grant nothing.
    UserInput(Vec<ToolRequestUserInputQuestion>),
    /// An MCP server wants to know something during a call. The answer grants nothing.
    Elicitation(Box<McpServerElicitationRequestParams>),
}

/// The facts about a script that decide whether it may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub script: String,
    pub cwd: PathBuf,
    /// Every command of the script, if all of it was understood.
    pub parsed: Option<Vec<Vec<String>>>,
    pub read_only: bool,
    /// Why it would run outside the sandbox.
    pub unconfined: Option<String>,
    /// What it would be able to do besides, inside the sandbox.
    #[serde(default, skip_serializing_if = "Permissions::is_empty")]
    pub permissions: Permissions,
    /// Why it asks for those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub justification: Option<String>,
    /// The places in `parsed` of the parts that only read, and name nothing hidden.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<usize>,
    /// Some of it runs in a folder outside the project, where the project's rules do not hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_elsewhere: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restriction: Option<Restriction>,
}

/// A rule against a command, which outweighs every rule for it. Each has a sentence that names the rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restriction {
    Prompt(String),
    Forbidden(String),
}

/// What somebody is asked to allow, and why it needs allowing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub subject: Subject,
    pub reason: Option<String>,
}

/// An answer to a question.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Accept,
    AcceptForSession,
    /// With what the model is told.
    Decline(String),
    Cancel,
    /// A client's response to a question that is not about consent.
    Answer(serde_json::Value),
}

/// Consent that lasts for the thread. Consent to run in the sandbox is no consent to leave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Script {
        script: String,
        cwd: PathBuf,
        unconfined: bool,
        #[serde(default, skip_serializing_if = "Permissions::is_empty")]
        permissions: Permissions,
    },
    /// Only old logs have it. Such an answer now makes a [`Rule`].
    Prefix {
        words: Vec<String>,
        unconfined: bool,
    },
    Files(Vec<PathBuf>),
    Mcp {
        server: String,
        tool: String,
    },
    Access(Access),
}

/// What the settings say of an action. `Ask` has the reason, and `Refuse` what the model is told.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Run,
    Ask(Option<String>),
    Refuse(String),
}

impl Approval {
    /// What a yes grants, in our own words, and then the reason, which the model may have written.
    pub fn explain(&self, settings: &Settings) -> String {
        let grants = self.subject.what_a_yes_grants(settings);
        match (&self.subject, &self.reason) {
            (Subject::Access(request), _) => format!("{grants} It is for: {}", shorten(&request.script)),
            (_, Some(reason)) => format!("{grants} {}", shorten(reason)),
            (_, None) => grants,
        }
    }
}

fn shorten(text: &str) -> String {
    let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.len() > MAX_REASON_BYTES {
        text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
        text.push('…');
    }
    text
}

impl Subject {
    pub fn what_a_yes_grants(&self, settings: &Settings) -> String {
        match self {
            Self::Command(command) if command.unconfined.is_some() || settings.has_full_access() => {
                "It runs outside the sandbox, with your full access.".to_owned()
            }
            Self::Command(command) if !command.permissions.is_empty() => {
                format!("It runs inside the sandbox, and may also {}.", command.permissions.describe())
            }
            Self::Command(_) | Self::Harmless => "It runs inside the sandbox.".to_owned(),
            Self::Files { denied: Some(_), .. } => {
                "It changes these files, though the sandbox forbids that.".to_owned()
            }
            Self::Files { denied: None, .. } => "It changes these files, and no others.".to_owned(),
            Self::UserInput(_) => String::new(),
            Self::Elicitation(_) => "The answer goes to the MCP server.".to_owned(),
            Self::Mcp { .. } => "It runs outside the sandbox, with the server's full access.".to_owned(),
            Self::Access(AccessRequest { access: Access::Host(host), .. }) => {
                format!("The command stays in the sandbox, and may send to {host} whatever it can read.")
            }
            Self::Access(AccessRequest { access: Access::Port(port), .. }) => format!(
                "Programs on this machine, such as your browser, can reach the job at localhost:{port} until it ends."
            ),
        }
    }

    /// Whether only a person can answer, whoever reviews approvals.
    pub fn is_for_person(&self) -> bool {
        matches!(self, Self::UserInput(_) | Self::Elicitation(_))
    }

    pub fn verdict(&self, settings: &Settings, grants: &[Grant], rules: &Rules) -> Verdict {
        if let Self::Command(Command { restriction: Some(Restriction::Forbidden(why)), .. }) = self {
            return Verdict::Refuse(format!(
                "Not done. {why} Do not try to get the same effect another way."
            ));
        }
        if !self.needs_consent(settings) {
            return Verdict::Run;
        }
        let may_ask = self.may_be_asked_about(settings);
        // Consent given in the thread lapses when its user turns asking off; the configuration's does not.
        let grants = if may_ask { grants } else { &[] };
        if !settings.planning && self.is_granted(settings, grants, rules) {
            return Verdict::Run;
        }
        let reason = match self {
            Self::Command(command) => command.reason(),
            _ => self.reason_to_leave().map(str::to_owned),
        };
        if may_ask {
            return Verdict::Ask(reason);
        }
        let why = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        Verdict::Refuse(format!(
            "Not done: this needs approval{why}, and the approval policy allows no asking. Work within the sandbox, or tell the user what you need."
        ))
    }

    /// Whether it takes a yes or a rule.
    pub fn needs_consent(&self, settings: &Settings) -> bool {
        if self.exceeds_sandbox() {
            return true;
        }
        let policy = settings.approvals_in_force();
        match self {
            Self::Harmless | Self::UserInput(_) | Self::Mcp { trusted: true, .. } => false,
            Self::Command(command) => command.restriction.is_some() || command.is_distrusted(settings),
            Self::Files { .. } => policy == AskForApproval::Untrusted,
            Self::Mcp { .. } => policy != AskForApproval::Never || !settings.has_full_access(),
            Self::Access(_) | Self::Elicitation(_) => true,
        }
    }

    pub(crate) fn may_be_asked_about(&self, settings: &Settings) -> bool {
        match (settings.approvals_in_force(), self) {
            (AskForApproval::Never, _) => false,
            (AskForApproval::Granular(kinds), Self::Mcp { .. }) => kinds.mcp_elicitations,
            (AskForApproval::Granular(kinds), Self::Command(Command { restriction: Some(_), .. })) => {
                kinds.rules && (kinds.sandbox_approval || !self.exceeds_sandbox())
            }
            (AskForApproval::Granular(kinds), _) => kinds.sandbox_approval,
            _ => true,
        }
    }

    /// Whether a yes to this is also a yes to `other`: the same action, reaching no further.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let is_same_action = match (self, other) {
            (Self::Command(asked), Self::Command(now)) => {
                asked.script == now.script
                    && asked.cwd == now.cwd
                    && now.is_within(asked.unconfined.is_some(), &asked.permissions)
            }
            (Self::Files { paths: asked, .. }, Self::Files { paths: now, .. }) => asked == now,
            (Self::Mcp { server, tool, .. }, Self::Mcp { server: now_server, tool: now_tool, .. }) => {
                server == now_server && tool == now_tool
            }
            _ => false,
        };
        is_same_action && (self.leaves_sandbox() || !other.leaves_sandbox())
    }

    fn is_granted(&self, settings: &Settings, grants: &[Grant], rules: &Rules) -> bool {
        match self {
            Self::Harmless | Self::UserInput(_) => true,
            Self::Access(_) | Self::Elicitation(_) => false,
            Self::Command(command) => command.is_granted(settings, grants, rules),
            Self::Files { paths, .. } => paths.iter().all(|path| {
                grants.iter().any(|grant| matches!(grant, Grant::Files(granted) if granted.contains(path)))
            }),
            Self::Mcp { server, tool, .. } => {
                grants.contains(&Grant::Mcp { server: server.clone(), tool: tool.clone() })
            }
        }
    }

    pub fn may_write(&self, settings: &Settings) -> bool {
        match self {
            Self::Harmless => false,
            Self::Command(Command { read_only, unconfined: None, permissions, .. }) => {
                let has_no_place = matches!(settings.sandbox_in_force(), SandboxPolicy::ReadOnly { .. })
                    && !permissions.writes();
                !read_only && !has_no_place
            }
            _ => true,
        }
    }

    fn reason_to_leave(&self) -> Option<&str> {
        match self {
            Self::Command(command) => command.unconfined.as_deref(),
            Self::Files { denied, .. } => denied.as_deref(),
            Self::Harmless
            | Self::UserInput(_)
            | Self::Mcp { .. }
            | Self::Access(_)
            | Self::Elicitation(_) => None,
        }
    }

    /// Whether a command or a patch would do what the sandbox forbids.
    pub fn leaves_sandbox(&self) -> bool {
        self.reason_to_leave().is_some()
    }

    /// Whether it leaves the thread's sandbox, or runs in a wider one.
    pub(crate) fn exceeds_sandbox(&self) -> bool {
        self.leaves_sandbox() || matches!(self, Self::Command(command) if !command.permissions.is_empty())
    }

    /// An MCP server is never in the sandbox.
    pub(crate) fn acts_outside_sandbox(&self) -> bool {
        self.exceeds_sandbox() || matches!(self, Self::Mcp { .. })
    }

    /// What to remember of an accepting `decision`.
    pub fn grant(&self, decision: &Decision) -> Option<Grant> {
        let unconfined = self.leaves_sandbox();
        match (decision, self.clone()) {
            (Decision::AcceptForSession, Self::Command(Command { script, cwd, permissions, .. })) => {
                Some(Grant::Script { script, cwd, unconfined, permissions })
            }
            (Decision::AcceptForSession, Self::Files { paths, .. }) => Some(Grant::Files(paths)),
            (Decision::AcceptForSession, Self::Mcp { server, tool, .. }) => Some(Grant::Mcp { server, tool }),
            _ => None,
        }
    }
}

impl Command {
    fn reason(&self) -> Option<String> {
        let wish = self.unconfined.as_ref().or(self.justification.as_ref());
        match (&self.restriction, wish) {
            (Some(Restriction::Prompt(why)), Some(wish)) => Some(format!("{why} {wish}")),
            (Some(Restriction::Prompt(why)), None) => Some(why.clone()),
            _ => wish.cloned(),
        }
    }

    /// Whether the policy asks before it runs, even in the sandbox as it is.
    fn is_distrusted(&self, settings: &Settings) -> bool {
        settings.approvals_in_force() == AskForApproval::Untrusted && !self.read_only
    }

    /// Whether consent that reaches so far reaches as far as this command.
    fn is_within(&self, unconfined: bool, permissions: &Permissions) -> bool {
        unconfined || (self.unconfined.is_none() && permissions.includes(&self.permissions))
    }

    fn is_granted(&self, settings: &Settings, grants: &[Grant], rules: &Rules) -> bool {
        let mut prefixes = Vec::new();
        for grant in grants {
            match grant {
                Grant::Script { script, cwd, unconfined, permissions }
                    if *script == self.script
                        && *cwd == self.cwd
                        && self.is_within(*unconfined, permissions) =>
                {
                    return true;
                }
                Grant::Prefix { words, unconfined }
                    if self.is_within(*unconfined, &Permissions::default()) =>
                {
                    prefixes.push(words)
                }
                _ => {}
            }
        }
        if self.restriction.is_some() {
            return false;
        }
        if !self.is_distrusted(settings) && rules.cover_permissions(self, settings) {
            return true;
        }
        let parts = self.parts_that_need_rules();
        let is_covered = |words: &&[String]| {
            prefixes.iter().any(|prefix| words.starts_with(prefix)) || rules.cover_part(words, self, settings)
        };
        !parts.is_empty() && parts.iter().all(is_covered)
    }

    /// The parts that only read go along with the others. With no others, they are what is asked about.
    fn parts_that_need_rules(&self) -> Vec<&[String]> {
        let parts = self.parsed.as_deref().unwrap_or_default();
        let only_reads = self.readers.len() == parts.len();
        let needs_rule = |place: &usize| only_reads || !self.readers.contains(place);
        (0..parts.len()).filter(needs_rule).map(|place| parts[place].as_slice()).collect()
    }
}
