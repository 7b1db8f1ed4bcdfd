//! A project's own settings, in the `.codex` and `.threadkeep` folders from its root down to a thread's directory.
//!
//! Whoever wrote the repository wrote these. What restricts applies at once, and the rest only while the user
//! trusts the file's content.

pub(crate) mod narrow;
#[cfg(test)]
mod tests;
mod trust;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use threadkeep_protocol::TrustStatus;

pub use self::trust::set_trust;
pub(crate) use self::trust::trust_as_edited;
use crate::layers::{Layer, MAX_FILE_BYTES, Origin, Table, merge, setter};
use crate::load::{FILE_NAME, deserialize, same_file};
use crate::{Config, ConfigError, Sources, keys, permissions, restrictions, text, unusable, unused};

const FOLDER_NAMES: [&str; 2] = [".codex", ".threadkeep"];
const MAX_FILES_IN_FOLDER: usize = 500;

/// No project sets these, trusted or not: they say where the user's keys go, or whom to trust.
const USERS_ALONE: [&str; 11] = [
    "chatgpt_base_url",
    "daemon",
    "model_provider",
    "model_providers",
    "openai_base_url",
    "oss_provider",
    "profile",
    "profiles",
    "project_root_markers",
    "projects",
    "waived_restrictions",
];

/// The project that settings were loaded for. The default has no files.
#[derive(Clone, Default)]
pub struct Project {
    /// The real path.
    pub root: PathBuf,
    /// For the user: the keys in its files that have no effect.
    pub(crate) warnings: Vec<String>,
    pub(crate) unused: Vec<String>,
    /// The `.codex` and `.threadkeep` folders that exist, from the root down.
    pub(crate) folders: Vec<PathBuf>,
    /// The main checkout, if the root is a linked worktree of one.
    pub(crate) main_checkout: Option<PathBuf>,
    /// The user's settings have `trust_level = "untrusted"` for it, which outweighs any trust in its files.
    pub(crate) is_distrusted: bool,
    /// The hash of each trusted file, by its path from the root. A worktree has its main checkout's too.
    trusted: Vec<(PathBuf, String)>,
    /// The `[hooks]` of each config.toml that has some. Each hook has its own trust.
    pub(crate) inline_hooks: Vec<(PathBuf, Value)>,
    /// Each config.toml, and its keys that wait for trust.
    settings: Vec<(ProjectFile, Vec<String>)>,
}

/// The kinds of file that a project has a folder of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProjectFileKind {
    Rules,
    Roles,
}

/// A project's file as it was when its trust was judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProjectFile {
    pub path: PathBuf,
    pub text: String,
    pub status: TrustStatus,
    hash: String,
}

impl ProjectFile {
    pub fn is_trusted(&self) -> bool {
        self.status == TrustStatus::Trusted
    }
}

/// The user's settings that say where a project starts, and whether it is distrusted.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub(crate) struct Boundaries {
    project_root_markers: Vec<String>,
    projects: BTreeMap<PathBuf, ProjectEntry>,
}

impl Default for Boundaries {
    fn default() -> Self {
        Self { project_root_markers: Config::default().project_root_markers, projects: BTreeMap::new() }
    }
}

/// One `[projects."PATH"]` table.
#[derive(Clone, Deserialize)]
pub(crate) struct ProjectEntry {
    trust_level: Option<TrustLevel>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum TrustLevel {
    Trusted,
    Untrusted,
}

/// Whether the nearest of `projects` that holds `cwd` is marked untrusted.
pub(crate) fn is_distrusted(projects: &BTreeMap<PathBuf, ProjectEntry>, cwd: &Path) -> bool {
    let untrusted = |project: &ProjectEntry| project.trust_level == Some(TrustLevel::Untrusted);
    if !projects.values().any(untrusted) {
        return false;
    }
    let cwd = real(cwd);
    let marks = projects.iter().map(|(path, project)| (real(path), untrusted(project)));
    marks.filter(|(path, _)| cwd.starts_with(path)).max().is_some_and(|(_, untrusted)| untrusted)
}

pub(crate) fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The folders from the project's root down to `cwd`; only `cwd` outside a project.
pub(crate) fn folders_down_to<'a>(cwd: &'a Path, root_markers: &[String]) -> Vec<&'a Path> {
    let is_root = |folder: &Path| root_markers.iter().any(|name| is_marker(&folder.join(name)));
    let depth = cwd.ancestors().position(is_root).unwrap_or(0);
    let mut folders: Vec<_> = cwd.ancestors().take(depth + 1).collect();
    folders.reverse();
    folders
}

