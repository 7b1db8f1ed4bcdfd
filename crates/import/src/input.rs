//! What Codex's model was sent, in a form that any of our providers takes.
//!
//! Codex's own context is left out, since a thread gets ours. So is reasoning, which is valid only behind the prefix
//! that it was made with.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role};
use threadkeep_agent::tools::shell;

use crate::{items, list, text};

/// How the texts begin that Codex sends in the user's role, and that we have our own of.
const CONTEXT: [&str; 4] =
    ["<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<recommended_plugins>"];
const SHELL_TOOLS: [&str; 5] = ["exec_command", "shell_command", "shell", "container.exec", "local_shell"];
const NO_RESULT: &str = "The session has no result for this call, so its outcome is unknown.";
const MAX_NAME_BYTES: usize = 64;

/// Items in an order that endpoints accept: every call has one result, with no message of the user's between.
#[derive(Default)]
pub(crate) struct Input {
    items: Vec<PromptItem>,
    /// The ids of the calls that have no result yet, with their places.
    open_calls: Vec<(String, usize)>,
    /// Results, and then whatever else came while calls were open.
    results: Vec<PromptItem>,
    held_back: Vec<PromptItem>,
}

impl Input {
    pub fn push(&mut self, item: PromptItem) {
        match &item {
            PromptItem::Call { call_id, .. } => {
                // An id that is used again after its result belongs to a later step.
                let is_its_result = |result: &PromptItem| matches!(result, PromptItem::Output { call_id: id, .. } if id == call_id);
                if self.results.iter().any(is_its_result) {
                    self.end_step();
                }
                if self.open_calls.iter().all(|(id, _)| id != call_id) {
                    self.open_calls.push((call_id.clone(), self.items.len()));
                    self.items.push(item);
                }
            }
            PromptItem::Output { call_id, .. } => {
                let Some(place) = self.open_calls.iter().position(|(id, _)| id == call_id) else { return };
                self.open_calls.remove(place);
                self.results.push(item);
            }
            _ => self.held_back.push(item),
        }
        if self.open_calls.is_empty() {
            self.settle();
        }
    }

    /// The script of an open call, if that is a command.
    pub fn script_of(&self, call: &str) -> Option<String> {
        let (_, place) = self.open_calls.iter().find(|(id, _)| id == call)?;
        let PromptItem::Call { name, arguments, .. } = &self.items[*place] else { return None };
        let arguments: Value = serde_json::from_str(arguments).ok()?;
        (name == shell::NAME).then(|| text(&arguments["command"]))
    }

    pub fn take(&mut self) -> Vec<PromptItem> {
        self.end_step();
        std::mem::take(&mut self.items)
    }

    fn end_step(&mut self) {
        for (call_id, _) in self.open_calls.drain(..) {
            self.results.push(PromptItem::Output {
                call_id,
                parts: vec![Part::text(NO_RESULT)],
                failed: true,
            });
        }
        self.settle();
    }

    fn settle(&mut self) {
        self.items.append(&mut self.results);
        self.items.append(&mut self.held_back);
    }
}

pub(crate) fn read(item: &Value) -> Option<PromptItem> {
    let call_id = || item["call_id"].as_str().or(item["id"].as_str()).map(str::to_owned);
    match item["type"].as_str()? {
        "message" => read_message(item),
        // A sub-agent's answer.
        "agent_message" => message(Role::User, parts(list(&item["content"]).iter()), None),
        "function_call" | "custom_tool_call" | "local_shell_call" => {
            let (name, arguments) = read_call(item);
            Some(PromptItem::Call {
                call_id: call_id()?,
                name,
                arguments: arguments.to_string(),
                native: None,
            })
        }
        "function_call_output" | "custom_tool_call_output" => {
            let output = &item["output"];
            let mut parts = parts(list(output).iter());
            if parts.is_empty() {
                let whole = output.as_str().or(output["content"].as_str()).filter(|whole| !whole.is_empty());
                parts.push(Part::text(whole.unwrap_or("[no output]")));
            }
            Some(PromptItem::Output { call_id: call_id()?, parts, failed: false })
        }
        _ => None,
    }
}

/// A summary that only its provider can read. With any other, the thread falls back on its whole history.
pub(crate) fn read_compaction(item: &Value, provider: &str) -> Option<PromptItem> {
    let content = item["encrypted_content"].as_str()?;
    let json = json!({"type": "compaction", "encrypted_content": content}).to_string();
    let is_compaction = item["type"].as_str()?.contains("compaction");
    is_compaction.then(|| PromptItem::Opaque {
        kind: OpaqueKind::Compaction,
        provider: provider.to_owned(),
        json,
    })
}

fn read_message(item: &Value) -> Option<PromptItem> {
    let content = list(&item["content"]);
    match item["role"].as_str()? {
        "assistant" => message(Role::Assistant, parts(content.iter()), item["phase"].as_str()),
        "user" => {
            let kinds = &item["internal_chat_message_metadata_passthrough"]["content_item_kinds"];
            let is_kept = |(place, part): &(usize, &Value)| {
                let is_users = kinds[*place].as_str().is_some_and(|kind| kind.starts_with("user."));
                let text = part["text"].as_str().unwrap_or_default().trim_start();
                is_users || !CONTEXT.iter().any(|start| text.starts_with(start))
            };
            message(Role::User, parts(content.iter().enumerate().filter(is_kept).map(|(_, part)| part)), None)
        }
        _ => None,
    }
}

fn message(role: Role, parts: Vec<Part>, phase: Option<&str>) -> Option<PromptItem> {
    let phase = phase.map(str::to_owned);
    (!parts.is_empty()).then_some(PromptItem::Message { role, parts, phase, native: None })
}

fn parts<'a>(content: impl Iterator<Item = &'a Value>) -> Vec<Part> {
    let read = |part: &Value| match part["text"].as_str() {
        Some(text) => (!text.trim().is_empty()).then(|| Part::text(text)),
        None => part["image_url"].as_str().map(|url| Part::ImageUrl(url.to_owned())),
    };
    content.filter_map(read).collect()
}

/// A model imitates its earlier calls, so a command becomes a call of our tool. Arguments are always an object.
fn read_call(item: &Value) -> (String, Value) {
    let name = item["name"].as_str().unwrap_or("local_shell");
    let arguments = match (item["arguments"].as_str(), &item["action"]) {
        (Some(json), _) => {
            serde_json::from_str(json).ok().filter(Value::is_object).unwrap_or(json!({"input": json}))
        }
        (None, action @ Value::Object(_)) => action.clone(),
        (None, _) => json!({"input": item["input"]}),
    };
    let command = arguments.get("cmd").or(arguments.get("command"));
    if SHELL_TOOLS.contains(&name)
        && let Some(command) = command
    {
        let mut ours = json!({"command": items::script(command)});
        if let Some(folder) = arguments["workdir"].as_str() {
            ours["workdir"] = folder.into();
        }
        return (shell::NAME.to_owned(), ours);
    }
    let name = match item["namespace"].as_str().filter(|namespace| namespace.starts_with("mcp__")) {
        Some(server) => format!("{}__{name}", server.trim_end_matches('_')),
        None => name.to_owned(),
    };
    let legal = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    (format!("{legal:.MAX_NAME_BYTES$}"), arguments)
}
