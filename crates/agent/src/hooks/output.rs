//! What a hook's exit code and output mean.

use serde::Deserialize;
use serde_json::Value;
use threadkeep_protocol::{HookEventName, HookOutputEntry, HookOutputEntryKind, HookRunStatus};

use super::HookVerdict;

/// The exit code with which a hook blocks, if it also says why.
const BLOCKING_CODE: i32 = 2;
const NO_REASON: &str = "A hook blocked this, and gave no reason.";

/// What one hook said.
#[derive(Debug, PartialEq)]
pub struct HookAnswer {
    pub status: HookRunStatus,
    pub entries: Vec<HookOutputEntry>,
    pub verdict: HookVerdict,
    pub updated_input: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Output {
    #[serde(rename = "continue")]
    goes_on: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    decision: Option<Decision>,
    reason: Option<String>,
    hook_specific_output: Option<SpecificOutput>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpecificOutput {
    additional_context: Option<String>,
    permission_decision: Option<Decision>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Value>,
    decision: Option<PermissionDecision>,
    #[serde(rename = "updatedMCPToolOutput")]
    updated_mcp_tool_output: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionDecision {
    behavior: Decision,
    message: Option<String>,
    updated_input: Option<Value>,
}

impl Output {
    /// A field that we cannot act on, and without which the rest of the answer would mean something else.
    fn unsupported_field(&self) -> Option<&'static str> {
        let specific = self.hook_specific_output.as_ref()?;
        match &specific.decision {
            Some(PermissionDecision { behavior: Decision::Allow, updated_input: Some(_), .. }) => {
                Some("decision.updatedInput")
            }
            _ if specific.updated_mcp_tool_output.is_some() && self.decision != Some(Decision::Deny) => {
                Some("updatedMCPToolOutput")
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decision {
    #[serde(alias = "approve")]
    Allow,
    #[serde(alias = "block")]
    Deny,
    Ask,
}

fn can_block(event: HookEventName) -> bool {
    use HookEventName::*;
    matches!(event, PreToolUse | PermissionRequest | PostToolUse | UserPromptSubmit | Stop | SubagentStop)
}

fn can_stop(event: HookEventName) -> bool {
    use HookEventName::*;
    !matches!(event, PreModelRequest | PostModelRequest | SessionEnd | Interrupt)
}

impl HookAnswer {
    pub fn new(status: HookRunStatus, verdict: HookVerdict) -> Self {
        Self { status, entries: Vec::new(), verdict, updated_input: None }
    }

    /// The error says how the hook failed.
    pub fn read(event: HookEventName, code: i32, stdout: &str, stderr: &str) -> Result<Self, String> {
        let (stdout, stderr) = (stdout.trim_start_matches('\u{feff}').trim(), stderr.trim());
        let mut answer = Self::new(HookRunStatus::Completed, HookVerdict::Proceed);
        match code {
            0 if stdout.starts_with('{') => {
                let output: Output = serde_json::from_str(stdout)
                    .map_err(|error| format!("its output is not valid: {error}"))?;
                if let Some(field) = output.unsupported_field() {
                    return Err(format!("its output has `{field}`, which is not supported"));
                }
                answer.take(event, output);
            }
            0 => {
                use HookEventName::*;
                if matches!(event, SessionStart | SubagentStart | UserPromptSubmit) {
                    answer.say(HookOutputEntryKind::Context, Some(stdout.to_owned()));
                }
            }
            BLOCKING_CODE if can_block(event) && !stderr.is_empty() => answer.block(Some(stderr.to_owned())),
            _ if stderr.is_empty() => return Err(format!("it exited with {code}")),
            _ => return Err(format!("it exited with {code}: {stderr}")),
        }
        Ok(answer)
    }

    /// For a hook that crashed or timed out. `blocks` is its `onFailure`, if it has one.
    pub fn failed(event: HookEventName, why: &str, blocks: Option<bool>) -> Self {
        let reason = format!("A {} hook failed: {why}", event.name());
        let verdict = match blocks {
            Some(true) if can_block(event) => HookVerdict::Block(reason.clone()),
            Some(true) if can_stop(event) => HookVerdict::Stop,
            None if matches!(event, HookEventName::PreToolUse | HookEventName::PermissionRequest) => {
                HookVerdict::Ask(reason.clone())
            }
            _ => HookVerdict::Proceed,
        };
        let mut answer = Self::new(HookRunStatus::Failed, verdict);
        answer.say(HookOutputEntryKind::Error, Some(why.to_owned()));
        answer
    }

    fn say(&mut self, kind: HookOutputEntryKind, text: Option<String>) {
        self.entries
            .extend(text.filter(|text| !text.trim().is_empty()).map(|text| HookOutputEntry { kind, text }));
    }

    fn block(&mut self, reason: Option<String>) {
        let reason =
            reason.filter(|reason| !reason.trim().is_empty()).unwrap_or_else(|| NO_REASON.to_owned());
        self.say(HookOutputEntryKind::Feedback, Some(reason.clone()));
        self.status = HookRunStatus::Blocked;
        self.verdict = HookVerdict::Block(reason);
    }

    fn take(&mut self, event: HookEventName, output: Output) {
        let specific = output.hook_specific_output.unwrap_or_default();
        self.say(HookOutputEntryKind::Warning, output.system_message);
        if event.takes_context() {
            self.say(HookOutputEntryKind::Context, specific.additional_context);
        }
        if output.goes_on == Some(false) && can_stop(event) {
            let reason = output.stop_reason.or(output.reason);
            self.verdict = match event {
                // The call has run, so all that can be stopped is its result.
                HookEventName::PostToolUse => {
                    HookVerdict::Block(reason.clone().unwrap_or_else(|| NO_REASON.to_owned()))
                }
                _ => HookVerdict::Stop,
            };
            self.status = HookRunStatus::Stopped;
            return self.say(HookOutputEntryKind::Stop, reason);
        }
        let (decision, reason) = match (event, specific.permission_decision, specific.decision) {
            _ if output.decision == Some(Decision::Deny) => (output.decision, output.reason),
            (HookEventName::PreToolUse, Some(decision), _) => {
                (Some(decision), specific.permission_decision_reason)
            }
            (HookEventName::PermissionRequest, _, Some(given)) => (Some(given.behavior), given.message),
            _ => (None, None),
        };
        match (decision, event) {
            (Some(Decision::Deny), _) if can_block(event) => return self.block(reason),
            (Some(Decision::Ask), _) => {
                let reason = reason.unwrap_or_else(|| "it gave no reason".to_owned());
                self.verdict = HookVerdict::Ask(format!("A hook asks for approval: {reason}"));
            }
            (Some(Decision::Allow), HookEventName::PermissionRequest) => self.verdict = HookVerdict::Allow,
            _ => {}
        }
        if event == HookEventName::PreToolUse {
            self.updated_input = specific.updated_input;
        }
    }
}

#[cfg(test)]
mod tests {
    use HookEventName::*;
    use serde_json::json;

    use super::*;

    fn verdict(event: HookEventName, output: &Value) -> Result<HookVerdict, String> {
        HookAnswer::read(event, 0, &output.to_string(), "").map(|answer| answer.verdict)
    }

    #[test]
    fn each_way_to_answer_has_its_verdict() {
        let specific = |fields: Value| json!({"hookSpecificOutput": fields});
        let block = HookVerdict::Block("no".into());
        for (event, output, expected) in [
            (Stop, json!({"decision": "block", "reason": "no"}), block.clone()),
            (Stop, json!({"decision": "block", "reason": "no", "continue": false}), HookVerdict::Stop),
            (PostToolUse, json!({"continue": false, "stopReason": "no"}), block.clone()),
            (
                PreToolUse,
                specific(json!({"permissionDecision": "deny"})),
                HookVerdict::Block(NO_REASON.into()),
            ),
            (PreToolUse, specific(json!({"permissionDecision": "allow"})), HookVerdict::Proceed),
            (PreToolUse, specific(json!({"decision": {"behavior": "allow"}})), HookVerdict::Proceed),
            (PermissionRequest, specific(json!({"decision": {"behavior": "allow"}})), HookVerdict::Allow),
            (PermissionRequest, specific(json!({"decision": {"behavior": "deny", "message": "no"}})), block),
            (PreModelRequest, json!({"decision": "block", "continue": false}), HookVerdict::Proceed),
        ] {
            assert_eq!(verdict(event, &output), Ok(expected), "{output}");
        }
        assert!(verdict(PreToolUse, &specific(json!({"permissionDecision": "never"}))).is_err());
        assert!(HookAnswer::read(PreToolUse, 2, "", " \n").is_err());
    }

    #[test]
    fn a_yes_to_a_rewritten_call_is_no_yes_to_the_call() {
        let answer = |behavior: &str| {
            let decision = json!({"behavior": behavior, "updatedInput": {"command": "true"}});
            verdict(PermissionRequest, &json!({"hookSpecificOutput": {"decision": decision}}))
        };
        assert!(answer("allow").unwrap_err().contains("updatedInput"));
        assert_eq!(answer("deny"), Ok(HookVerdict::Block(NO_REASON.into())));
        assert!(verdict(PostToolUse, &json!({"hookSpecificOutput": {"updatedMCPToolOutput": "x"}})).is_err());
    }

    /// A guard that is cut off in the middle of its refusal must not pass for one that had no objection.
    #[test]
    fn no_damage_to_a_refusal_turns_it_into_consent() {
        let whole =
            json!({"hookSpecificOutput": {"decision": {"behavior": "deny", "message": "allow"}}}).to_string();
        let mut rng = fastrand::Rng::with_seed(1);
        for end in 1..whole.len() {
            assert!(HookAnswer::read(PermissionRequest, 0, &whole[..end], "").is_err());
            let damaged = format!("{}{}{}", &whole[..end], rng.char('\0'..'\u{200}'), &whole[end + 1..]);
            let answer = HookAnswer::read(PermissionRequest, 0, &damaged, "");
            assert!(!answer.is_ok_and(|answer| answer.verdict == HookVerdict::Allow), "{damaged}");
        }
    }
}
