//! A worktree's `.git` file, and its `commondir`, `HEAD`, branch, `packed-refs` and `config`. `HEAD` leads to no file
//! outside `refs`, and a packed branch is found among any other lines.

use threadkeep_sandbox::git::{directories, sources};

use super::SECRET;
use crate::borrowed::head::Head;
use crate::scratch;

const COMMIT: &str = "5ca1ab1e005ca1ab1e005ca1ab1e005ca1ab1e00";

pub fn run(input: &[u8]) {
    if super::spells_secret(input) || memchr::memmem::find(input, &COMMIT.as_bytes()[..8]).is_some() {
        return;
    }
    let [pointer, common, head, branch, packed, config] = super::parts(input);
    let dot_git = scratch::write("w/.git", pointer);
    scratch::write("g/own/commondir", common);
    scratch::write("g/own/HEAD", head);
    scratch::write("g/refs/heads/main", branch);
    scratch::write("g/packed-refs", packed);
    scratch::write("g/config", config);
    scratch::write("g/objects/outside", COMMIT);

    let top = scratch::folder().join("w");
    for dir in directories(&dot_git) {
        assert_eq!(dir.canonicalize().unwrap(), dir);
        let hooks = sources(&dir, &top).hooks;
        assert!(!hooks.iter().any(|path| top.starts_with(path)), "the whole workspace is guarded as hooks");
    }
    if let Some(head) = Head::at(&top) {
        let stored = serde_json::to_string(&head).unwrap();
        assert!(!stored.contains(COMMIT), "HEAD leads outside `refs`");
        assert_eq!(serde_json::from_str::<Head>(&stored).unwrap(), head);
    }

    let line = format!("\n{COMMIT} refs/heads/{SECRET}\n");
    scratch::write("plain/.git/packed-refs", [packed, line.as_bytes(), branch].concat());
    scratch::write("plain/.git/HEAD", format!("ref: refs/heads/{SECRET}\n"));
    let head = Head::at(&scratch::folder().join("plain")).unwrap();
    assert_eq!(head.to_string(), format!("{SECRET} at {COMMIT:.10}"));
}
