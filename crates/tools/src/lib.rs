//! What the model can do: commands, patches, edits and images.

pub mod hook;
pub mod image;
pub mod patch;
pub mod secrets;
pub mod shell;
pub mod timer;
