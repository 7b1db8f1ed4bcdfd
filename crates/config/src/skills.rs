//! Skills: folders with a SKILL.md, listed in the prompt and read on demand.

mod front_matter;
mod switch;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use threadkeep_protocol::{SkillErrorInfo, SkillMetadata, SkillScope};

pub use self::switch::set_enabled;
use crate::{Config, ConfigError, Open, text};

const NAMES: [&str; 4] = ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"];
const PROJECT_ROOTS: [&str; 3] = [".threadkeep/skills", ".agents/skills", ".codex/skills"];
/// Codex's file of a skill's settings, beside its SKILL.md.
const POLICY_FILE: &str = "agents/openai.yaml";
const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 4000;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_SKILL_BYTES: usize = 256 * 1024;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
const MIN_LISTED_CHARS: usize = 64;
const MAX_LIST_BYTES: usize = 32 * 1024;

const PREAMBLE: &str = "A skill is a file of instructions for one kind of task. When the user names a skill \
    or the task fits its description, read the file first and follow it. Paths in it are relative to its folder.";

/// The skills that were found for a folder, and those that were skipped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skills {
    /// The project's from the nearest folder up, then the user's.
    pub skills: Vec<SkillMetadata>,
    pub skipped: Vec<SkillErrorInfo>,
    /// The folders and files that the result depends on, those that are missing too.
    pub searched: Vec<PathBuf>,
    /// The skills that only the user may call for.
    explicit: HashSet<PathBuf>,
    warnings: Vec<String>,
}

/// Of two skills with one name, the nearer is used.
pub fn discover(config: &Config, cwd: &Path, open: Open) -> Skills {
    let mut search =
        Search { config, found: Skills::default(), visited: HashSet::new(), named: HashMap::new() };
    let user_home = config.user_home.as_deref();
    for folder in config.project_folders(cwd).into_iter().rev().filter(|folder| Some(*folder) != user_home) {
        for root in PROJECT_ROOTS {
            search.root(&folder.join(root), SkillScope::Repo, open);
        }
    }
    for root in &config.skills.extra_roots {
        search.root(root, SkillScope::User, open);
    }
    search.root(&config.home.join("skills"), SkillScope::User, &text::open_own);
    if let Some(home) = user_home {
        search.root(&home.join(".agents/skills"), SkillScope::User, open);
    }
    if let Some(home) = &config.codex_home {
        search.root(&home.join("skills"), SkillScope::User, &text::open_own);
    }
    search.found
}

/// The skills that a message calls for as `$name`.
pub fn named_in(config: &Config, message: &str, cwd: &Path, open: Open) -> Vec<SkillMetadata> {
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | ':' | '.');
    let words = message.split('$').skip(1).filter_map(|rest| rest.split(|c| !is_in_name(c)).next());
    let names: HashSet<_> = words.map(|word| word.trim_end_matches([':', '.'])).collect();
    if names.iter().all(|name| name.is_empty()) {
        return Vec::new();
    }
    let mut skills = discover(config, cwd, open).skills;
    skills.retain(|skill| skill.enabled && names.contains(skill.name.as_str()));
    skills
}

/// What a `skill` input adds to the user's message. `path` is a SKILL.md or its folder.
pub fn text(config: &Config, name: &str, path: &Path, open: Open) -> Result<String, ConfigError> {
    let path = &skill_file(path).unwrap_or_else(|| path.to_owned());
    let refuse = |why| ConfigError(format!("cannot load skill `{name}` from {}: {why}", path.display()));
    if !is_enabled(config, name, path) {
        return Err(refuse("[[skills.config]] turns it off".to_owned()));
    }
    let own = config.homes().any(|home| path.starts_with(home.join("skills")))
        && !path.components().any(|part| part == Component::ParentDir);
    let file = if own { text::open_own(path) } else { open(path) };
    let bytes = file.and_then(|file| text::read_whole(file, MAX_SKILL_BYTES));
    let body = text::decode(&bytes.map_err(|error| refuse(error.to_string()))?);
    Ok(format!("<skill path=\"{}\">\n{}\n</skill>", text::escape_path(path), text::escape_tags(body.trim())))
}

impl Skills {
    pub(crate) fn prompt(&self, warnings: &mut Vec<String>) -> Option<String> {
        let warn =
            |SkillErrorInfo { path, message }: &_| format!("skill {} was skipped: {message}", path.display());
        warnings.extend(self.skipped.iter().map(warn));
        warnings.extend_from_slice(&self.warnings);
        let is_offered = |skill: &&SkillMetadata| skill.enabled && !self.explicit.contains(&skill.path);
        let offered: Vec<_> = self.skills.iter().filter(is_offered).collect();
        // The start of every description is worth more than all of some.
        let mut max_chars = MAX_DESCRIPTION_CHARS;
        while max_chars > MIN_LISTED_CHARS
            && offered.iter().map(|skill| list_line(skill, max_chars).len()).sum::<usize>() > MAX_LIST_BYTES
        {
            max_chars /= 2;
        }
        let mut list = String::new();
        let mut left_out = Vec::new();
        for skill in offered {
            let line = list_line(skill, max_chars);
            if list.len() + line.len() <= MAX_LIST_BYTES {
                list.push_str(&line);
            } else {
                left_out.push(skill.name.as_str());
            }
        }
        if !left_out.is_empty() {
            warnings.push(format!(
                "the list of skills passes {} KiB, so the model is not told of these: {}; turn some off with \
                 [[skills.config]]",
                MAX_LIST_BYTES / 1024,
                left_out.join(", ")
            ));
        }
        (!list.is_empty()).then(|| format!("<skills>\n{PREAMBLE}\n{list}</skills>"))
    }
}

