//! What the model can do: commands, patches, images, MCP and checkpoints.

pub mod checkpoint;
pub mod file_search;
pub mod image;
pub mod mcp;
pub mod patch;
pub mod shell;
