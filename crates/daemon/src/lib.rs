//! The Threadkeep daemon: thread tasks, connections and method handlers.