fn list_line(SkillMetadata { name, description, path, .. }: &SkillMetadata, max_chars: usize) -> String {
    let start: String = description.chars().take(max_chars).collect();
    let rest = if start.len() < description.len() { "…" } else { "" };
    text::escape_tags(&format!("- {name}: {start}{rest} ({})\n", text::escape_path(path)))
}

struct Search<'a> {
    config: &'a Config,
    found: Skills,
    /// Folders and files by device and inode, so that links cause no loop and no double.
    visited: HashSet<(u64, u64)>,
    /// The file and the description of the first skill of each name.
    named: HashMap<String, (PathBuf, String)>,
}

impl Search<'_> {
    fn root(&mut self, root: &Path, scope: SkillScope, open: Open) {
        let mut entries_left = MAX_ENTRIES;
        let mut pending = vec![(root.to_owned(), 0)];
        while let Some((folder, depth)) = pending.pop() {
            let about = fs::metadata(&folder);
            if depth == 0 || about.as_ref().is_ok_and(fs::Metadata::is_dir) {
                self.found.searched.push(folder.clone());
            }
            match about {
                Ok(about) if about.is_dir() && self.visited.insert((about.dev(), about.ino())) => {}
                Err(error) if folder.is_symlink() => {
                    self.skip(folder, format!("its link leads nowhere: {error}"));
                    continue;
                }
                _ => continue,
            }
            if let Some(path) = skill_file(&folder) {
                if let Err(reason) = self.add(&path, scope, open) {
                    self.skip(path, reason);
                }
                if depth > 0 {
                    continue;
                }
            }
            if depth == MAX_DEPTH {
                self.skip(folder, format!("skills are looked for only {MAX_DEPTH} folders deep"));
                continue;
            }
            let mut names: Vec<_> = match fs::read_dir(&folder) {
                Ok(entries) => {
                    entries.flatten().take(entries_left + 1).map(|entry| entry.file_name()).collect()
                }
                Err(error) => {
                    self.skip(folder, error.to_string());
                    continue;
                }
            };
            if names.len() > entries_left {
                self.skip(folder, format!("{} holds over {MAX_ENTRIES} files and folders", root.display()));
                continue;
            }
            entries_left -= names.len();
            names.retain(|name| !name.as_encoded_bytes().starts_with(b".") && name != "node_modules");
            names.sort();
            pending.extend(names.into_iter().rev().map(|name| (folder.join(name), depth + 1)));
        }
    }

    fn add(&mut self, path: &Path, scope: SkillScope, open: Open) -> Result<(), String> {
        self.found.searched.push(path.to_owned());
        let file = open(path).map_err(|error| error.to_string())?;
        if file.metadata().is_ok_and(|about| !self.visited.insert((about.dev(), about.ino()))) {
            return Ok(());
        }
        let (head, is_cut) = text::read_start(file, MAX_HEAD_BYTES).map_err(|error| error.to_string())?;
        self.found.warnings.extend(text::garbled(path, &head, is_cut));
        let matter = front_matter::parse(&text::decode(&head))?;
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let name = one_line(matter.name.as_deref().unwrap_or(&folder), MAX_NAME_CHARS);
        let enabled = is_enabled(self.config, &name, path);
        let description = one_line(&matter.description, MAX_DESCRIPTION_CHARS);
        if enabled {
            match self.named.get(&name) {
                // Installers put a copy in each agent's folder.
                Some((_, first)) if *first == description => return Ok(()),
                Some((first, _)) => return Err(format!("{} has the same name, `{name}`", first.display())),
                None => {}
            }
            self.named.insert(name.clone(), (path.to_owned(), description.clone()));
        }
        if matter.is_explicit || forbids_implicit_use(&path.with_file_name(POLICY_FILE), open) {
            self.found.explicit.insert(path.to_owned());
        }
        self.found.skills.push(SkillMetadata { name, description, path: path.to_owned(), scope, enabled });
        Ok(())
    }

    fn skip(&mut self, path: PathBuf, reason: String) {
        self.found.skipped.push(SkillErrorInfo { path, message: reason });
    }
}

fn forbids_implicit_use(policy: &Path, open: Open) -> bool {
    if !policy.exists() {
        return false;
    }
    let start = open(policy).and_then(|file| text::read_start(file, MAX_HEAD_BYTES));
    start.is_ok_and(|(bytes, _)| front_matter::forbids_implicit_use(&text::decode(&bytes)))
}

fn skill_file(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

/// The last entry of `[[skills.config]]` that names the skill, its file or its folder decides.
fn is_enabled(config: &Config, name: &str, path: &Path) -> bool {
    let is_this = |given: &PathBuf| {
        let file = skill_file(given).unwrap_or_else(|| given.clone());
        file.canonicalize().is_ok_and(|file| path.canonicalize().is_ok_and(|path| path == file))
    };
    let mut switches = config.skills.config.iter();
    switches
        .rfind(|switch| switch.name.as_deref() == Some(name) || switch.path.as_ref().is_some_and(is_this))
        .is_none_or(|switch| switch.enabled)
}

fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(max_chars).collect()
}

#[cfg(test)]
mod tests;
