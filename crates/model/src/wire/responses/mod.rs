//! OpenAI's Responses API.

mod items;
mod reply;
mod request;

pub(super) use self::items::complete_item;
pub(crate) use self::items::read_compaction;
pub(super) use self::reply::{read_event, read_response};
pub(crate) use self::request::Encoder;
