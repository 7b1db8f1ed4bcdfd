//! The prompt for a small model, which is confused by every tool, argument and line that it does not need.
//!
//! Only what is offered differs. A call of any tool, with any of its arguments, is understood as usual.

use serde_json::json;

use crate::Settings;
use crate::context::{Environment, Permissions, escape};
use crate::conversation::ToolSpec;
use crate::log::Outcome;
use crate::tools::{edit, function, goal, patch, recall, shell};

/// It names no program, because a small model takes such a name for that of a tool.
pub const INSTRUCTIONS: &str = include_str!("prompts/lean.md");

/// The lean form of a built-in tool, if it has one.
pub fn tool(full: ToolSpec) -> Option<ToolSpec> {
    let ToolSpec::Function { name, .. } = &full else { return None };
    let with_texts = |description: &str, arguments: &[&str]| {
        let properties = arguments.iter().map(|argument| (argument.to_string(), json!({"type": "string"})));
        Some(function(name, description, arguments, properties.collect()))
    };
    match name.as_str() {
        shell::NAME => with_texts(
            "Run a bash command and get its output. This is the tool for nearly everything.",
            &["command"],
        ),
        edit::NAME => with_texts(
            "Only for writing text into a file: old_string is replaced by new_string. For a new file, old_string is empty.",
            &["path", "old_string", "new_string"],
        ),
        patch::NAME | recall::NAME | goal::NAME => Some(full),
        _ => None,
    }
}

/// Says where a command's output begins. A small model may take a short one for part of the note, and invent another.
pub(crate) fn label_output(outcome: &mut Outcome) {
    if outcome.exit_code.is_some() {
        outcome.note.push_str(if outcome.output.is_empty() {
            "\nIt printed nothing."
        } else {
            "\nIt printed:"
        });
    }
}

/// The rest is said when a call is blocked.
pub fn permissions(settings: &Settings, permissions: &Permissions) -> String {
    let text = if settings.planning {
        "Only read and propose a plan. Change no file."
    } else if permissions.writable.is_empty() && !settings.has_full_access() {
        "The files here are read-only."
    } else {
        "You may read and change the files here."
    };
    text.to_owned()
}

/// It gives no whole path, because a small model builds wrong ones from it.
pub fn environment(environment: &Environment) -> String {
    let folder = environment.cwd.file_name().unwrap_or_default().to_string_lossy();
    let kind = if environment.repository.is_some() { "git project" } else { "project" };
    format!(
        "You are in the folder of the {kind} \"{}\", on {}. Use relative paths.",
        escape(&folder),
        std::env::consts::OS
    )
}
