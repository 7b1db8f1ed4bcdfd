//! A model endpoint on loopback that answers from a script and records what it is sent.
//!
//! ```text
//! let model = Scripted::start();
//! model.script([Step::shell("cargo test"), Step::say("They pass.")]);
//! // Write `model.config()` to config.toml and run a turn.
//! assert!(model.wait_for(2).last_output().contains("ok"));
//! ```
//!
//! It speaks the Responses API and Chat Completions, whichever it is asked in.

mod http;
mod render;
mod request;
mod script;
mod server;
mod step;

pub use request::{Request, assert_each_extends_the_last};
pub use script::Script;
pub use server::Scripted;
pub use step::{Gate, Part, Step, Usage};
