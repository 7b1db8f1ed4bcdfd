//! The message that gives the model the user's and the project's AGENTS.md files, and the skills.

use std::path::{Path, PathBuf};

use crate::settings::DEFAULT_DOC_BYTES;
use crate::{Config, Open, skills, text};

/// Each name in the spellings that people use. Probing them is cheaper than listing a large folder.
const NAMES: [&str; 6] =
    ["AGENTS.override.md", "agents.override.md", "AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"];
const PREAMBLE: &str = "Standing instructions, from general to specific. Where two disagree the later one \
    wins, and what the user asks for wins over both.";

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

pub fn load(config: &Config, cwd: &Path, open: Open) -> Instructions {
    let mut warnings = Vec::new();
    let documents = documents(config, cwd, open, &mut warnings);
    let mut parts = Vec::from_iter((!documents.is_empty()).then(|| PREAMBLE.to_owned()));
    for Document { path, text, cut } in &documents {
        let note = if *cut { "\n[Cut here for length. The file has the rest.]" } else { "" };
        let (path, text) = (text::escape_path(path), text::escape_tags(text));
        parts.push(format!("<agents_md path=\"{path}\">\n{text}{note}\n</agents_md>"));
    }
    if config.skills.include_instructions != Some(false) {
        parts.extend(skills::discover(config, cwd, open).prompt(&mut warnings));
    }
    Instructions { text: (!parts.is_empty()).then(|| parts.join("\n\n")), warnings }
}

/// The AGENTS.md files that [`load`] would use. It reads no skills.
pub fn sources(config: &Config, cwd: &Path, open: Open) -> Vec<PathBuf> {
    documents(config, cwd, open, &mut Vec::new()).into_iter().map(|document| document.path).collect()
}

fn documents(config: &Config, cwd: &Path, open: Open, warnings: &mut Vec<String>) -> Vec<Document> {
    // The user's own file has a limit to itself, so that no repository can crowd it out.
    let own_limit = config.project_doc_max_bytes.max(DEFAULT_DOC_BYTES);
    let mut own = Vec::from_iter(
        config.homes().find_map(|home| first(home, &NAMES, &text::open_own, own_limit, warnings)),
    );
    fit(&mut own, own_limit, warnings);

    let limit = config.project_doc_max_bytes;
    let fallbacks = config.project_doc_fallback_filenames.iter().map(String::as_str);
    let names: Vec<&str> = NAMES.into_iter().chain(fallbacks.filter(|name| !name.is_empty())).collect();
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
                text => return Some(Document { text: text.to_owned(), path, cut }),
            },
            Err(error) => warnings.push(format!("{} was skipped: {error}", path.display())),
        }
    }
    None
}

/// Cuts from the end of the most general file first.
fn fit(documents: &mut [Document], limit: usize, warnings: &mut Vec<String>) {
    let mut room = limit;
    for document in documents.iter_mut().rev() {
        if document.text.len() > room {
            let fitting = &document.text[..document.text.floor_char_boundary(room)];
            // At the end of a line, unless that wastes much: half a rule can say the opposite.
            let end = fitting.rfind('\n').filter(|end| fitting.len() - end < 1024).unwrap_or(fitting.len());
            document.text.truncate(end);
            document.cut = true;
        }
        room = if document.cut { 0 } else { room - document.text.len() };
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
