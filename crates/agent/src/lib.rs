//! A thread's log and its state machine, free of I/O.

pub mod conversation;
