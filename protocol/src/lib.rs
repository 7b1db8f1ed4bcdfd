//! The wire types and method table of Threadkeep.
