//! Replies that were meant as a tool call and are none. Their text is never run: the model is asked for the real
//! call.

use serde_json::Value;

use crate::conversation::ToolSpec;
use crate::tools::shell;

/// How model families open and close a call, where a server failed to recognise it.
const CLOSING_TAGS: [&str; 5] =
    ["</tool_call>", "</function>", "</function_calls>", "</invoke>", "</tool_use>"];
const OPENING_TAGS: [&str; 4] = ["<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>"];
/// Each object is tried as the call, so their number is bounded.
const MAX_CANDIDATES: usize = 64;

pub(crate) fn request_for_real_call(tool: &str) -> String {
    format!("That was text, so nothing ran. Make a real call of the {tool} tool now.")
}

/// Ollama drops a call that it cannot read or that names no tool, and leaves an empty reply.
pub(crate) fn request_after_empty_reply(tools: &[ToolSpec]) -> String {
    let mut text = "Your reply was empty or held a call that is not valid, so nothing ran.".to_owned();
    if names(tools).any(|name| name == shell::NAME) {
        text.push_str(" To run a program, call the tool named shell, with the whole line as its command.");
    }
    text
}

/// Whether a small model meant to run something. It may announce a call that the server then drops. One that
/// has done nothing yet and shows code has told the user what to run, in place of running it.
pub(crate) fn intended_command<'a>(
    reply: &str,
    tools: &'a [ToolSpec],
    has_done_nothing: bool,
) -> Option<&'a str> {
    let shows_code = reply.contains("```") || OPENING_TAGS.iter().any(|tag| reply.contains(tag));
    let was_intended = reply.trim_end().ends_with(':') || shows_code && has_done_nothing;
    names(tools).find(|name| was_intended && *name == shell::NAME)
}

fn names(tools: &[ToolSpec]) -> impl Iterator<Item = &str> {
    tools.iter().filter_map(|tool| match tool {
        ToolSpec::Function { name, .. } => Some(name.as_str()),
        ToolSpec::WebSearch { .. } => None,
    })
}

/// The offered tool of which `reply` ends in a written call. An answer that only shows one goes on after it.
pub(crate) fn written_call<'a>(reply: &str, tools: &'a [ToolSpec]) -> Option<&'a str> {
    let reply = reply.trim_end().trim_end_matches('`').trim_end();
    let mut names = names(tools);
    if let Some(tagged) = tagged_ending(reply) {
        return names.find(|name| tagged.contains(name));
    }
    let (before, call) = json_ending(reply.trim_end_matches([']', ')']).trim_end())?;
    let line_start = before.rsplit('\n').next().unwrap_or_default().trim_end_matches(['(', ':', ' ']);
    let call = call.get("function").unwrap_or(&call);
    let has_arguments = ["arguments", "parameters", "input"].iter().any(|key| call.get(key).is_some());
    names.find(|name| *name == line_start || has_arguments && call["name"] == *name)
}

/// The last paragraph if it opens a call, or all that follows the last opening if the reply closes one.
fn tagged_ending(reply: &str) -> Option<&str> {
    let opening = OPENING_TAGS.iter().filter_map(|tag| reply.rfind(tag)).max();
    if CLOSING_TAGS.iter().any(|tag| reply.ends_with(tag)) {
        return Some(&reply[opening.unwrap_or(0)..]);
    }
    let (before, tagged) = reply.split_at(opening?);
    let starts_a_line = before.is_empty() || before.ends_with('\n');
    if starts_a_line && !tagged.contains("\n\n") { Some(tagged) } else { None }
}

/// The text before the object that ends `reply`, and that object.
fn json_ending(reply: &str) -> Option<(&str, Value)> {
    if !reply.ends_with('}') {
        return None;
    }
    // The braces of code in an argument do not count, since a quote after one would be escaped.
    let opens_object = |start: &usize| {
        let rest = reply[start + 1..].trim_start();
        rest.starts_with('"') || rest == "}"
    };
    let starts = reply.rmatch_indices('{').map(|(start, _)| start).filter(opens_object);
    starts
        .take(MAX_CANDIDATES)
        .find_map(|start| Some((&reply[..start], serde_json::from_str(&reply[start..]).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools;

    #[test]
    fn a_reply_that_ends_in_a_call_of_an_offered_tool_is_one() {
        let tools = tools::built_in(|name| name == "shell");
        let call = r#"{"name": "shell", "arguments": {"command": "echo {a}"}}"#;
        for reply in [
            call.to_owned(),
            call.replace("{a}", &"{a} {}".repeat(MAX_CANDIDATES)),
            format!("I will look.\n```json\n{call}\n```\n"),
            format!("<tool_call>\n{call}\n</tool_call>"),
            format!("[TOOL_CALLS][{call}]"),
            "Next:\n```\nshell{\"command\": \"ls\"}\n```".to_owned(),
            r#"shell({"command": "ls"})"#.to_owned(),
            format!(r#"[{{"type": "function", "function": {call}}}]"#),
            "<tool_call>\n{\"name\": \"shell\", \"arguments\": {\"command\": \"broken".to_owned(),
            "<function=shell>\n<parameter=command>ls</parameter>\n</function>".to_owned(),
        ] {
            assert_eq!(written_call(&reply, &tools), Some("shell"), "{reply}");
        }
        for reply in [
            format!("A call looks like this:\n```json\n{call}\n```\nThat is all."),
            call.replace("shell", "other"),
            r#"The manifest is {"name": "shell"}"#.to_owned(),
            "The shell parser looks for <tool_call> in a shell reply.".to_owned(),
            String::new(),
        ] {
            assert_eq!(written_call(&reply, &tools), None, "{reply}");
        }
    }
}
