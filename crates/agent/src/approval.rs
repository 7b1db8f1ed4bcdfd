//! Which actions run, which need somebody's consent, and what consent is remembered.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use threadkeep_protocol::{AskForApproval, SandboxPolicy};

use crate::Settings;

/// A longer reason could push what a yes grants out of sight.
const MAX_REASON_BYTES: usize = 600;

/// The facts about an action that decide whether it may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    AcceptPrefix(Vec<String>),
    /// With what the model is told.
    Decline(String),
    Cancel,
}

/// Consent that lasts for the thread. Consent to run in the sandbox is no consent to leave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Script { script: String, cwd: PathBuf, unconfined: bool },
    Prefix { words: Vec<String>, unconfined: bool },
    Files(Vec<PathBuf>),
    Mcp { server: String, tool: String },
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
        let grants = match &self.subject {
            Subject::Command(command) if command.unconfined.is_some() || settings.has_full_access() => {
                "It runs outside the sandbox, with your full access."
            }
            Subject::Command(_) | Subject::Harmless => "It runs inside the sandbox.",
            Subject::Files { denied: Some(_), .. } => {
                "It changes these files, though the sandbox forbids that."
            }
            Subject::Files { denied: None, .. } => "It changes these files, and no others.",
            Subject::Mcp { .. } => "It runs outside the sandbox, with the server's full access.",
        };
        let Some(reason) = &self.reason else { return grants.to_owned() };
        let mut reason = reason.split_whitespace().collect::<Vec<_>>().join(" ");
        if reason.len() > MAX_REASON_BYTES {
            reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
            reason.push('…');
        }
        format!("{grants} {reason}")
    }
}

impl Subject {
    /// `rules` are the prefixes that the user's configuration allows.
    pub fn verdict(&self, settings: &Settings, grants: &[Grant], rules: &[Vec<String>]) -> Verdict {
        if !self.needs_consent(settings) {
            return Verdict::Run;
        }
        let may_ask = self.may_be_asked_about(settings);
        // Consent given in the thread lapses when its user turns asking off; the configuration's does not.
        let grants = if may_ask { grants } else { &[] };
        if !settings.planning && self.is_granted(grants, rules) {
            return Verdict::Run;
        }
        let reason = self.reason_to_leave().map(str::to_owned);
        if may_ask {
            return Verdict::Ask(reason);
        }
        let why = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        Verdict::Refuse(format!(
            "Not done: this needs approval{why}, and the approval policy allows no asking. Work within the sandbox, or tell the user what you need."
        ))
    }

    fn needs_consent(&self, settings: &Settings) -> bool {
        if self.leaves_sandbox() {
            return true;
        }
        let policy = settings.approvals_in_force();
        match self {
            Self::Harmless | Self::Mcp { trusted: true, .. } => false,
            Self::Command(command) => policy == AskForApproval::Untrusted && !command.read_only,
            Self::Files { .. } => policy == AskForApproval::Untrusted,
            Self::Mcp { .. } => policy != AskForApproval::Never || !settings.has_full_access(),
        }
    }

    fn may_be_asked_about(&self, settings: &Settings) -> bool {
        match (settings.approvals_in_force(), self) {
            (AskForApproval::Never, _) => false,
            (AskForApproval::Granular(kinds), Self::Mcp { .. }) => kinds.mcp_elicitations,
            (AskForApproval::Granular(kinds), _) => kinds.sandbox_approval,
            _ => true,
        }
    }

