//! A typed client of the Threadkeep daemon.
