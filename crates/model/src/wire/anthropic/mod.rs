//! Anthropic's Messages API.

mod reply;
mod request;

pub(super) use self::reply::{complete_item, read_event, read_message};
pub(crate) use self::request::Encoder;

/// The header that every request needs, also one that only lists models.
pub(crate) const VERSION_HEADER: (&str, &str) = ("anthropic-version", "2026-10-21");
