//! What the model can do: commands, patches, images, MCP and checkpoints.
