//! The environment variables that a front brought with it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

/// A set of environment variables, cheap to clone.
///
/// One daemon serves editors with different keys and paths, so nothing reads the process's own
/// variables except [`Env::current`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Env(Arc<BTreeMap<OsString, OsString>>);

impl Env {
    /// This process's variables.
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    /// The value of `name`. One that is empty or not UTF-8 counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_os(name)?.to_str()
    }

    /// The value of `name`. An empty one counts as unset.
    pub fn get_os(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// Every variable, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}

/// Names only: the values include keys.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_values_are_unset_and_debug_shows_none() {
        let env = Env::from_iter([("KEY", "sk-1"), ("EMPTY", "")]);
        assert_eq!((env.get("KEY"), env.get("EMPTY")), (Some("sk-1"), None));
        assert_eq!(format!("{env:?}"), r#"{"EMPTY", "KEY"}"#);
    }
}
