//! The environment variables that a front brought with it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A set of environment variables, cheap to clone.
///
/// One daemon serves editors with different keys and paths, so nothing reads the process's own
/// variables except [`Env::current`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Env {
    variables: Arc<BTreeMap<OsString, OsString>>,
    /// Where a relative path among them starts.
    cwd: PathBuf,
}

impl Env {
    /// This process's variables.
    pub fn current() -> Self {
        std::env::vars_os().collect()
    }

    /// The same variables, for a process that runs in `cwd`.
    pub(crate) fn at(&self, cwd: &Path) -> Self {
        Self { variables: self.variables.clone(), cwd: cwd.to_owned() }
    }

    /// The value of `name`. One that is empty or not UTF-8 counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_os(name)?.to_str()
    }

    /// The value of `name`. An empty one counts as unset.
    pub fn get_os(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The path that `name` holds, as the front would find it.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get_os(name).map(|path| self.cwd.join(path))
    }

    /// The same for a list like `PATH`, without its empty parts.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let parts = self.get_os(name).into_iter().flat_map(std::env::split_paths);
        parts.filter(|path| !path.as_os_str().is_empty()).map(|path| self.cwd.join(path)).collect()
    }

    /// The folder that holds Codex's settings and login.
    pub fn codex_home(&self) -> Option<PathBuf> {
        self.path("CODEX_HOME").or_else(|| Some(self.path("HOME")?.join(".codex")))
    }

    /// Every variable, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        // `collect` would compile a sort of its own for each caller.
        let mut variables = BTreeMap::new();
        variables.extend(pairs.into_iter().map(|(name, value)| (name.into(), value.into())));
        Self { variables: Arc::new(variables), cwd: PathBuf::new() }
    }
}

/// Shows only the names, because the values include keys.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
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