    /// Whether a yes to this is also a yes to `other`: the same action, reaching no further.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let is_same_action = match (self, other) {
            (Self::Command(asked), Self::Command(now)) => asked.script == now.script && asked.cwd == now.cwd,
            (Self::Files { paths: asked, .. }, Self::Files { paths: now, .. }) => asked == now,
            (Self::Mcp { server, tool, .. }, Self::Mcp { server: now_server, tool: now_tool, .. }) => {
                server == now_server && tool == now_tool
            }
            _ => false,
        };
        is_same_action && (self.leaves_sandbox() || !other.leaves_sandbox())
    }

    fn is_granted(&self, grants: &[Grant], rules: &[Vec<String>]) -> bool {
        match self {
            Self::Harmless => true,
            Self::Command(command) => command.is_granted(grants, rules),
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
            Self::Command(Command { read_only, unconfined: None, .. }) => {
                !read_only && !matches!(settings.sandbox_in_force(), SandboxPolicy::ReadOnly { .. })
            }
            _ => true,
        }
    }

    fn reason_to_leave(&self) -> Option<&str> {
        match self {
            Self::Command(command) => command.unconfined.as_deref(),
            Self::Files { denied, .. } => denied.as_deref(),
            Self::Harmless | Self::Mcp { .. } => None,
        }
    }

    /// Whether a command or a patch would do what the sandbox forbids.
    pub fn leaves_sandbox(&self) -> bool {
        self.reason_to_leave().is_some()
    }

    /// An MCP server is never in the sandbox.
    pub(crate) fn acts_outside_sandbox(&self) -> bool {
        self.leaves_sandbox() || matches!(self, Self::Mcp { .. })
    }

    /// What to remember of an accepting `decision`.
    pub fn grant(&self, decision: &Decision) -> Option<Grant> {
        let unconfined = self.leaves_sandbox();
        match (decision, self.clone()) {
            (Decision::AcceptPrefix(words), Self::Command(_)) if !words.is_empty() => {
                Some(Grant::Prefix { words: words.clone(), unconfined })
            }
            (Decision::AcceptForSession, Self::Command(Command { script, cwd, .. })) => {
                Some(Grant::Script { script, cwd, unconfined })
            }
            (Decision::AcceptForSession, Self::Files { paths, .. }) => Some(Grant::Files(paths)),
            (Decision::AcceptForSession, Self::Mcp { server, tool, .. }) => Some(Grant::Mcp { server, tool }),
            _ => None,
        }
    }
}

impl Command {
    fn is_granted(&self, grants: &[Grant], rules: &[Vec<String>]) -> bool {
        let reaches = |unconfined: &bool| *unconfined || self.unconfined.is_none();
        let mut prefixes: Vec<_> = rules.iter().filter(|rule| !rule.is_empty()).collect();
        for grant in grants {
            match grant {
                Grant::Script { script, cwd, unconfined }
                    if reaches(unconfined) && (script, cwd) == (&self.script, &self.cwd) =>
                {
                    return true;
                }
                Grant::Prefix { words, unconfined } if reaches(unconfined) => prefixes.push(words),
                _ => {}
            }
        }
        let allowed = |words: &Vec<String>| prefixes.iter().any(|prefix| words.starts_with(prefix));
        self.parsed.as_ref().is_some_and(|commands| !commands.is_empty() && commands.iter().all(allowed))
    }