/// Git passes over a `.git` folder with no `HEAD`, such as the one that Codex's sandbox may leave in /tmp.
fn is_marker(path: &Path) -> bool {
    if path.ends_with(".git") && path.is_dir() {
        path.join("HEAD").symlink_metadata().is_ok()
    } else {
        path.exists()
    }
}

impl Project {
    /// Finds the project that holds `cwd`, and puts its layers among the user's, under `-c` and the thread's own.
    pub(crate) fn load(sources: &Sources, cwd: &Path, layers: &mut Vec<Layer>) -> Result<Self, ConfigError> {
        let mut users = Table::new();
        for layer in layers.iter() {
            let wanted = layer.values.iter().filter(|(key, _)| key.starts_with("project"));
            merge(&mut users, &wanted.map(|(key, value)| (key.clone(), value.clone())).collect());
        }
        let mut project = Self::find(sources, cwd, &deserialize(&Value::Object(users), layers)?)?;
        let is_session = |layer: &Layer| matches!(layer.origin, Origin::Flags | Origin::Thread);
        let session = layers.split_off(layers.iter().position(is_session).unwrap_or(layers.len()));
        for folder in project.folders.clone() {
            if let Some(file) = project.read(folder.join(FILE_NAME))? {
                let layer = project.layer(sources, file, layers)?;
                layers.push(layer);
            }
        }
        layers.extend(session);
        Ok(project)
    }

    fn find(sources: &Sources, cwd: &Path, boundaries: &Boundaries) -> Result<Self, ConfigError> {
        let cwd = real(cwd);
        let path = folders_down_to(&cwd, &boundaries.project_root_markers);
        let mut project = Self { root: path[0].to_owned(), ..Self::default() };
        project.folders = path.iter().flat_map(|folder| FOLDER_NAMES.map(|name| folder.join(name))).collect();
        project.folders.retain(|folder| folder.is_dir());
        if project.folders.is_empty() {
            return Ok(project);
        }
        // In the user's home folder, these are the user's own settings.
        let env = sources.env.at(&sources.cwd);
        let mut homes = vec![sources.home.clone()];
        homes.extend(env.codex_home());
        homes.extend(env.path("HOME").iter().flat_map(|home| FOLDER_NAMES.map(|name| home.join(name))));
        project.folders.retain(|folder| !homes.iter().any(|home| same_file(home, folder)));
        project.is_distrusted = is_distrusted(&boundaries.projects, &cwd);
        project.main_checkout = trust::main_checkout(&project.root);
        if !project.is_distrusted {
            project.trusted = trust::read(&sources.home, &project)?;
        }
        Ok(project)
    }

