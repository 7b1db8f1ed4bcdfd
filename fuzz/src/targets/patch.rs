//! A patch in either format, and the file `f` that it meets. Applied, it does just what its plan showed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use threadkeep_protocol::PatchChangeKind;
use threadkeep_tools::patch::plan;
use threadkeep_tools::secrets::Secrets;

use crate::scratch::{self, POLICY};

pub fn run(input: &[u8]) {
    let [patch, content] = super::parts(input);
    scratch::clear();
    scratch::write("f", content);
    scratch::write("d/g", "one\r\ntwo\r\n");
    std::os::unix::fs::symlink("f", scratch::folder().join("link")).unwrap();
    let Ok(plan) = plan(&String::from_utf8_lossy(patch), scratch::folder(), &POLICY) else { return };

    let before = files(scratch::folder());
    let outcome = plan.apply(&POLICY, &[], None);
    let mut after = files(scratch::folder());
    if outcome.is_err() {
        return assert_eq!(before, after, "a patch that failed left changes");
    }
    let mut untouched = before.clone();
    for change in plan.changes(&Secrets::default()) {
        match change.kind {
            PatchChangeKind::Add => assert!(after.remove(&change.path).is_some(), "a file was not added"),
            PatchChangeKind::Delete => assert!(untouched.remove(&change.path).is_some()),
            PatchChangeKind::Update { move_path } => {
                assert!(untouched.remove(&change.path).is_some());
                assert!(after.remove(&move_path.unwrap_or(change.path)).is_some(), "a file was lost");
            }
        }
    }
    assert_eq!(untouched, after, "a patch changed more than it showed");
}

/// A link has no bytes here.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        if kind.is_dir() {
            found.extend(files(&path));
        } else {
            let bytes = if kind.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
            found.insert(path, bytes);
        }
    }
    found
}
