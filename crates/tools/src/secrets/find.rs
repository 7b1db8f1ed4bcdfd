//! Finds the secrets of a thread: in its client's environment, its workspace's `.env` files and git's remotes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use threadkeep_config::{Config, Env, holds_password, looks_secret};
use threadkeep_sandbox::{Policy, git};

use super::{MASK_START, Secrets};

const MAX_SECRETS: usize = 4_000;
/// A longer line of a value is matched in pieces of this size.
pub(super) const MAX_VALUE_BYTES: usize = 8 << 10;
/// A user in a URL whose name is this long is a token.
const MIN_TOKEN_BYTES: usize = 32;
const MAX_LOGINS: usize = 64;
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_FILES: usize = 200;
/// The search for `.env` files goes this many folders down, and looks at this many names.
const MAX_SEARCH_DEPTH: usize = 3;
const MAX_SEARCHED_NAMES: usize = 4_000;
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(60);

const USUAL_FILES: [&str; 2] = [".env", ".env.local"];
/// A remote's address in this file may hold a token, which `git remote -v` prints.
const GIT_SETTINGS: &str = "config";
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

/// A variable of an environment or of a `.env` file.
#[derive(Clone, Copy)]
struct Variable<'a> {
    name: &'a str,
    value: &'a str,
    /// What a file has from the start of the name to the start of the value.
    lead: Option<&'a str>,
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
            self.add_variable(Variable { name, value, lead: None }, &credentials);
        }
        for (name, value) in &config.shell_environment_policy.set {
            self.add_variable(Variable { name, value, lead: None }, &credentials);
        }
        self.search(policy.cwd());
        for path in self.files.clone() {
            let mut bytes = Vec::new();
            let read =
                policy.open_read(&path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            if read.is_err() {
                continue;
            }
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            if path.ends_with(GIT_SETTINGS) {
                for (user, password) in url_logins(&text) {
                    self.add_login(user, password, &format!("{MASK_START}GIT_REMOTE]"));
                }
            } else {
                for variable in assignments(&text) {
                    self.add_variable(variable, &credentials);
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
        let git_dir = |folder: &Path| threadkeep_sandbox::git::directories(&folder.join(".git")).pop();
        if let Some(git_dir) = cwd.ancestors().find_map(git_dir) {
            self.add_file(git_dir.join(GIT_SETTINGS));
        }
        self.files.retain(|path| path.exists());
        self.expect_script("", cwd);
        let top = git::repository_around(cwd).unwrap_or(cwd);
        let above = cwd.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
        let above = above.map(|folder| (folder.to_owned(), 0));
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

    /// `credentials` names the variables that are secret whatever they look like.
    fn add_variable(&mut self, variable: Variable, credentials: &[&str]) {
        let Variable { name, value, .. } = variable;
        let mask = format!("{MASK_START}{name}]");
        let mut without_logins = value.to_owned();
        for (user, password) in url_logins(value) {
            self.add_login(user, password, &mask);
            without_logins = without_logins.replacen(&format!("{user}:{password}@"), "", 1);
        }
        // The rest of a URL is a place, which the model needs to see.
        let is_url_with_login = starts_with_scheme(value) && without_logins != value;
        let has_secret_name = credentials.contains(&name) || is_secret_name(name);
        let is_secret = holds_password(&without_logins) || has_secret_name && !is_url_with_login;
        if is_secret && !is_plainly_no_secret(value) {
            self.add_value(variable, &mask);
        }
    }

    fn add_login(&mut self, user: &str, password: &str, mask: &str) {
        let mut shown_user = user;
        if user.len() >= MIN_TOKEN_BYTES && !is_reference(user) {
            self.add(user, mask.to_owned());
            shown_user = mask;
        }
        if is_reference(password) {
            return;
        }
        if is_distinctive(password) {
            self.add(password, mask.to_owned());
        } else {
            self.add(&format!("{user}:{password}@"), format!("{shown_user}:{mask}@"));
        }
    }

    fn add_value(&mut self, Variable { name, value, lead }: Variable, mask: &str) {
        // A key of several lines is written with line ends, with `\n` or with neither, and may be shown in part.
        let lines = value.split(['\n', '\r']).flat_map(|line| line.split("\\n"));
        let parts = lines.flat_map(|line| line.split("-----")).map(str::trim);
        let is_label = |part: &str| part.starts_with("BEGIN ") || part.starts_with("END ");
        let parts: Vec<&str> = parts.filter(|part| is_distinctive(part) && !is_label(part)).collect();
        if parts.is_empty() {
            // To mask `postgres` everywhere would hide half of a project's code.
            let usual = ["", "\"", "'"].map(|quote| format!("{name}={quote}"));
            for lead in usual.iter().map(String::as_str).chain(lead) {
                self.add(&format!("{lead}{value}"), format!("{lead}{mask}"));
            }
        }
        for part in parts {
            self.add(part, mask.to_owned());
        }
    }

    fn add(&mut self, mut text: &str, replacement: String) {
        // A short last piece is left, as it could be any word.
        while self.replacements.len() < MAX_SECRETS && !text.contains('\n') {
            let (piece, rest) = text.split_at(text.floor_char_boundary(MAX_VALUE_BYTES));
            self.replacements.entry(piece.to_owned()).or_insert_with(|| replacement.clone());
            if !is_distinctive(rest) {
                break;
            }
            text = rest;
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
        || is_reference(value)
        || ["./", "~/", MASK_START].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && Path::new(value).exists()
}

/// `${NAME}`, `$NAME` or `$(command)`, which the project's other files spell too.
fn is_reference(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('$') else { return false };
    let is_name = !rest.starts_with(|first: char| first.is_ascii_digit())
        && rest.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    is_name || rest.starts_with(['{', '('])
}

/// Whether a text is unlikely to occur by chance, as a word or a number would.
fn is_distinctive(text: &str) -> bool {
    let is_word = text.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-. ".contains(&byte));
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    text.len() >= 16 || text.len() >= 8 && !is_word && !is_number
}

fn starts_with_scheme(value: &str) -> bool {
    let is_in_scheme = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte);
    value.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(is_in_scheme))
}

/// The user and password of each `scheme://user:password@host`. A token may stand there with no password.
fn url_logins(value: &str) -> impl Iterator<Item = (&str, &str)> {
    let logins = value.split("://").skip(1).filter_map(|rest| {
        let (login, _) = rest.split(['/', ' ', '\n']).next()?.rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        (!password.is_empty() || user.len() >= MIN_TOKEN_BYTES).then_some((user, password))
    });
    logins.take(MAX_LOGINS)
}

/// The variables of a `.env` file as they are written, since that is how they would be shown.
///
/// Every line is read, even inside quotes, so that one stray quote does not hide the secrets below it.
fn assignments(text: &str) -> Vec<Variable<'_>> {
    let mut found = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some((before, after)) = line.split_once('=') {
            // The name may follow `export`, and a line that is commented out still holds its secret.
            let before = before.trim_end();
            let name_start =
                before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c)).len();
            let mut value_start = line.len() - after.trim_start().len();
            let value = match split_quoted(&rest[value_start..]) {
                Some((quoted, after_quote)) => {
                    value_start += 1;
                    if !quoted.contains('\n') {
                        next = after_quote;
                    }
                    quoted
                }
                None => {
                    // One `export` can set several variables, where other lines have values with spaces.
                    if before.trim_start().starts_with("export ") && after.contains('=') {
                        let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
                        found.extend(pairs.map(|(name, value)| Variable {
                            name,
                            value: value.trim_matches(['"', '\'']),
                            lead: None,
                        }));
                    }
                    without_comment(after).trim()
                }
            };
            let name = &before[name_start..];
            if !name.is_empty() {
                found.push(Variable { name, value, lead: Some(&rest[name_start..value_start]) });
            }
        }
        rest = next;
    }
    found
}

fn without_comment(value: &str) -> &str {
    let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
    &value[..comment.unwrap_or(value.len())]
}

/// What stands between the quote that `text` starts with and the one that closes it, and what follows.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| "\"'`".contains(*first))?;
    let inside = &text[1..];
    let (end, _) =
        inside.match_indices(quote).find(|(at, _)| quote != '"' || !inside[..*at].ends_with('\\'))?;
    Some((&inside[..end], &inside[end + 1..]))
}
