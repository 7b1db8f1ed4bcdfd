//! `shell`: runs a script, to its end or as a background job.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::arguments::{Unquoted, read, timeout_ms};
use super::permissions::{self, AdditionalPermissions};
use super::{Action, BuiltIn, function};
use crate::approval::{Command, Permissions};
use crate::conversation::ToolSpec;

pub const NAME: &str = "shell";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

/// A script, and how it was asked to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shell {
    pub script: String,
    pub workdir: Option<PathBuf>,
    pub options: ShellOptions,
    pub escalated: bool,
    /// As the model wrote them.
    pub permissions: Permissions,
    pub justification: Option<String>,
}

/// How a script runs, in the respects that need no approval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShellOptions {
    pub timeout_ms: Option<u64>,
    pub background: bool,
    pub tty: bool,
    /// The job's exit starts a turn.
    pub wake: bool,
    /// The user typed it, so it needs neither sandbox nor approval.
    pub by_user: bool,
}

/// A script whose folder and confinement are decided.
#[derive(Clone, Debug, PartialEq)]
pub struct PreparedShell {
    pub command: Command,
    pub options: ShellOptions,
}

fn spec() -> ToolSpec {
    function(
        NAME,
        "Run a shell command and get its output. What it starts ends with it, so use background for servers and interactive programs.",
        &["command"],
        json!({
            "command": {"type": "string"},
            "workdir": {"type": "string"},
            "timeout_ms": {"type": "integer", "description": "Default 120000"},
            "background": {"type": "boolean", "description": "Keep it running as a job"},
            "tty": {"type": "boolean", "description": "Give the job a terminal"},
            "wake": {"type": "boolean", "description": "Run it as a job whose exit starts your next turn, so you need not wait"},
            "sandbox_permissions": {"type": "string", "enum": ["use_default", "with_additional_permissions", "require_escalated"]},
            "additional_permissions": permissions::schema(),
            "justification": {"type": "string", "description": "Why it needs more"},
        }),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "cmd", alias = "script")]
    command: CommandLine,
    #[serde(alias = "cwd", alias = "dir", alias = "directory", alias = "dir_path")]
    #[serde(alias = "work_dir", alias = "working_dir", alias = "working_directory")]
    workdir: Option<PathBuf>,
    timeout_ms: Option<Unquoted<f64>>,
    #[serde(alias = "timeout_secs", alias = "timeout_sec", alias = "timeout_s")]
    timeout_seconds: Option<Unquoted<f64>>,
    timeout: Option<Unquoted<f64>>,
    #[serde(default, alias = "run_in_background", alias = "is_background")]
    background: Unquoted<bool>,
    #[serde(default, alias = "pty")]
    tty: Unquoted<bool>,
    #[serde(default)]
    wake: Unquoted<bool>,
    #[serde(default)]
    sandbox_permissions: SandboxPermissions,
    additional_permissions: Option<Unquoted<AdditionalPermissions>>,
    /// Models that were trained with Codex suggest a rule. A question proposes its own, which is never wider.
    #[serde(rename = "prefix_rule")]
    _prefix_rule: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    with_escalated_permissions: Unquoted<bool>,
    justification: Option<String>,
    #[serde(alias = "explanation", alias = "reason")]
    description: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SandboxPermissions {
    #[default]
    #[serde(alias = "default", alias = "")]
    UseDefault,
    WithAdditionalPermissions,
    RequireEscalated,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "command must be a string")]
enum CommandLine {
    Script(String),
    Words(Vec<String>),
}

fn parse(arguments: &str) -> Result<Action, String> {
    let arguments: Arguments = read(arguments)?;
    let script = match arguments.command {
        CommandLine::Script(script) => script,
        CommandLine::Words(words) => join(&words)?,
    };
    if script.trim().is_empty() || script.contains('\0') {
        return Err("command is empty or holds a NUL character".to_owned());
    }
    let permissions = match arguments.additional_permissions {
        Some(Unquoted(asked)) => asked.try_into()?,
        None if arguments.sandbox_permissions == SandboxPermissions::WithAdditionalPermissions => {
            return Err("`additional_permissions` must say what the command needs.".to_owned());
        }
        None => Permissions::default(),
    };
    let tty = arguments.tty.0;
    let wake = arguments.wake.0;
    Ok(Action::Shell(Shell {
        script,
        workdir: arguments.workdir,
        options: ShellOptions {
            timeout_ms: timeout_ms(arguments.timeout_ms, arguments.timeout_seconds, arguments.timeout),
            background: tty || wake || arguments.background.0,
            tty,
            wake,
            by_user: false,
        },
        escalated: arguments.sandbox_permissions == SandboxPermissions::RequireEscalated
            || arguments.with_escalated_permissions.0,
        permissions,
        justification: arguments
            .justification
            .or(arguments.description)
            .filter(|text| !text.trim().is_empty()),
    }))
}

fn join(words: &[String]) -> Result<String, String> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    // As a word, the `&&` of `rm a && cat b` would have `rm` remove `b`. Only `find` takes a `;`.
    let is_operator = |word: &&str| {
        ["&&", "||", "|", "&", "<", ">", ">>", "2>&1"].contains(word) || *word == ";" && words[0] != "find"
    };
    if words.iter().any(is_operator) {
        return Err("a command with the shell's operators must be one string, not a list".to_owned());
    }
    match words[..] {
        [script] | ["bash" | "/bin/bash", "-c" | "-lc", script] => Ok(script.to_owned()),
        _ => shlex::try_join(words).map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn script(arguments: Value) -> Result<String, String> {
        match Action::parse(NAME, &arguments.to_string(), &[])? {
            Action::Shell(shell) => Ok(shell.script),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_command_is_a_script_or_words_that_stay_words() {
        assert_eq!(
            script(json!({"command": "ls | wc", "timeout_ms": 5e3, "workdir": null})).unwrap(),
            "ls | wc"
        );
        assert_eq!(script(json!({"command": ["bash", "-lc", "ls | wc"]})).unwrap(), "ls | wc");
        assert_eq!(script(json!({"command": ["echo", "a b", "$(x)"]})).unwrap(), "echo 'a b' '$(x)'");
    }

    #[test]
    fn bad_calls_name_their_fault() {
        assert!(script(json!({})).unwrap_err().contains("missing field `command`"));
        assert!(script(json!({"command": 7})).unwrap_err().contains("command must be a string"));
        assert!(script(json!({"command": []})).unwrap_err().contains("empty"));
        assert!(Action::parse("nope", "{}", &[]).unwrap_err().contains("no tool named \"nope\""));
    }
}
