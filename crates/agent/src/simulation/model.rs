//! A model that replies with random calls.

use serde_json::json;

use super::world::World;
use crate::conversation::{OpaqueKind, PromptItem, Role, Usage};
use crate::log::Output;
use crate::machine::Reply;

impl World {
    pub(super) fn reply(&mut self) -> Reply {
        let mut items = vec![self.opaque(OpaqueKind::Reasoning), PromptItem::text(Role::Assistant, "words")];
        for _ in 0..if self.calm { 0 } else { self.rng.u8(..4) } {
            let call_id = self.id();
            let (name, arguments) = match self.rng.u8(..10) {
                _ if self.delegates && self.rng.u8(..3) > 0 => self.agent_call(),
                8 => ("request_user_input", json!({"questions": [{"question": "Which?"}]})),
                9 if self.rng.bool() => ("update_goal", json!({"status": "complete"})),
                0 => ("shell", json!("broken")),
                1 => ("update_plan", json!({"plan": [{"step": "one", "status": "pending"}]})),
                2 => ("apply_patch", json!({"input": "patch"})),
                3..5 => ("shell", json!({"command": call_id, "sandbox_permissions": "require_escalated"})),
                5 => (
                    "shell",
                    json!({"command": call_id, "additional_permissions": {"network": {"ports": [1]}}}),
                ),
                _ => ("shell", json!({"command": call_id})),
            };
            items.push(PromptItem::Call {
                call_id,
                name: name.into(),
                arguments: arguments.to_string(),
                native: Some("{}".into()),
            });
        }
        let outputs = items.into_iter().map(|item| Output { id: self.id(), item, shown: None }).collect();
        let usage = self
            .rng
            .bool()
            .then(|| Usage { input: self.machine.state().prompt.tokens(), ..Usage::default() });
        let goes_on = !self.calm && self.rng.u8(..10) == 0;
        Reply { outputs, usage, goes_on, cut_short: (!self.calm && self.rng.u8(..25) == 0).then(String::new) }
    }

    pub(super) fn opaque(&self, kind: OpaqueKind) -> PromptItem {
        PromptItem::Opaque {
            kind,
            provider: self.machine.state().settings.provider.clone(),
            json: "{}".into(),
        }
    }
}
