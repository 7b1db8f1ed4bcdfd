//! Which actions run, which need somebody's consent, and what consent is remembered.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;
use threadkeep_protocol::{AskForApproval, SandboxPolicy, ThreadItem, UserInput};

use crate::{Settings, State, tokens};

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub subject: Subject,
    pub reason: Option<String>,
}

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

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Run,
    Ask(Option<String>),
    Refuse(String),
}

impl Subject {
    /// `rules` are the prefixes that the user's configuration allows.
    pub fn judge(&self, settings: &Settings, grants: &[Grant], rules: &[Vec<String>]) -> Verdict {
        let policy = settings.approvals_in_force();
        let untrusted = policy == AskForApproval::Untrusted;
        let (needs_consent, reason) = match self {
            Self::Harmless => (false, None),
            Self::Command(Command { unconfined: Some(reason), .. })
            | Self::Files { denied: Some(reason), .. } => (true, Some(reason.clone())),
            Self::Command(command) => (untrusted && !command.read_only, None),
            Self::Files { denied: None, .. } => (untrusted, None),
            Self::Mcp { trusted, .. } => {
                (!trusted && (policy != AskForApproval::Never || !settings.has_full_access()), None)
            }
        };
        let may_ask = match (policy, self) {
            (AskForApproval::Never, _) => false,
            (AskForApproval::Granular(kinds), Self::Mcp { .. }) => kinds.mcp_elicitations,
            (AskForApproval::Granular(kinds), _) => kinds.sandbox_approval,
            _ => true,
        };
        // Consent given in the thread lapses when its user turns asking off; the configuration's does not.
        let grants = if may_ask { grants } else { &[] };
        if !needs_consent || (!settings.planning && self.is_granted(grants, rules)) {
            Verdict::Run
        } else if may_ask {
            Verdict::Ask(reason)
        } else {
            let why = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            Verdict::Refuse(format!(
                "Not done: this needs approval{why}, and the approval policy allows no asking. Work within the sandbox, or tell the user what you need."
            ))
        }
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

    pub fn leaves_sandbox(&self) -> bool {
        matches!(
            self,
            Self::Command(Command { unconfined: Some(_), .. }) | Self::Files { denied: Some(_), .. }
        )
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

pub const JUDGE_INSTRUCTIONS: &str = include_str!("prompts/judge.md");

/// The automatic reviewer's question. It holds no tool output, which could be written to persuade it.
pub fn question(state: &State, approval: &Approval, item: Option<&ThreadItem>) -> String {
    const LATEST_MESSAGES: usize = 6;
    let items = state.turns.iter().flat_map(|record| &record.turn.items);
    let messages = items.filter_map(|item| {
        if let ThreadItem::UserMessage(message) = item { Some(&message.content) } else { None }
    });
    let mut requests: Vec<_> =
        messages.flatten().filter_map(UserInput::as_text).rev().take(LATEST_MESSAGES).collect();
    requests.reverse();
    let requests: Vec<_> = requests.iter().map(|text| tokens::clip(text, 2_000)).collect();
    let leaves_sandbox = approval.subject.leaves_sandbox();
    json!({"user_messages": requests, "action": item, "leaves_sandbox": leaves_sandbox, "stated_reason": approval.reason})
        .to_string()
}

/// Anything but a clear yes is a no.
pub fn read_answer(answer: &str) -> Decision {
    #[derive(Deserialize)]
    struct Answer {
        approve: bool,
        #[serde(default)]
        reason: String,
    }
    let bare = answer.trim().trim_start_matches("```json").trim_matches('`').trim();
    match serde_json::from_str(bare) {
        Ok(Answer { approve: true, .. }) if bare.starts_with('{') => Decision::Accept,
        Ok(Answer { approve: false, reason }) => {
            Decision::Decline(format!("The automatic reviewer declined this. {reason}"))
        }
        _ => Decision::Decline("The automatic reviewer gave no clear yes, so this was not done.".to_owned()),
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
        let judge = |commands| escalated(commands).judge(&Settings::default(), &grants, &[]);
        assert_eq!(judge(Some(&["cargo test -p x", "cargo test"])), Verdict::Run);
        for commands in [Some(&["cargo test", "rm x"][..]), Some(&["cargo testing"]), Some(&[]), None] {
            assert_eq!(judge(commands), Verdict::Ask(Some("why".into())), "{commands:?}");
        }
    }

    #[test]
    fn consent_inside_the_sandbox_does_not_reach_outside() {
        let grants = [Grant::Prefix { words: words("make"), unconfined: false }];
        assert!(matches!(
            escalated(Some(&["make"])).judge(&Settings::default(), &grants, &[]),
            Verdict::Ask(_)
        ));
    }

    #[test]
    fn never_refuses_what_would_be_asked_unless_the_configuration_allows_it() {
        let (make, never) = (escalated(Some(&["make"])), under(AskForApproval::Never));
        let grants = [Grant::Prefix { words: words("make"), unconfined: true }];
        assert!(matches!(make.judge(&never, &grants, &[]), Verdict::Refuse(_)));
        assert_eq!(make.judge(&never, &[], &[words("make")]), Verdict::Run);
        assert!(matches!(
            make.judge(&Settings { planning: true, ..never }, &[], &[words("make")]),
            Verdict::Refuse(_)
        ));
    }

    #[test]
    fn untrusted_asks_for_all_but_reading() {
        let command = |read_only| Subject::Command(Command { read_only, ..Command::default() });
        let untrusted = under(AskForApproval::Untrusted);
        assert_eq!(command(true).judge(&untrusted, &[], &[]), Verdict::Run);
        assert_eq!(command(false).judge(&untrusted, &[], &[]), Verdict::Ask(None));
        let patch = Subject::Files { paths: vec!["/a".into()], denied: None };
        assert_eq!(patch.judge(&untrusted, &[], &[]), Verdict::Ask(None));
    }

    #[test]
    fn an_mcp_tool_that_may_write_needs_consent() {
        let tool = Subject::Mcp { server: "s".into(), tool: "t".into(), trusted: false };
        let never = under(AskForApproval::Never);
        assert_eq!(tool.judge(&Settings::default(), &[], &[]), Verdict::Ask(None));
        assert!(matches!(tool.judge(&never, &[], &[]), Verdict::Refuse(_)));
        assert_eq!(
            tool.judge(&Settings { sandbox: SandboxPolicy::DangerFullAccess, ..never }, &[], &[]),
            Verdict::Run
        );
    }

    #[test]
    fn only_a_clear_yes_is_a_yes() {
        assert_eq!(read_answer("```json\n{\"approve\": true}\n```"), Decision::Accept);
        for answer in [
            "yes",
            "[true]",
            r#"{"approve": "true"}"#,
            r#"No: {"approve": true}"#,
            r#"{"approve": false}"#,
            "",
        ] {
            assert!(matches!(read_answer(answer), Decision::Decline(_)), "{answer}");
        }
    }
}
