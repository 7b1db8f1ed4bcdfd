//! What a repository has checked out.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use threadkeep_protocol::any_path;
use threadkeep_sandbox::{git, read_small};

const MAX_REF_BYTES: u64 = 64 << 10;
const MAX_PACKED_REFS_BYTES: u64 = 256 << 20;
/// How many symbolic refs are followed, since they may form a loop.
const MAX_SYMBOLIC_REFS: usize = 5;
const SHOWN_DIGITS: usize = 10;

/// A repository's `HEAD` at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The top of the working tree.
    #[serde(with = "any_path")]
    pub top: PathBuf,
    branch: Option<String>,
    /// Absent on a branch with no commit. With reftable, whose tables are not read, it stands for all refs.
    commit: Option<String>,
}

impl Head {
    /// Of the repository that holds `path`.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors().find_map(Self::at)
    }

    /// Of the repository whose working tree is `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        dot_git.symlink_metadata().ok()?;
        let dirs = git::directories(&dot_git);
        let (own, shared) = (dirs.first()?, dirs.last()?);
        let text = |path: PathBuf| {
            Some(String::from_utf8(read_small(&path, MAX_REF_BYTES)?).ok()?.trim().to_owned())
        };
        let (mut target, mut branch) = (text(own.join("HEAD"))?, None);
        if target == "ref: refs/heads/.invalid" {
            let tables: String =
                dirs.iter().filter_map(|dir| text(dir.join("reftable/tables.list"))).collect();
            target = blake3::hash(tables.as_bytes()).to_string();
        }
        for _ in 0..MAX_SYMBOLIC_REFS {
            let Some(name) = target.strip_prefix("ref: ") else { break };
            // A command may have written the name, which must not lead to a file elsewhere.
            if !name.starts_with("refs/") || name.contains("..") {
                return None;
            }
            branch = Some(name.trim_start_matches("refs/heads/").to_owned());
            target = text(shared.join(name)).or_else(|| packed(shared, name)).unwrap_or_default();
        }
        Some(Self { top: top.to_owned(), branch, commit: Some(target).filter(|id| is_hash(id)) })
    }
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn packed(git_dir: &Path, name: &str) -> Option<String> {
    let refs = read_small(&git_dir.join("packed-refs"), MAX_PACKED_REFS_BYTES)?;
    let end = memchr::memmem::find(&refs, format!(" {name}\n").as_bytes())?;
    let start = memchr::memrchr(b'\n', &refs[..end]).map_or(0, |line_end| line_end + 1);
    String::from_utf8(refs[start..end].to_vec()).ok()
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.branch, &self.commit) {
            (Some(branch), Some(commit)) => write!(f, "{branch} at {commit:.SHOWN_DIGITS$}"),
            (Some(branch), None) => write!(f, "{branch} with no commit"),
            (None, commit) => write!(f, "{:.SHOWN_DIGITS$}", commit.as_deref().unwrap_or("nothing")),
        }
    }
}
