//! A folder for the parsers that read files. `fuzz/run` removes it afterwards.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use threadkeep_sandbox::{Policy, PolicySpec};

/// Lets nothing be written outside the folder.
pub static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap().keep();
    let cwd = root.join("work");
    fs::create_dir(&cwd).unwrap();
    Policy::new(PolicySpec { cwd, agent_home: root.join("home"), ..PolicySpec::default() })
});

pub fn folder() -> &'static Path {
    POLICY.cwd()
}

pub fn clear() {
    fs::remove_dir_all(folder()).unwrap();
    fs::create_dir(folder()).unwrap();
}

pub fn write(name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}
