//! Parsers that are compiled from their own files, since their crates would bring SQLite and the whole daemon.
#![allow(dead_code, reason = "only the parsing is used")]

#[path = "../../crates/workspace/src/git/attributes.rs"]
pub mod attributes;
#[path = "../../crates/daemon/src/connection/encode.rs"]
pub mod encode;
#[path = "../../crates/daemon/src/server/envelope.rs"]
pub mod envelope;
#[path = "../../crates/workspace/src/git/index.rs"]
pub mod index;

/// The rest stands in for what those files use of their crates.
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
