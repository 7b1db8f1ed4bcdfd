//! Threadkeep's SQLite store: logs, indexes and blobs.
