//! OpenAI's Chat Completions API, which most other servers imitate.

mod reply;
mod request;
mod think_tags;

pub(super) use self::reply::{read_chunk, read_event};
pub(crate) use self::request::{Encoder, tools};
pub(crate) use self::think_tags::ThinkTags;
