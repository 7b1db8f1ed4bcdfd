//! The places that settings come from, each read into a JSON object, and how they merge.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{ConfigError, text};

/// A TOML table, held as JSON.
pub(crate) type Table = Map<String, Value>;

pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_KEY_DEPTH: usize = 16;

/// Settings that name files, which are relative to the file that sets them.
const PATHS: [&[&str]; 6] = [
    &["model_instructions_file"],
    &["sandbox_workspace_write", "writable_roots"],
    &["sandbox_paths", "hide"],
    &["sandbox_paths", "reveal"],
    &["skills", "config", "path"],
    &["worktree", "root"],
];

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    /// Codex's file for the whole machine.
    System(PathBuf),
    /// The user's file for Codex.
    Codex(PathBuf),
    /// Our own config.toml.
    User(PathBuf),
    Profile(PathBuf, String),
    /// A config.toml that came with the repository.
    Project(PathBuf),
    Flags,
    Thread,
}

impl Origin {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::System(file)
            | Self::Codex(file)
            | Self::User(file)
            | Self::Profile(file, _)
            | Self::Project(file) => Some(file),
            Self::Default | Self::Flags | Self::Thread => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::System(file) | Self::Codex(file) | Self::User(file) | Self::Project(file) => {
                file.display().fmt(f)
            }
            Self::Profile(file, name) => write!(f, "profile {name} in {}", file.display()),
            Self::Flags => f.write_str("-c"),
            Self::Thread => f.write_str("the thread's config"),
        }
    }
}

/// The settings from one source, such as a file, a profile or the `-c` flags.
#[derive(Clone)]
pub(crate) struct Layer {
    pub origin: Origin,
    pub values: Table,
    /// The file, kept to find a key's line.
    pub text: Arc<str>,
    /// The table of the file that holds `values`.
    prefix: Vec<String>,
}

impl Layer {
    /// `None` if there is no such file.
    pub fn read(path: PathBuf, origin: impl FnOnce(PathBuf) -> Origin) -> Result<Option<Self>, ConfigError> {
        match text::open_own(&path).and_then(|file| text::read_whole(file, MAX_FILE_BYTES)) {
            Ok(bytes) => Self::parse(origin(path), &text::decode(&bytes)).map(Some),
            Err(error) if text::is_absent(&error) => Ok(None),
            Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn parse(origin: Origin, text: &str) -> Result<Self, ConfigError> {
        // The parser's own message quotes the line, which may hold a key.
        let values = toml::from_str(text).map_err(|error| {
            let place = place(&origin, text, error.span().map(|span| span.start));
            ConfigError(format!("{place}: this is not valid TOML: {}", error.message()))
        })?;
        Ok(Self { origin, values, text: text.into(), prefix: Vec::new() })
    }

    /// `key=value` strings. A value that is not TOML is a string, so `model=o3` needs no quotes.
    pub fn from_flags(flags: &[String]) -> Result<Self, ConfigError> {
        let pairs = flags.iter().map(|flag| {
            let (key, value) = flag
                .split_once('=')
                .ok_or_else(|| ConfigError(format!("-c takes key=value, and `{flag}` has no `=`")))?;
            let parsed =
                toml::de::ValueDeserializer::parse(value.trim()).and_then(serde::Deserialize::deserialize);
            Ok((key, parsed.unwrap_or_else(|_| value.trim().trim_matches(['"', '\'']).into())))
        });
        Self::from_pairs(Origin::Flags, pairs)
    }

    pub fn from_thread(config: &Table) -> Result<Self, ConfigError> {
        Self::from_pairs(Origin::Thread, config.iter().map(|(key, value)| Ok((key.as_str(), value.clone()))))
    }

    fn from_pairs<'a>(
        origin: Origin,
        pairs: impl Iterator<Item = Result<(&'a str, Value), ConfigError>>,
    ) -> Result<Self, ConfigError> {
        let mut values = Table::new();
        for pair in pairs {
            let (key, value) = pair?;
            let path = split_key(key).map_err(|why| ConfigError(format!("{origin}: {why}")))?;
            if let Value::Object(table) = nest(path, value) {
                merge(&mut values, &table);
            }
        }
        Ok(Self { origin, values, text: "".into(), prefix: Vec::new() })
    }

    /// This file's `[profiles.NAME]`, as a layer of its own.
    pub fn profile(&self, name: &str) -> Option<Self> {
        Some(Self {
            origin: self
                .origin
                .file()
                .map_or(self.origin.clone(), |f| Origin::Profile(f.into(), name.into())),
            values: get(&self.values, &["profiles", name])?.as_object()?.clone(),
            text: self.text.clone(),
            prefix: vec!["profiles".into(), name.into()],
        })
    }

    pub fn is_part_of_a_file(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// Expands `~`, and makes paths absolute.
    pub fn resolve_paths(&mut self, cwd: &Path, user_home: Option<&Path>) {
        let base = self.origin.file().and_then(Path::parent).unwrap_or(cwd);
        for path in PATHS {
            if let Some(value) = self.values.get_mut(path[0]) {
                resolve(value, &path[1..], &|text| base.join(expand_home(text, user_home)));
            }
        }
    }

    /// `file:line` of the key at `path`.
    pub fn place(&self, path: &[impl AsRef<str>]) -> String {
        self.places()(&path.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// [`Layer::place`] for many keys, with one parse.
    pub fn places(&self) -> impl Fn(&[&str]) -> String {
        let root = toml::de::DeTable::parse(&self.text).ok();
        move |path| {
            let mut table = root.as_ref().map(toml::Spanned::get_ref);
            let mut offset = None;
            for name in self.prefix.iter().map(String::as_str).chain(path.iter().copied()) {
                let Some((key, value)) = table.and_then(|table| table.get_key_value(name)) else { break };
                offset = Some(key.span().start);
                table = value.get_ref().as_table();
            }
            place(&self.origin, &self.text, offset)
        }
    }
}

fn place(origin: &Origin, text: &str, offset: Option<usize>) -> String {
    match (origin.file(), offset) {
        (Some(file), Some(offset)) => {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            format!("{}:{line}", file.display())
        }
        _ => origin.to_string(),
    }
}

fn resolve(value: &mut Value, path: &[&str], absolute: &dyn Fn(&str) -> PathBuf) {
    match (value, path) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| resolve(item, path, absolute)),
        (Value::String(text), []) => *text = absolute(text).to_string_lossy().into_owned(),
        (Value::Object(table), [key, rest @ ..]) => {
            if let Some(value) = table.get_mut(*key) {
                resolve(value, rest, absolute);
            }
        }
        _ => {}
    }
}

pub(crate) fn expand_home(path: &str, user_home: Option<&Path>) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), user_home) {
        (Ok(rest), Some(home)) => home.iter().chain(rest).collect(),
        _ => path.into(),
    }
}

