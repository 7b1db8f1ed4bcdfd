//! Finds the secrets of a thread: in its client's environment, and in its workspace's `.env` files.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use threadkeep_config::{Config, Env, holds_password, looks_secret};
use threadkeep_sandbox::Policy;

use super::{MASK_START, Secrets};

const MAX_SECRETS: usize = 4_000;
/// Of a longer line of a value, only this much is matched.
pub(super) const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 200;
/// The search for `.env` files goes this many folders down, and looks at this many names.
const MAX_SEARCH_DEPTH: usize = 3;
const MAX_SEARCHED_NAMES: usize = 4_000;
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(60);

const USUAL_FILES: [&str; 2] = [".env", ".env.local"];
/// Files with these in their names hold placeholders, which the model needs to see.
const TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];
const SKIPPED_FOLDERS: [&str; 5] = ["node_modules", "target", "vendor", "venv", "__pycache__"];
/// A name that ends like this holds a place, such as `AUTH_URL`, and not the secret itself.
const PLACE_ENDINGS: [&str; 9] =
    ["_DIR", "_DOMAIN", "_ENDPOINT", "_FILE", "_HOST", "_PATH", "_SOCK", "_URI", "_URL"];

/// Collects secrets over a thread's life. One that is changed or removed stays masked.
#[derive(Default)]
pub struct SecretFinder {
    replacements: BTreeMap<String, String>,
    secrets: Secrets,
    files: BTreeSet<PathBuf>,
    last_search: Option<(PathBuf, Instant)>,
}

impl SecretFinder {
    /// Has the `.env` files read that a script may use: those in its folder, and those that it names.
    pub fn expect_script(&mut self, script: &str, folder: &Path) {
        let words = script.split(|c: char| c.is_whitespace() || "'\"<>|&;()=".contains(c));
        for name in words.filter(|word| is_env_file(Path::new(word))).chain(USUAL_FILES) {
            self.add_file(folder.join(name));
        }
    }

    /// Reads everything anew. It blocks.
    pub fn refresh(&mut self, config: &Config, env: &Env, policy: &Policy) -> Secrets {
        let known = self.replacements.len();
        let credentials = config.credential_variables();
        for (name, value) in env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
            self.add_variable(name, value, credentials.contains(&name));
        }
        for (name, value) in &config.shell_environment_policy.set {
            self.add_variable(name, value, false);
        }
        self.search(policy.cwd());
        for path in self.files.clone() {
            let mut bytes = Vec::new();
            let read =
                policy.open_read(&path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            if read.is_ok() {
                for (name, value) in assignments(&encoding_rs::UTF_8.decode(&bytes).0) {
                    self.add_variable(name, value, credentials.contains(&name));
                }
            }
        }
        if self.replacements.len() > known {
            self.secrets = Secrets::new(&self.replacements);
        }
        self.secrets.clone()
    }

    fn add_file(&mut self, path: PathBuf) {
        if self.files.len() < MAX_FILES {
            self.files.insert(path);
        }
    }

