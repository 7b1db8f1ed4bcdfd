//! A model endpoint on loopback that answers from a script and records what it is sent.
//!
//! ```text
//! let model = Scripted::start();
//! model.script([Step::shell("cargo test"), Step::say("They pass.")]);
//! // Write `model.config()` to config.toml and run a turn.
//! assert!(model.wait_for(2).last_output().contains("ok"));
//! ```
//!
//! It speaks the Responses API, Chat Completions and the Messages API, whichever it is asked in. In strict
//! mode it also enforces the rules of a real [`Service`].

mod http;
mod render;
mod request;
mod script;
mod server;
mod step;
mod strict;

pub use request::{Request, assert_each_extends_the_last};
pub use script::Script;
pub use server::Scripted;
pub use step::{Gate, Part, Step, Usage};
pub use strict::Service;
