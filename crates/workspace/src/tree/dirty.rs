//! The paths that the next scan has to look at.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

/// A name that may have changed, or that leads to one.
#[derive(Debug, Default)]
pub(super) struct Dirty {
    /// It was written, so its stamp cannot vouch for it: a write through a mapping may leave the times.
    pub is_written: bool,
    /// It is to be judged anew, and so is everything below it.
    pub is_deep: bool,
    pub names: BTreeMap<Box<OsStr>, Dirty>,
}

impl Dirty {
    /// The entry for a relative path, which the next scan will visit.
    pub fn mark(&mut self, relative: &Path) -> &mut Self {
        relative.iter().fold(self, |dirty, name| dirty.names.entry(name.into()).or_default())
    }
}
