//! The patterns of one ignore file or attributes file, matched as git matches them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

pub(crate) struct Patterns {
    dir: PathBuf,
    list: Vec<Pattern>,
    case: Case,
}

impl Patterns {
    /// `bytes` has a pattern on each line, for the paths below `dir`.
    pub fn parse(dir: &Path, bytes: &[u8]) -> Self {
        let list = gix_ignore::parse(bytes, false).map(|(pattern, ..)| pattern).collect();
        Self { dir: dir.to_owned(), list, case: Case::Sensitive }
    }

    pub fn in_any_case(self) -> Self {
        Self { case: Case::Fold, ..self }
    }

    /// Whether the last pattern that matches takes the path in, or with `!` leaves it out. `None` if none matches.
    pub fn verdict(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let path = path.strip_prefix(&self.dir).ok()?.as_os_str().as_bytes();
        if path.is_empty() {
            return None;
        }
        let name_at = path.iter().rposition(|&byte| byte == b'/').map(|slash| slash + 1);
        let matches = |pattern: &&Pattern| {
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            pattern.matches_repo_relative_path(path.into(), name_at, Some(is_dir), self.case, mode)
        };
        self.list.iter().rev().find(matches).map(|pattern| !pattern.is_negative())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_pattern_takes_in_what_git_takes_in() {
        let repository = tempfile::tempdir().unwrap();
        let top = repository.path();
        let git = |words: &[&str]| {
            let mut git = Command::new("git");
            git.args(["-c", "core.excludesFile=", "-c", "core.ignoreCase=false"]).args(words);
            git.current_dir(top).output().unwrap().stdout
        };
        git(&["init", "-q"]);
        let names = ["a.js", "a.{js,map}", "d/a.js", "d/e/a.js", "7.log", "x.log", "$x", "#y", "z ", "A.JS"];
        for rules in [
            "*.{js,map}",
            "[[:digit:]].log",
            "\u{feff}a.js\r\n\r\n!d/a.js\r\n",
            "/a.js",
            "d/*.js",
            "d/**/a.js",
            "a.js/",
            "$x\n\\#y\nz\\ \nx.log  ",
            "[a.js",
        ] {
            fs::write(top.join(".gitignore"), rules).unwrap();
            let patterns = Patterns::parse(top, rules.as_bytes());
            let ours = names.iter().filter(|name| patterns.verdict(&top.join(name), false) == Some(true));
            let ours: String = ours.map(|name| format!("{name}\n")).collect();
            assert_eq!(ours.as_bytes(), git(&[&["check-ignore"], &names[..]].concat()), "{rules:?}");
        }
    }
}
