//! A call as hooks see it. Hooks are written for Codex's tools, so ours appear under those names.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use threadkeep_protocol::HookEventName;

use super::HookRequest;
use crate::state::Call;
use crate::tools::edit::Edit;
use crate::tools::job::JobRequest;
use crate::tools::patch::{self, FileChange};
use crate::tools::shell::Shell;
use crate::tools::{Action, Route};

const SHELL_NAME: &str = "Bash";
const PATCH_NAMES: [&str; 3] = [patch::NAME, "Edit", "Write"];

impl HookRequest {
    /// The script, if this is about a command.
    pub fn script(&self) -> Option<&str> {
        if self.input["tool_name"] == SHELL_NAME {
            self.input["tool_input"]["command"].as_str()
        } else {
            None
        }
    }

    /// The same request for the hooks of edits, about a patch in the command.
    pub fn about_patch(&self, patch: &str) -> Self {
        let mut request = Self::new(self.event, self.input.clone());
        request.names = PATCH_NAMES.map(str::to_owned).into();
        request.input["tool_name"] = patch::NAME.into();
        request.input["tool_input"]["command"] = patch.into();
        request.is_cancelled = self.is_cancelled;
        request
    }
}

/// `jobs` has the start of each running job's command, by its id.
pub(crate) fn about_call(
    event: HookEventName,
    call: &Call,
    action: &Action,
    jobs: &BTreeMap<String, String>,
) -> HookRequest {
    let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    let (names, tool_input): (Vec<String>, _) = match action {
        // Typing into a job runs a command too.
        Action::Shell(Shell { script: command, .. })
        | Action::Job(JobRequest { input: Some(command), .. }) => {
            (owned(&[SHELL_NAME]), json!({"command": command}))
        }
        // A hook that looks at a command's output must also see the part that comes later.
        Action::Job(JobRequest { id, .. }) if event == HookEventName::PostToolUse => {
            (owned(&[SHELL_NAME]), json!({"command": jobs.get(id).map_or("", String::as_str)}))
        }
        Action::Patch(FileChange::Patch(text)) => (owned(&PATCH_NAMES), json!({"command": text})),
        Action::Patch(FileChange::Edit(edit)) => {
            (owned(&PATCH_NAMES), json!({"command": as_patch(edit), "file_path": edit.path}))
        }
        Action::Mcp(mcp) => (vec![call.name.clone()], mcp.arguments.clone()),
        Action::McpByName(found) => (vec![found.name.clone()], found.arguments.clone()),
        _ => (vec![call.name.clone()], serde_json::from_str(&call.arguments).unwrap_or(json!({}))),
    };
    let input = json!({"tool_name": names[0], "tool_input": tool_input, "tool_use_id": call.id});
    let mut request = HookRequest { names, ..HookRequest::new(event, input) };
    match action {
        Action::Mcp(mcp) => request.name_mcp_tool(&mcp.server, &mcp.tool),
        Action::McpByName(found) => request.found_tool = Some(found.name.clone()),
        _ => {}
    }
    request
}

fn as_patch(Edit { path, old, new, .. }: &Edit) -> String {
    let marked =
        |mark: char, text: &str| text.lines().map(|line| format!("{mark}{line}\n")).collect::<String>();
    let heading =
        if old.is_empty() { format!("Add File: {path}") } else { format!("Update File: {path}\n@@") };
    format!("*** Begin Patch\n*** {heading}\n{}{}*** End Patch", marked('-', old), marked('+', new))
}

/// The action with a hook's `updatedInput` in the place of what [`about_call`] gave as its `tool_input`.
pub(crate) fn rewrite(
    mut action: Action,
    name: &str,
    input: &Value,
    routes: &[Route],
) -> Result<Action, String> {
    let command = || {
        let command = input["command"].as_str().filter(|command| !command.contains('\0'));
        command
            .map(str::to_owned)
            .ok_or("Nothing was done: a hook rewrote this call, and left it no command.")
    };
    match &mut action {
        Action::Shell(shell) => shell.script = command()?,
        Action::Job(JobRequest { input: Some(typed), .. }) => *typed = command()?,
        // An edit may be of part of a line, or of every match, which the patch that hooks see cannot say.
        Action::Patch(FileChange::Edit(edit)) if input["command"] == as_patch(edit) => {}
        Action::Patch(change) => *change = FileChange::Patch(command()?),
        Action::Mcp(mcp) => mcp.arguments = input.clone(),
        Action::McpByName(found) => found.arguments = input.clone(),
        _ => return Action::parse(name, &input.to_string(), routes),
    }
    Ok(action)
}
