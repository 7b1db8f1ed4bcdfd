//! Which content of which project the user has trusted, in the home's `trust.json`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use threadkeep_protocol::{
    ConfigBatchWriteParams, ConfigEdit, Home, HookSource, MergeStrategy, ProjectFileTrust,
    ProjectTrustResponse, TrustStatus,
};

use super::{Project, ProjectFile, ProjectFileKind, real};
use crate::layers::{Table, join_key, nest, split_key};
use crate::{Config, ConfigError, EditError, Hook, JsonFile, Sources, edit, hooks, text};

/// A warning names this many things for each file.
const MAX_NAMED: usize = 12;
const MAX_COMMAND_BYTES: usize = 80;

fn store(home: &Path) -> JsonFile {
    JsonFile::new(home, "trust.json", "delete the file and trust your projects again")
}

pub(super) fn read(home: &Path, project: &Project) -> Result<Vec<(PathBuf, String)>, ConfigError> {
    let projects = store(home).read()?;
    let roots = std::iter::once(&project.root).chain(&project.main_checkout);
    let files = roots.filter_map(|root| projects.get(root.to_str()?)?.as_object()).flatten();
    Ok(files.filter_map(|(path, hash)| Some((path.into(), hash.as_str()?.to_owned()))).collect())
}

/// The checkout that `root` is a linked worktree of. Any folder can claim to be one, so the checkout must agree.
pub(super) fn main_checkout(root: &Path) -> Option<PathBuf> {
    let line = |path: &Path| {
        let bytes = text::open_own(path).and_then(|file| text::read_whole(file, 4096)).ok()?;
        Some(text::decode(&bytes).trim().to_owned())
    };
    let link = root.join(".git");
    let folder = fs::canonicalize(root.join(line(&link)?.strip_prefix("gitdir: ")?)).ok()?;
    let worktrees = folder.parent()?;
    let agrees = real(&folder.join(line(&folder.join("gitdir"))?)) == link;
    if !agrees || !worktrees.ends_with(".git/worktrees") {
        return None;
    }
    Some(worktrees.parent()?.parent()?.to_owned())
}

impl Config {
    /// Each of the project's files, with what of it waits for trust.
    fn project_files(&self) -> Result<Vec<(ProjectFile, Vec<String>)>, ConfigError> {
        let mut files = self.project.settings.clone();
        for folder in &self.project.folders {
            // One that cannot be read has its own warning.
            let found = self.project.read(folder.join(hooks::FILE_NAME)).unwrap_or_default();
            files.extend(found.map(|file| (file, Vec::new())));
        }
        for (file, left_out) in &mut files {
            let waiting = self.hooks.all.iter().filter(|hook| hook.file == file.path && hook.needs_trust());
            left_out.extend(waiting.map(describe_hook));
        }
        for (kind, what) in
            [(ProjectFileKind::Rules, "any rule that allows"), (ProjectFileKind::Roles, "the role")]
        {
            for file in self.project.files(kind)? {
                let left_out = if file.is_trusted() { Vec::new() } else { vec![what.to_owned()] };
                files.push((file, left_out));
            }
        }
        Ok(files)
    }

    /// The response to `project/trust/read`.
    pub fn project_trust(&self) -> Result<ProjectTrustResponse, ConfigError> {
        Ok(describe(&self.project, self.project_files()?))
    }

    /// Tells the user what is left out, if anything is.
    pub(crate) fn trust_warning(&self) -> Option<String> {
        // Whatever needs a file that cannot be read reports that.
        let files = self.project_files().unwrap_or_else(|_| self.project.settings.clone());
        let mut parts = Vec::new();
        for (file, left_out) in files.iter().filter(|(_, left_out)| !left_out.is_empty()) {
            let path = file.path.strip_prefix(&self.project.root).unwrap_or(&file.path).display();
            let changed = if file.status == TrustStatus::Modified { ", which has changed" } else { "" };
            parts.push(format!("{} in {path}{changed}", some_of(left_out, ", ")));
        }
        if parts.is_empty() {
            return None;
        }
        Some(format!(
            "Until you trust {}, these of its settings are left out: {}. Run `threadkeep trust` there to review them.",
            self.project.root.display(),
            some_of(&parts, "; ")
        ))
    }
}

