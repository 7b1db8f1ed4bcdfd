//! Finds the files of rules that apply: the machine's, Codex's, ours and the project's.

use std::path::{Path, PathBuf};

use crate::load::SYSTEM_FOLDER;
use crate::project::{files_in, read_text};
use crate::{Config, ConfigError, ProjectFileKind};

/// A file of rules in Starlark.
pub struct RulesFile {
    pub path: PathBuf,
    pub text: String,
    /// If not, only its rules that restrict count.
    pub is_trusted: bool,
}

impl Config {
    pub fn rules_files(&self) -> Result<Vec<RulesFile>, ConfigError> {
        let mut homes = vec![Path::new(SYSTEM_FOLDER)];
        homes.extend(self.codex_home.as_deref());
        homes.push(&self.home);
        homes.dedup();
        let mut files = Vec::new();
        for home in homes {
            for path in files_in(&home.join("rules"), "rules")? {
                files.extend(read_text(&path)?.map(|text| RulesFile { path, text, is_trusted: true }));
            }
        }
        for file in self.project.files(ProjectFileKind::Rules)? {
            files.push(RulesFile { is_trusted: file.is_trusted(), path: file.path, text: file.text });
        }
        Ok(files)
    }
}
