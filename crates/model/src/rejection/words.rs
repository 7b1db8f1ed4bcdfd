//! The codes and phrases, in lower case, with which servers refuse a request.

pub const OVERFLOW_CODES: &[&str] =
    &["context_length_exceeded", "exceed_context_size_error", "context_window_exceeded"];

pub const OVERFLOW: &[&str] = &[
    "context window",
    "context_window_exceeded",
    "contextwindowexceeded",
    "context length",
    "context_length_exceeded",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "prompt exceeds max",
    "prompt token count",
    "maximum prompt length",
    "input is too long",
    "input token count",
    "input tokens exceed",
    "allowed input length",
    "range of input length",
    "maximum model length",
    "model token limit",
    "token limit exceeded",
    "too many tokens",
    "reduce the length of the messages",
    "maximum input length",
    "max message tokens",
    "more than max tokens allowed",
    "`inputs` tokens",
    "`inputs` must have less than",
    // vLLM gives the answer what the prompt leaves of the window.
    "max_tokens must be at least 1, got -",
];

/// What comes just before the size of the window in an overflow's message.
pub const BEFORE_WINDOW: &[&str] = &[
    "maximum context length is ",
    "maximum context length of ",
    "context length of only ",
    "context length (",
    "available context size (",
    "configured context size is ",
    "tokens > ",
    "maximum prompt length is ",
    "maximum model length of ",
    "exceeds the limit of ",
    "model token limit: ",
    "input length should be [1, ",
    "allowed input length of ",
    "tokens allowed (",
    "too large for model with ",
];

/// A limit on tokens over time is worded much like an overflow.
pub const THROTTLED: &[&str] = &["rate limit", "too many requests", "throttl", "please wait", "per minute"];

/// About the bytes of a request, or its number of images.
pub const TOO_LARGE: &[&str] = &[
    "request_too_large",
    "entity too large",
    "payload too large",
    "body too large",
    "body exceeds",
    "payload size exceeds",
    "too many images",
    "image(s) may be provided",
];

/// Money or a plan's allowance has run out. These appear as codes and in messages.
pub const QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_hard_limit_reached",
    "billing_error",
    "usage_limit_reached",
    "usage_limit_exceeded",
    "usage_not_included",
    "user_not_eligible",
    "enforced_spend_limit_reached",
    "credit balance is too low",
    "budget_exceeded",
];

/// Gemini refuses a key with a 400, and inside a stream there is no status.
pub const UNAUTHORIZED_CODES: &[&str] = &["api_key_invalid", "authentication_error"];

pub const REASONING: &[&str] = &[
    "encrypted content",
    "encrypted_content",
    "of type 'reasoning'",
    "required 'reasoning' item",
    "item with id '",
    "`signature`",
    "thinking.signature",
    "`thinking` block",
    "`redacted_thinking`",
    "different conversation",
    "thought signature",
    "thought_signature",
];

pub const IMAGE: &[&str] = &["image", "multimodal"];

/// A server that names the trigger in an error does not know it.
pub const UNSUPPORTED: &[&str] = &["not support", "unsupported", "not implemented", "compaction_trigger"];

/// Parts of the codes of failures inside a stream that the same request would meet again.
pub const LASTING_CODES: &[&str] =
    &["invalid", "policy", "content_filter", "mismatch", "not_found", "image", "permission", "unsupported"];

/// How an error begins the path to an item of the input.
pub const ITEM_PLACES: &[&str] =
    &["input[", "input.", "messages[", "messages.", "\"messages\",", "'messages',"];

pub const UNKNOWN_FIELD: &[&str] = &[
    "unknown parameter",
    "unknown name",
    "unknown field",
    "unrecognized",
    "is unsupported",
    "extra inputs",
    "extra_forbidden",
    "additional properties",
    "string too long",
    "expected an id",
    "invalid value",
];

/// Ways to speak of a field, by its last name, that do not spell that name.
const PARAPHRASES: &[(&str, &[&str])] = &[
    (
        "effort",
        &[
            "reasoning effort",
            "reasoningeffort",
            "effort parameter",
            "think value",
            "not support thinking",
            "not support reasoning",
        ],
    ),
    ("summary", &["reasoning summar", "not support thinking", "not support reasoning"]),
    ("include", &["'include[", "reasoning.encrypted_content", "encrypted content is not supported"]),
    ("thinking", &["thinking.type", "adaptive thinking", "not support thinking", "budget_tokens"]),
    ("block_binding", &["anthropic-beta", "beta flag"]),
    ("stream_options", &["include_usage"]),
    ("web_search", &["external_web_access"]),
    ("service_tier", &["service tier"]),
];

/// The ways in which an error may name the field at `path`.
pub fn spellings(path: &str) -> Vec<String> {
    // A name that is also an ordinary word counts only where it is marked as a name.
    let marked = |name: &str| {
        [
            format!("'{name}'"),
            format!("\"{name}\""),
            format!("`{name}`"),
            format!("{name}: "),
            format!(": {name}"),
            format!("{name} is not supported"),
        ]
    };
    let path = if path == "reasoning_effort" { "reasoning.effort" } else { path };
    let name = path.rsplit('.').next().unwrap_or(path);
    let mut spellings = Vec::from(marked(name));
    if name.contains('_') || ["verbosity", "temperature"].contains(&name) {
        spellings.push(name.to_owned());
    }
    if let Some((parent, _)) = path.split_once('.') {
        spellings.extend([path.to_owned(), path.replace('.', "_")]);
        // The other parents also hold fields that a request needs, or are offered themselves.
        if ["reasoning", "output_config"].contains(&parent) {
            spellings.extend(marked(parent));
        }
    }
    // A block's field is named by its whole path, which tells it from the top-level one of that name.
    if path.starts_with("content.") {
        spellings.push(format!(".{name}"));
    }
    let paraphrases =
        PARAPHRASES.iter().filter(|(field, _)| *field == name).flat_map(|(_, phrases)| *phrases);
    spellings.extend(paraphrases.map(|phrase| (*phrase).to_owned()));
    spellings
}
