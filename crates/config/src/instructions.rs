//! The message that gives the model the user's and the project's AGENTS.md files, and the skills.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::settings::{DEFAULT_DOC_BYTES, DEFAULT_FALLBACK};
use crate::{Config, Open, skills, text};

/// Each name in the spellings that people use. Probing them is cheaper than listing a large folder.
const NAMES: [&str; 6] =
    ["AGENTS.override.md", "agents.override.md", "AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"];
const PREAMBLE: &str = "Standing instructions, from general to specific. Where two disagree the later one \
    wins, and what the user asks for wins over both.";

const FOLDER_PREAMBLE: &str =
    "Your work has reached a folder with instructions of its own. They apply within it.";

/// The AGENTS.md files that apply to a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instructions {
    /// The same for the same files, byte for byte. `None` when there is nothing to say.
    pub text: Option<String>,
    /// What was cut or skipped, and why.
    pub warnings: Vec<String>,
}

struct Document {
    path: PathBuf,
    text: String,
    cut: bool,
}

impl Document {
    fn tagged(&self) -> String {
        let note = if self.cut { "\n[Cut here for length. The file has the rest.]" } else { "" };
        let path = text::escape_path(&self.path);
        format!("<agents_md path=\"{path}\">\n{}{note}\n</agents_md>", text::escape_tags(&self.text))
    }
}

pub fn load(config: &Config, cwd: &Path, open: Open) -> Instructions {
    let mut warnings = Vec::new();
    let documents = documents(config, cwd, open, &mut warnings);
    let mut parts = Vec::from_iter((!documents.is_empty()).then(|| PREAMBLE.to_owned()));
    parts.extend(documents.iter().map(Document::tagged));
    if config.skills.include_instructions != Some(false) {
        parts.extend(skills::discover(config, cwd, open).prompt(&mut warnings));
    }
    Instructions { text: (!parts.is_empty()).then(|| parts.join("\n\n")), warnings }
}

/// The AGENTS.md files that [`load`] would use. It reads no skills.
pub fn sources(config: &Config, cwd: &Path, open: Open) -> Vec<PathBuf> {
    documents(config, cwd, open, &mut Vec::new()).into_iter().map(|document| document.path).collect()
}

/// The files of the project's folders on the way to `paths`, less those that [`load`] gives, each with the text
/// for the model. Together they stay within the limit for a project's instructions.
pub fn along(
    config: &Config,
    cwd: &Path,
    paths: &[PathBuf],
    open: Open,
    warnings: &mut Vec<String>,
) -> Vec<(PathBuf, String)> {
    let Ok(cwd) = cwd.canonicalize() else { return Vec::new() };
    let root = config.project_folders(&cwd).first().map_or(&*cwd, |root| *root);
    let mut folders = BTreeSet::new();
    for path in paths {
        // A path may name a file that is yet to be made, or a pattern.
        let Some(existing) = path.ancestors().find(|path| path.exists()) else { continue };
        if existing == cwd {
            continue;
        }
        let Ok(real) = existing.canonicalize() else { continue };
        let new = real.ancestors().take_while(|folder| folder.starts_with(root) && !cwd.starts_with(folder));
        folders.extend(new.filter(|folder| folder.is_dir()).map(Path::to_owned));
    }
    let names = project_names(config);
    let mut room = config.project_doc_max_bytes;
    let mut found = Vec::new();
    for folder in folders {
        let limit = config.project_doc_max_bytes;
        let Some(mut document) = first(&folder, &names, open, limit, warnings) else { continue };
        fit(std::slice::from_mut(&mut document), limit, warnings);
        // One that does not fit now comes with the next call that reaches it.
        if limit > 0 && document.text.len() <= room {
            room -= document.text.len();
            found.push((document.path.clone(), format!("{FOLDER_PREAMBLE}\n{}", document.tagged())));
        }
    }
    found
}

fn project_names(config: &Config) -> Vec<&str> {
    let fallbacks = config.project_doc_fallback_filenames.iter().map(String::as_str);
    let mut names: Vec<_> = NAMES.into_iter().chain(fallbacks.filter(|name| !name.is_empty())).collect();
    // Only an empty list turns the last resort off.
    if names.len() > NAMES.len() && !names.contains(&DEFAULT_FALLBACK) {
        names.push(DEFAULT_FALLBACK);
    }
    if names.contains(&DEFAULT_FALLBACK) {
        names.extend(["claude.md", "Claude.md", "CLAUDE.MD"]);
    }
    names
}

fn documents(config: &Config, cwd: &Path, open: Open, warnings: &mut Vec<String>) -> Vec<Document> {
    // The user's own file has a limit to itself, so that no repository can crowd it out.
    let own_limit = config.project_doc_max_bytes.max(DEFAULT_DOC_BYTES);
    let mut own = Vec::from_iter(
        config.homes().find_map(|home| first(home, &NAMES, &text::open_own, own_limit, warnings)),
    );
    fit(&mut own, own_limit, warnings);

    let limit = config.project_doc_max_bytes;
    let names = project_names(config);
    let mut project: Vec<Document> = Vec::new();
    if limit > 0 {
        let folders =
            config.project_folders(cwd).into_iter().filter(|folder| config.homes().all(|h| h != *folder));
        project.extend(folders.filter_map(|folder| first(folder, &names, open, limit, warnings)));
    }
    fit(&mut project, limit, warnings);

    own.into_iter().chain(project).collect()
}

/// The first of `names` in `folder` that can be read and is not blank.
fn first(
    folder: &Path,
    names: &[&str],
    open: Open,
    limit: usize,
    warnings: &mut Vec<String>,
) -> Option<Document> {
    // Enough for `limit` bytes of text even in UTF-16 with CRLF.
    let most = limit.saturating_mul(4).saturating_add(8);
    let present = names.iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok());
    for path in present {
        match open(&path).and_then(|file| text::read_start(file, most)) {
            Ok((bytes, cut)) => match text::decode(&bytes).trim() {
                "" => {}
                text if text.contains('\0') => {
                    warnings.push(format!("{} was skipped: it is not text", path.display()))
                }
                found => {
                    warnings.extend(text::garbled(&path, &bytes, cut));
                    return Some(Document { text: found.to_owned(), path, cut });
                }
            },
            Err(error) => warnings.push(format!("{} was skipped: {error}", path.display())),
        }
    }
    None
}

/// Each file has an equal share of the limit, and what a short one leaves over goes to the longer.
fn fit(documents: &mut [Document], limit: usize, warnings: &mut Vec<String>) {
    let mut room = limit;
    let mut shortest_first: Vec<_> = documents.iter_mut().collect();
    shortest_first.sort_by_key(|document| document.text.len());
    for (files_left, document) in (1..=shortest_first.len()).rev().zip(shortest_first) {
        let share = room / files_left;
        if document.text.len() > share {
            let fitting = &document.text[..document.text.floor_char_boundary(share)];
            // At the end of a line, unless that wastes much: half a rule can say the opposite.
            let end = fitting.rfind('\n').filter(|end| fitting.len() - end < 1024).unwrap_or(fitting.len());
            document.text.truncate(end);
            document.cut = true;
        }
        room -= document.text.len();
        if document.cut {
            warnings.push(format!(
                "{} was cut to its first {} bytes, because the instructions pass the limit of {limit}; shorten \
                 them or raise project_doc_max_bytes",
                document.path.display(),
                document.text.len(),
            ));
        }
    }
}

#[cfg(test)]
mod tests;
