//! OpenAI's Chat Completions API, which most other servers imitate.

mod reply;
mod request;

pub(super) use self::reply::{read_chunk, read_event};
pub(crate) use self::request::{Encoder, tools};
