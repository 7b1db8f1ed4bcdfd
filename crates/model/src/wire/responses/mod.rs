//! OpenAI's Responses API.

mod items;
mod reply;
mod request;

pub(crate) use self::items::read_compaction;
pub(super) use self::reply::{complete_item, read_event, read_response};
pub(crate) use self::request::Encoder;

pub(super) const ROUTE: &str = "responses";
pub(crate) const COMPACT_ROUTE: &str = "responses/compact";