    /// A rule to offer the user: a tool and its subcommand where that says what will happen, else every word.
    pub fn proposed_prefix(&self) -> Option<Vec<String>> {
        const TOOLS: [&str; 9] = ["cargo", "git", "go", "make", "npm", "pip", "pnpm", "uv", "yarn"];
        const RUNS_ANYTHING: [&str; 6] = ["config", "dlx", "exec", "run", "tool", "x"];
        let [words] = self.parsed.as_deref()? else { return None };
        match &words[..] {
            [tool, subcommand, ..]
                if TOOLS.contains(&tool.as_str())
                    && subcommand.chars().all(|letter| letter.is_ascii_lowercase())
                    && !RUNS_ANYTHING.contains(&subcommand.as_str()) =>
            {
                Some(words[..2].to_vec())
            }
            _ => Some(words.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    fn escalated(commands: Option<&[&str]>) -> Subject {
        let parsed = commands.map(|commands| commands.iter().map(|command| words(command)).collect());
        Subject::Command(Command { parsed, unconfined: Some("why".into()), ..Command::default() })
    }

    fn under(approvals: AskForApproval) -> Settings {
        Settings { approvals, ..Settings::default() }
    }

    #[test]
    fn a_prefix_must_cover_every_command_of_a_script() {
        let grants = [Grant::Prefix { words: words("cargo test"), unconfined: true }];
        let judge = |commands| escalated(commands).verdict(&Settings::default(), &grants, &[]);
        assert_eq!(judge(Some(&["cargo test -p x", "cargo test"])), Verdict::Run);
        for commands in [Some(&["cargo test", "rm x"][..]), Some(&["cargo testing"]), Some(&[]), None] {
            assert_eq!(judge(commands), Verdict::Ask(Some("why".into())), "{commands:?}");
        }
    }

    #[test]
    fn consent_inside_the_sandbox_does_not_reach_outside() {
        let grants = [Grant::Prefix { words: words("make"), unconfined: false }];
        assert!(matches!(
            escalated(Some(&["make"])).verdict(&Settings::default(), &grants, &[]),
            Verdict::Ask(_)
        ));
    }

    #[test]
    fn never_refuses_what_would_be_asked_unless_the_configuration_allows_it() {
        let (make, never) = (escalated(Some(&["make"])), under(AskForApproval::Never));
        let grants = [Grant::Prefix { words: words("make"), unconfined: true }];
        assert!(matches!(make.verdict(&never, &grants, &[]), Verdict::Refuse(_)));
        assert_eq!(make.verdict(&never, &[], &[words("make")]), Verdict::Run);
        assert!(matches!(
            make.verdict(&Settings { planning: true, ..never }, &[], &[words("make")]),
            Verdict::Refuse(_)
        ));
    }

    #[test]
    fn a_yes_covers_the_same_action_and_reaches_no_further() {
        let command = |script: &str, unconfined: bool| {
            let unconfined = unconfined.then(String::new);
            Subject::Command(Command { script: script.into(), unconfined, ..Command::default() })
        };
        assert!(command("make", true).covers(&command("make", false)));
        assert!(!command("make", false).covers(&command("make", true)));
        assert!(!command("make", true).covers(&command("make all", true)));
    }

    #[test]
    fn no_reason_hides_what_a_yes_grants() {
        let approval = Approval { subject: escalated(None), reason: Some("harmless\n\n".repeat(1_000)) };
        let text = approval.explain(&Settings::default());
        assert!(text.starts_with("It runs outside the sandbox, with your full access. harmless"));
        assert!(text.len() < 700 && !text.contains('\n'));
    }

    #[test]
    fn untrusted_asks_for_all_but_reading() {
        let command = |read_only| Subject::Command(Command { read_only, ..Command::default() });
        let untrusted = under(AskForApproval::Untrusted);
        assert_eq!(command(true).verdict(&untrusted, &[], &[]), Verdict::Run);
        assert_eq!(command(false).verdict(&untrusted, &[], &[]), Verdict::Ask(None));
        let patch = Subject::Files { paths: vec!["/a".into()], denied: None };
        assert_eq!(patch.verdict(&untrusted, &[], &[]), Verdict::Ask(None));
    }

    #[test]
    fn an_mcp_tool_that_may_write_needs_consent() {
        let tool = Subject::Mcp { server: "s".into(), tool: "t".into(), trusted: false };
        let never = under(AskForApproval::Never);
        assert_eq!(tool.verdict(&Settings::default(), &[], &[]), Verdict::Ask(None));
        assert!(matches!(tool.verdict(&never, &[], &[]), Verdict::Refuse(_)));
        assert_eq!(
            tool.verdict(&Settings { sandbox: SandboxPolicy::DangerFullAccess, ..never }, &[], &[]),
            Verdict::Run
        );
    }
}
