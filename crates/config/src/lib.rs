//! Threadkeep's settings, project instructions and skills.