    /// What applies of one config.toml, on top of the layers `below` it.
    fn layer(&mut self, sources: &Sources, file: ProjectFile, below: &[Layer]) -> Result<Layer, ConfigError> {
        let mut layer = Layer::parse(Origin::Project(file.path.clone()), &file.text)?;
        for key in USERS_ALONE {
            if layer.values.remove(key).is_some() {
                let place = layer.place(&[key]);
                self.warnings.push(format!(
                    "{place}: `{key}` has no effect in a project; set it in your own {FILE_NAME}"
                ));
            }
        }
        self.inline_hooks.extend(layer.values.remove("hooks").map(|hooks| (file.path.clone(), hooks)));
        self.warnings.extend(keys::check(&layer)?);
        self.unused.extend(unused::warning(&layer));
        self.warnings.extend(unusable::remove(&mut layer, &sources.home));
        let profiles = permissions::profiles(below.iter().chain([&layer]));
        self.warnings.extend(permissions::translate(&mut layer, &profiles));
        layer.resolve_paths(&sources.cwd, sources.env.get_os("HOME").map(Path::new));
        restrictions::translate(&mut layer.values);
        // A restriction with a slip in its value must not pass for something to leave out.
        let restricting = layer.values.iter().filter(|(key, _)| keys::is_restricting(key));
        let restricting = restricting.map(|(key, value)| (key.clone(), value.clone())).collect();
        deserialize::<Config>(&Value::Object(restricting), std::slice::from_ref(&layer))?;

        let mut base = Table::new();
        below.iter().for_each(|layer| merge(&mut base, &layer.values));
        let mut left_out = Vec::new();
        if file.is_trusted() {
            narrow::keep_denials(&mut layer.values, &base);
        } else {
            (layer.values, left_out) = narrow::split(&layer.values, &base);
        }
        self.settings.push((file, left_out));
        Ok(layer)
    }

    /// The same file in the main checkout, if `path` is a project's file in a linked worktree.
    pub(crate) fn in_main_checkout(&self, path: &Path) -> PathBuf {
        match (&self.main_checkout, path.strip_prefix(&self.root)) {
            (Some(main), Ok(relative)) => main.join(relative),
            _ => path.to_owned(),
        }
    }

    /// The files of one kind, from the root down and then by name.
    pub fn files(&self, kind: ProjectFileKind) -> Result<Vec<ProjectFile>, ConfigError> {
        let (name, extension) = match kind {
            ProjectFileKind::Rules => ("rules", "rules"),
            ProjectFileKind::Roles => ("agents", "toml"),
        };
        let mut files = Vec::new();
        for folder in self.folders.iter().map(|folder| folder.join(name)) {
            for path in files_in(&folder, extension)? {
                files.extend(self.read(path)?);
            }
        }
        Ok(files)
    }

    /// `None` if there is no such file.
    pub(crate) fn read(&self, path: PathBuf) -> Result<Option<ProjectFile>, ConfigError> {
        let Some(text) = read_text(&path)? else { return Ok(None) };
        let hash = crate::describe::version(&text);
        let known = self.trusted.iter().filter(|(relative, _)| self.root.join(relative) == path);
        let status = match known.map(|(_, trusted)| *trusted == hash).max() {
            Some(true) => TrustStatus::Trusted,
            Some(false) => TrustStatus::Modified,
            None => TrustStatus::Untrusted,
        };
        Ok(Some(ProjectFile { path, text, status, hash }))
    }
}

/// The paths in a folder that have this extension, by name.
pub(crate) fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>, ConfigError> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if text::is_absent(&error) => return Ok(Vec::new()),
        Err(error) => return Err(ConfigError(format!("cannot read {}: {error}", folder.display()))),
    };
    let paths = entries.flatten().map(|entry| entry.path());
    let wanted =
        paths.filter(|path| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension)));
    let mut paths: Vec<_> = wanted.take(MAX_FILES_IN_FOLDER + 1).collect();
    if paths.len() > MAX_FILES_IN_FOLDER {
        return Err(ConfigError(format!("{} has more than {MAX_FILES_IN_FOLDER} files", folder.display())));
    }
    paths.sort();
    Ok(paths)
}

/// `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    match text::open_own(path).and_then(|file| text::read_whole(file, MAX_FILE_BYTES)) {
        Ok(bytes) => Ok(Some(text::decode(&bytes))),
        Err(error) if text::is_absent(&error) => Ok(None),
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
    }
}

impl Config {
    /// `file:line` of a top-level key, if the value in force is the project's.
    pub fn set_by_project(&self, key: &str) -> Option<String> {
        let layer = setter(&self.layers, &[key])?;
        matches!(layer.origin, Origin::Project(_)).then(|| layer.place(&[key]))
    }
}
