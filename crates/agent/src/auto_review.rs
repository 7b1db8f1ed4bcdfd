//! Automatic review: what a model is asked in the user's place, and how its answer is read.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::approval::{Decision, Subject};
use crate::state::Question;
use crate::{State, tokens};

const INSTRUCTIONS: &str = include_str!("prompts/auto_review.md");
const LATEST_MESSAGES: usize = 6;
const MAX_MESSAGE_TOKENS: u64 = 2_000;

/// `policy` is the user's own, from their settings.
pub fn instructions(policy: Option<&str>) -> String {
    match policy.map(str::trim).filter(|policy| !policy.is_empty()) {
        Some(policy) => format!(
            "{INSTRUCTIONS}\nThe user has set this policy. It decides what to approve, and does not change the form of your reply:\n{policy}"
        ),
        None => INSTRUCTIONS.to_owned(),
    }
}

/// What the user last said. For a sub-agent that is in the root of its tree: its own tasks are a model's words.
pub fn user_messages(state: &State) -> Vec<String> {
    let mut messages = state.user_texts();
    // A goal's turns have no message, and its objective is the user's own words.
    if let Some(goal) = &state.goal.current
        && state.goal.is_charged
    {
        messages.push(&goal.objective);
    }
    let latest = &messages[messages.len().saturating_sub(LATEST_MESSAGES)..];
    latest.iter().map(|text| tokens::clip(text, MAX_MESSAGE_TOKENS)).collect()
}

/// What the reviewer reads after those. It holds no tool output, which could be written to persuade it.
pub fn describe(state: &State, question: &Question) -> Value {
    let action = match &question.approval.subject {
        // A job's call may be long over.
        Subject::Access(request) => json!({"running_command": request.script, "wants": request.access}),
        _ => json!(state.item_of(&question.call)),
    };
    json!({
        "action": action,
        "a_yes_grants": question.approval.subject.what_a_yes_grants(&state.settings),
        "leaves_sandbox": question.approval.subject.leaves_sandbox(),
        "stated_reason": question.approval.reason,
    })
}

/// All that the reviewer reads.
pub fn request(user_messages: Vec<String>, mut question: Value) -> String {
    question["user_messages"] = user_messages.into();
    question.to_string()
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