/// The parts of a dotted key. Clients quote a part that holds a dot, and seldom any other.
pub(crate) fn split_key(key: &str) -> Result<Vec<String>, String> {
    let parts: Vec<String> = match toml_edit::Key::parse(key) {
        Ok(parts) => parts.iter().map(|part| part.get().to_owned()).collect(),
        Err(_) => key.trim().split('.').map(str::to_owned).collect(),
    };
    if parts.len() > MAX_KEY_DEPTH || parts.iter().any(String::is_empty) {
        return Err(format!("`{key}` is not a key; write one such as `model` or `checkpoints.enabled`"));
    }
    Ok(parts)
}

pub(crate) fn join_key(path: &[impl AsRef<str>]) -> String {
    let parts: Vec<String> = path.iter().map(|part| toml_edit::Key::new(part.as_ref()).to_string()).collect();
    parts.join(".")
}

pub(crate) fn nest(path: Vec<String>, value: Value) -> Value {
    path.into_iter().rfold(value, |value, key| Value::Object(Table::from_iter([(key, value)])))
}

pub(crate) fn get<'a>(table: &'a Table, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(table.get(first.as_ref())?, |value, key| value.get(key.as_ref()))
}

/// The layer whose value for `path` is in force.
pub(crate) fn setter<'a>(layers: &'a [Layer], path: &[impl AsRef<str>]) -> Option<&'a Layer> {
    layers.iter().rfind(|layer| get(&layer.values, path).is_some())
}

/// `file:line` of the value in force at `path`.
pub(crate) fn place_in(layers: &[Layer], path: &[impl AsRef<str>]) -> String {
    setter(layers, path).map_or_else(|| "config.toml".to_owned(), |layer| layer.place(path))
}

/// Tables merge key by key, anything else replaces, and a null says nothing.
pub(crate) fn merge(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (_, Value::Null) => {}
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, Value::Object(over)) => {
                let mut table = Table::new();
                merge(&mut table, over);
                base.insert(key.clone(), Value::Object(table));
            }
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}