    /// Looks through the working directory, nearest folders first, and above it up to the repository's top.
    fn search(&mut self, cwd: &Path) {
        if self
            .last_search
            .as_ref()
            .is_some_and(|(path, at)| path == cwd && at.elapsed() < SEARCH_AGAIN_AFTER)
        {
            return;
        }
        self.last_search = Some((cwd.to_owned(), Instant::now()));
        self.files.retain(|path| path.exists());
        self.expect_script("", cwd);
        let levels_above = cwd.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let above = cwd.ancestors().skip(1).take(levels_above).map(|folder| (folder.to_owned(), 0));
        let mut pending: VecDeque<_> =
            [(cwd.to_owned(), MAX_SEARCH_DEPTH)].into_iter().chain(above).collect();
        let mut names_left = MAX_SEARCHED_NAMES;
        while names_left > 0
            && let Some((folder, depth_left)) = pending.pop_front()
        {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(names_left) {
                names_left -= 1;
                let name = entry.file_name();
                let name = name.to_string_lossy();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if is_env_file(Path::new(&*name)) {
                        self.add_file(entry.path());
                    }
                } else if depth_left > 0 && !name.starts_with('.') && !SKIPPED_FOLDERS.contains(&&*name) {
                    pending.push_back((entry.path(), depth_left - 1));
                }
            }
        }
    }

    fn add_variable(&mut self, name: &str, value: &str, is_credential: bool) {
        let mask = format!("{MASK_START}{name}]");
        if let Some((user, password)) = url_password(value) {
            if is_distinctive(password) {
                self.add(password, mask);
            } else if !password.starts_with('$') {
                self.add(&format!("{user}:{password}@"), format!("{user}:{mask}@"));
            }
            return;
        }
        if !(is_credential || holds_password(value) || is_secret_name(name)) || is_plainly_no_secret(value) {
            return;
        }
        if !is_distinctive(value) {
            // To mask `postgres` everywhere would hide half of a project's code.
            for quote in ["", "\"", "'"] {
                self.add(&format!("{name}={quote}{value}"), format!("{name}={quote}{mask}"));
            }
            return;
        }
        // A key of several lines is written with line ends or with `\n`, and may be shown in part.
        for line in value.split(['\n', '\r']).flat_map(|line| line.split("\\n")).map(str::trim) {
            if is_distinctive(line) && !line.starts_with("-----") {
                self.add(line, mask.clone());
            }
        }
    }

    fn add(&mut self, text: &str, replacement: String) {
        let text = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
        if self.replacements.len() < MAX_SECRETS
            && !text.contains('\n')
            && !self.replacements.contains_key(text)
        {
            self.replacements.insert(text.to_owned(), replacement);
        }
    }
}

fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_env = name.starts_with(".env.") || name.ends_with(".env") || name == ".envrc";
    is_env && !name.split('.').any(|part| TEMPLATES.contains(&part))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_place = PLACE_ENDINGS.iter().any(|ending| name.ends_with(ending)) && !name.contains("WEBHOOK");
    looks_secret(&name) && !is_place && !name.contains("PUBLIC")
}

/// A switch, a count, a reference to another variable, or the path of a file.
fn is_plainly_no_secret(value: &str) -> bool {
    value.len() < 6
        || value.len() < 8 && value.bytes().all(|byte| byte.is_ascii_digit())
        || ["${", "$(", "./", "~/", MASK_START].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && Path::new(value).exists()
}

/// Whether a text is unlikely to occur by chance, as a word or a number would.
fn is_distinctive(text: &str) -> bool {
    let is_word = text.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-. ".contains(&byte));
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    text.len() >= 16 || text.len() >= 8 && !is_word && !is_number
}

/// The user and password of `scheme://user:password@host`.
fn url_password(value: &str) -> Option<(&str, &str)> {
    let (_, rest) = value.split_once("://")?;
    let (login, _) = rest.split(['/', ' ', '\n']).next()?.rsplit_once('@')?;
    login.split_once(':').filter(|(_, password)| !password.is_empty())
}

/// The names and values of a `.env` file as they are written, since that is how they would be shown.
fn assignments(text: &str) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some((name, value)) = line.split_once('=') {
            // A line that is commented out still holds its secret.
            let name = name.trim_start_matches(['#', ' ', '\t']).trim_start_matches("export ").trim();
            let is_name = !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
            let onward = &rest[line.len() - value.trim_start().len()..];
            if is_name && let Some((quoted, after)) = split_quoted(onward) {
                found.push((name, quoted));
                next = after;
            } else if is_name {
                found.push((name, value.split(" #").next().unwrap_or_default().trim()));
            }
        }
        rest = next;
    }
    found
}

/// What stands between the quote that `text` starts with and the one that closes it, and what follows.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| "\"'`".contains(*first))?;
    let inside = &text[1..];
    let (end, _) =
        inside.match_indices(quote).find(|(at, _)| quote != '"' || !inside[..*at].ends_with('\\'))?;
    Some((&inside[..end], &inside[end + 1..]))
}
