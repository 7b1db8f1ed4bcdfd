//! Starts a confined process tree, and ends it.

mod policy;

pub use policy::{Denied, Mode, Policy, PolicySpec};
