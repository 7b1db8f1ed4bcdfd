//! Starts a confined process tree, and ends it.
