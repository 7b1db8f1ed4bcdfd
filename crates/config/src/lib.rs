//! Threadkeep's settings, project instructions and skills.

mod env;
mod models;
mod provider;

pub use env::Env;
pub use models::{ModelInfo, ModelTable, Price};
pub use provider::{Provider, ProviderKind, WireApi};
