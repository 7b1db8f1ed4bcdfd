//! One JSON text, as a client's line, as a model's arguments for each tool, and as a hook's output. A client always
//! gets one line of JSON back.

use std::sync::LazyLock;

use serde::de::IgnoredAny;
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::hooks::HookAnswer;
use threadkeep_agent::tools::{Action, built_in};
use threadkeep_protocol::HookEventName;

use crate::borrowed::envelope::{Incoming, parse};
use crate::borrowed::{encode, error};

static TOOLS: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| built_in(|_| true));

pub fn run(input: &[u8]) {
    let reply = match parse(input) {
        Ok(Incoming::Request { id, .. }) => Some(encode::error(Some(id), &error::Error::new(0, "no"))),
        Ok(_) => None,
        Err(reply) => Some(reply),
    };
    if let Some(reply) = reply {
        assert!(!reply.contains(&b'\n'));
        serde_json::from_str::<IgnoredAny>(str::from_utf8(&reply).unwrap()).unwrap();
    }

    let [text] = super::texts(input);
    for tool in TOOLS.iter() {
        if let ToolSpec::Function { name, .. } = tool {
            let _ = Action::parse(name, &text, &[]);
        }
    }
    for event in [HookEventName::PreToolUse, HookEventName::PermissionRequest, HookEventName::Stop] {
        let _ = HookAnswer::read(event, 0, &text, "");
    }
}
