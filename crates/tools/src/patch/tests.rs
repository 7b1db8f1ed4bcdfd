mod files;
mod formats;
mod hunks;
mod properties;
mod replacements;
mod scripts;
mod two_versions;

use std::collections::BTreeMap;

use threadkeep_sandbox::{Mode, PolicySpec};

use super::*;

/// A workspace `work` in a home that has a key in `.ssh`.
struct World {
    _dir: tempfile::TempDir,
    home: PathBuf,
    work: PathBuf,
    policy: Policy,
}

impl World {
    fn new(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap();
        let work = home.join("work");
        fs::create_dir(&work).unwrap();
        for (name, text) in [("../.ssh/key", "SECRET\n"), ("../outside", "old\n")].iter().chain(files) {
            fs::create_dir_all(work.join(name).parent().unwrap()).unwrap();
            fs::write(work.join(name), text).unwrap();
        }
        let policy = Policy::new(Self::spec(&home));
        Self { _dir: dir, home, work, policy }
    }

    fn spec(home: &Path) -> PolicySpec {
        let (cwd, agent_home) = (home.join("work"), home.join(".threadkeep"));
        PolicySpec { cwd, agent_home, user_home: Some(home.to_owned()), ..Default::default() }
    }

    fn plan(&self, body: &str) -> Result<Plan, PatchError> {
        plan(&format!("*** Begin Patch\n{body}\n*** End Patch"), &self.work, &self.policy)
    }

    fn apply(&self, body: &str) -> Result<String, PatchError> {
        self.plan(body)?.apply(&self.policy, &[], None)
    }

    /// Applies a patch's whole text, with no envelope added.
    fn apply_text(&self, text: &str) -> Result<String, PatchError> {
        plan(text, &self.work, &self.policy)?.apply(&self.policy, &[], None)
    }

    /// The error of a patch that must fail and leave everything as it was.
    #[track_caller]
    fn refusal(&self, body: &str) -> String {
        let before = tree(&self.home);
        let error = self.apply(body).unwrap_err().to_string();
        assert_eq!(tree(&self.home), before);
        error
    }

    #[track_caller]
    fn holds(&self, files: &[(&str, &str)]) {
        let expected = files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        assert_eq!(tree(&self.work), expected);
    }
}

/// Every name below `root`, with a file's text, `/` for a folder or `-> target` for a link.
fn tree(root: &Path) -> BTreeMap<String, String> {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build().skip(1).map(Result::unwrap);
    let describe = |entry: ignore::DirEntry| {
        let content = match fs::read_link(entry.path()) {
            Ok(target) => format!("-> {}", target.display()),
            Err(_) if entry.path().is_file() => {
                String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into()
            }
            Err(_) => "/".to_owned(),
        };
        (entry.path().strip_prefix(root).unwrap().display().to_string(), content)
    };
    entries.map(describe).collect()
}

/// Applies hunks to bytes, without a disk.
fn edited(before: &[u8], hunks: &str) -> Result<Vec<u8>, PatchError> {
    let text = format!("*** Begin Patch\n*** Update File: f\n{hunks}\n*** End Patch");
    let parse::Action::Update { hunks, .. } = &parse::parse(&text)?[0].action else { unreachable!() };
    rewrite::patched("f", before, hunks, &Budget::default())
}

#[track_caller]
fn check(before: impl AsRef<[u8]>, hunks: &str, after: impl AsRef<[u8]>) {
    let result = edited(before.as_ref(), hunks).unwrap();
    assert_eq!(result.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
}

#[track_caller]
fn check_refused(before: impl AsRef<[u8]>, hunks: &str, message: &str) {
    let error = edited(before.as_ref(), hunks).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}