fn describe_hook(Hook { about, .. }: &Hook) -> String {
    let command = about.command.split_whitespace().collect::<Vec<_>>().join(" ");
    let start = &command[..command.floor_char_boundary(MAX_COMMAND_BYTES)];
    let rest = if start.len() < command.len() { "…" } else { "" };
    format!("hook {}: {start}{rest}", about.event_name.name())
}

fn some_of(names: &[String], separator: &str) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(separator), rest.len()),
        _ => names.join(separator),
    }
}

fn describe(project: &Project, files: Vec<(ProjectFile, Vec<String>)>) -> ProjectTrustResponse {
    let hashes: Vec<_> = files.iter().map(|(file, _)| (&file.path, &file.hash)).collect();
    let hash = crate::describe::version(&format!("{hashes:?}"));
    let entry = |(ProjectFile { path, text, status, .. }, left_out)| ProjectFileTrust {
        path,
        status,
        text,
        left_out,
    };
    let files: Vec<_> = files.into_iter().map(entry).collect();
    let needs_trust = files.iter().any(|file| !file.left_out.is_empty());
    ProjectTrustResponse { project: project.root.clone(), needs_trust, hash, files }
}

/// Trusts the files and the hooks that apply in `sources.project` as they are now, or takes back all trust in that project.
pub fn set_trust(
    sources: &Sources,
    trusted: bool,
    expected_hash: Option<&str>,
) -> Result<ProjectTrustResponse, EditError> {
    let config = Config::load(sources.clone())?;
    let (project, files) = (&config.project, config.project_files()?);
    if expected_hash.is_some_and(|expected| expected != describe(project, files.clone()).hash) {
        return Err(EditError::VersionConflict);
    }
    let own_hooks = config.hooks.all.iter().filter(|hook| hook.about.source == HookSource::Project);
    let mut edits: Vec<_> = own_hooks.map(|hook| hook.trust_edit(trusted)).collect();
    if trusted && project.is_distrusted {
        let key_path = join_key(&["projects", &project.root.to_string_lossy(), "trust_level"]);
        edits.push(ConfigEdit { key_path, value: "trusted".into(), merge_strategy: MergeStrategy::Replace });
    }
    if !edits.is_empty() {
        edit::write(sources, &ConfigBatchWriteParams { edits, ..Default::default() })?;
    }
    record(&config, trusted.then_some(&files))?;
    Ok(Config::load(sources.clone())?.project_trust()?)
}

/// Codex's clients answer their own question about a folder by writing its `trust_level`.
pub(crate) fn trust_as_edited(sources: &Sources, edit: &ConfigEdit) -> Result<(), EditError> {
    let path = split_key(&edit.key_path).map_err(EditError::Invalid)?;
    // A client that writes the whole table back has asked about none of it.
    if path.len() == 1 && edit.merge_strategy == MergeStrategy::Replace {
        return Ok(());
    }
    for (folder, entry) in nest(path, edit.value.clone())["projects"].as_object().into_iter().flatten() {
        let sources = Sources { project: Some(folder.into()), ..sources.clone() };
        // A project whose files do not load gains nothing, and says why when a thread starts in it.
        let Ok(config) = Config::load(sources) else { continue };
        let Ok(files) = config.project_files() else { continue };
        record(&config, (entry["trust_level"] == "trusted").then_some(&files))?;
    }
    Ok(())
}

/// Adds `files` to those trusted in the project. `None` removes them all.
fn record(config: &Config, files: Option<&Vec<(ProjectFile, Vec<String>)>>) -> Result<(), EditError> {
    let project = &config.project;
    let failed = |error: ConfigError| EditError::Invalid(error.to_string());
    Home::at(&config.home).create().map_err(|error| EditError::Io { file: config.home.clone(), error })?;
    let key = |path: &Path| path.to_string_lossy().into_owned();
    let change = |projects: &mut Table| {
        let Some(files) = files else {
            for root in std::iter::once(&project.root).chain(&project.main_checkout) {
                projects.remove(&key(root));
            }
            return;
        };
        let known = projects.get(&key(&project.root)).and_then(Value::as_object);
        let mut known = known.cloned().unwrap_or_default();
        for (file, _) in files {
            let relative = file.path.strip_prefix(&project.root).unwrap_or(&file.path);
            known.insert(key(relative), file.hash.clone().into());
        }
        projects.insert(key(&project.root), known.into());
    };
    store(&config.home).edit(change).map_err(failed)
}
