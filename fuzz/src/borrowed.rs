//! Parsers that are compiled from their own files, since they are private or their crates would bring the whole daemon.
#![allow(dead_code, reason = "only the parsing is used")]

#[path = "../../crates/workspace/src/git/attributes.rs"]
pub mod attributes;
#[path = "../../crates/terminal/src/diff.rs"]
pub mod diff;
#[path = "../../crates/daemon/src/connection/encode.rs"]
pub mod encode;
#[path = "../../crates/daemon/src/server/envelope.rs"]
pub mod envelope;
#[path = "../../crates/workspace/src/git/head.rs"]
pub mod head;
#[path = "../../crates/workspace/src/git/index.rs"]
pub mod index;
#[path = "../../crates/terminal/src/line.rs"]
pub mod line;
#[path = "../../crates/terminal/src/markdown.rs"]
pub mod markdown;
#[path = "../../crates/workspace/src/git/patterns.rs"]
mod patterns;
#[path = "../../crates/sandbox/src/toolchains/secrets.rs"]
pub mod secrets;
#[path = "../../crates/terminal/src/style.rs"]
pub mod style;
#[path = "../../crates/terminal/src/syntax.rs"]
pub mod syntax;
#[path = "../../crates/agent/src/text_calls.rs"]
pub mod text_calls;
#[path = "../../crates/store/src/words.rs"]
pub mod words;

// The rest stands in for what those files use of their crates.
use patterns::Patterns;

pub mod connection {
    pub use super::encode;
}

pub mod disk {
    pub fn digest(fields: impl IntoIterator<Item = u64>) -> u64 {
        fields.into_iter().sum()
    }

    pub fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
        seconds * 1_000_000_000 + fraction
    }
}

pub mod error {
    pub struct Error {
        pub code: i64,
        pub message: String,
    }

    impl Error {
        pub fn new(code: i64, message: impl ToString) -> Self {
            Self { code, message: message.to_string() }
        }
    }

    impl From<serde_json::Error> for Error {
        fn from(error: serde_json::Error) -> Self {
            Self::new(0, error)
        }
    }
}
