//! OpenAI's Chat Completions API, which most other servers imitate.

mod reply;
mod request;

pub(super) use self::reply::{complete_item, read_event};
pub(crate) use self::request::{Encoder, tools};

pub(super) const ROUTE: &str = "chat/completions";
