//! Changes to our config.toml that keep the rest of it as the user wrote it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::Value;
use threadkeep_protocol::{ConfigBatchWriteParams, ConfigWriteResponse, MergeStrategy, WriteStatus};
use toml_edit::{DocumentMut, Item, TableLike};

use crate::describe::{REDACTED, version};
use crate::layers::{Layer, MAX_FILE_BYTES, Origin, get, setter, split_key};
use crate::load::{FILE_NAME, SYSTEM_FOLDER};
use crate::{Config, ConfigError, Sources, project, text};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Why nothing was written.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("only {} can be written", .0.display())]
    OtherFile(PathBuf),
    #[error("the settings changed since they were read; read them again and retry")]
    VersionConflict,
    #[error("nothing was written, because {0}")]
    Invalid(String),
    #[error("cannot update {}: {error}", file.display())]
    Io { file: PathBuf, error: io::Error },
}

impl EditError {
    /// The protocol's `config_write_error_code`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::OtherFile(_) | Self::Io { .. } => "configLayerReadonly",
            Self::VersionConflict => "configVersionConflict",
            Self::Invalid(_) => "configValidationError",
        }
    }
}

impl From<ConfigError> for EditError {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(format!("the settings would not load: {error}"))
    }
}

/// Applies all of the edits or none. A `file_path`, if given, must be our config.toml.
pub fn edit(sources: &Sources, request: &ConfigBatchWriteParams) -> Result<ConfigWriteResponse, EditError> {
    let written = write(sources, request)?;
    request.edits.iter().try_for_each(|edit| project::trust_as_edited(sources, edit))?;
    Ok(written)
}

pub(crate) fn write(
    sources: &Sources,
    request: &ConfigBatchWriteParams,
) -> Result<ConfigWriteResponse, EditError> {
    // A fault in a project's files must not keep the user from changing their own.
    let sources = &Sources { project: None, ..sources.clone() };
    let ours = sources.home.join(FILE_NAME);
    let failed = |error| EditError::Io { file: ours.clone(), error };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&sources.home).map_err(failed)?;
    // The file itself is replaced, so writers take turns on its folder.
    let lock = File::open(&sources.home).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let target = follow_links(&ours);
    if request.file_path.as_ref().is_some_and(|file| follow_links(file) != target) {
        return Err(EditError::OtherFile(ours));
    }
    let old = match text::open_own(&target).and_then(|file| text::read_whole(file, MAX_FILE_BYTES)) {
        Err(error) if text::is_absent(&error) => Vec::new(),
        read => read.map_err(failed)?,
    };
    let old = String::from_utf8(old).map_err(|_| failed(io::Error::other("save it as UTF-8 first")))?;
    let clean = text::decode(old.as_bytes());
    if request.expected_version.as_ref().is_some_and(|expected| *expected != version(&clean)) {
        return Err(EditError::VersionConflict);
    }

    Layer::parse(Origin::User(ours.clone()), &clean)?;
    let mut document: DocumentMut = clean.parse().map_err(|_| failed(io::Error::other("it is not TOML")))?;
    let mut paths = Vec::new();
    // The parser takes a file of comments alone for the end of a file, and would write new keys above it.
    let heading = if document.is_empty() && !clean.is_empty() {
        document = DocumentMut::new();
        format!("{}\n", clean.trim_end())
    } else {
        String::new()
    };
    for edit in &request.edits {
        if edit.value.to_string().contains(REDACTED) {
            return Err(EditError::Invalid(format!(
                "{REDACTED} stands for a hidden value and would replace it"
            )));
        }
        let path = split_key(&edit.key_path).map_err(EditError::Invalid)?;
        if edit.value.is_null() {
            remove(&mut document, &path);
        } else {
            set(document.as_table_mut(), &path, &edit.value, edit.merge_strategy)
                .map_err(EditError::Invalid)?;
        }
        paths.push(path);
    }
    let new = format!("{heading}{document}");
    let mut saved = if old.contains("\r\n") { new.replace('\n', "\r\n") } else { new.clone() };
    if old.starts_with(BYTE_ORDER_MARK) {
        saved.insert(0, BYTE_ORDER_MARK);
    }
    if saved.len() > MAX_FILE_BYTES {
        return Err(EditError::Invalid(format!("the file would pass {} KiB", MAX_FILE_BYTES / 1024)));
    }

    // It must load by itself too: this caller's `-c` may be hiding a bad value.
    let layer = Layer::parse(Origin::User(ours.clone()), &new)?;
    let load = |sources: &Sources| Config::load_with(sources, Some(layer.clone()), Path::new(SYSTEM_FOLDER));
    load(&Sources { profile: None, overrides: Vec::new(), thread: Default::default(), ..sources.clone() })?;
    let config = load(sources)?;
    for path in &paths {
        if let [table, name, ..] = &path[..]
            && table == "profiles"
            && layer.profile(name).is_some()
        {
            load(&Sources { profile: Some(name.clone()), ..sources.clone() })?;
        }
    }
    if saved != old {
        replace(&target, saved.as_bytes()).map_err(failed)?;
    }
    let overridden = |path: &Vec<String>| {
        setter(&config.layers, path).is_some_and(|winner| {
            get(&winner.values, path) != get(&layer.values, path) && winner.origin != layer.origin
        })
    };
    let status = if paths.iter().any(overridden) { WriteStatus::OkOverridden } else { WriteStatus::Ok };
    Ok(ConfigWriteResponse { status, version: version(&new), file_path: ours })
}

/// Removes a key. The comments above it may be about more than that key, so they stay.
fn remove(document: &mut DocumentMut, path: &[String]) {
    let [parents @ .., key] = path else { return };
    let before = document.to_string();
    let root: &mut dyn TableLike = document.as_table_mut();
    let parent = parents.iter().try_fold(root, |table, key| table.get_mut(key)?.as_table_like_mut());
    let Some(table) = parent else { return };
    let above = match table.get_key_value(key) {
        Some((_, Item::Table(inner))) => inner.decor().prefix(),
        found => found.and_then(|(key, _)| key.leaf_decor().prefix()),
    };
    let above = above.and_then(|text| text.as_str()).unwrap_or_default().to_owned();
    table.remove(key);
    if !above.contains('#') {
        return;
    }
    // They go back in at the start of the line where the old and the new text part.
    let mut after = document.to_string();
    let same = before.bytes().zip(after.bytes()).take_while(|(a, b)| a == b).count();
    let at = after.as_bytes()[..same].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    after.insert_str(at, &above);
    if let Ok(reparsed) = after.parse() {
        *document = reparsed;
    }
}

fn set(
    table: &mut dyn TableLike,
    path: &[String],
    value: &Value,
    merge: MergeStrategy,
) -> Result<(), String> {
    let [key, rest @ ..] = path else { return Ok(()) };
    if value.is_null() && rest.is_empty() {
        table.remove(key);
        return Ok(());
    }
    if rest.is_empty() && !value.is_object() {
        let mut new = to_toml(value)?;
        match table.get_mut(key) {
            Some(Item::Value(old)) => {
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            _ => {
                table.remove(key);
                table.insert(key, Item::Value(new));
            }
        }
        return Ok(());
    }
    if !table.get(key).is_some_and(Item::is_table_like) {
        let mut inner = toml_edit::Table::new();
        inner.set_implicit(!rest.is_empty() || value.as_object().is_some_and(|entries| !entries.is_empty()));
        table.remove(key);
        table.insert(key, Item::Table(inner));
    }
    let Some(inner) = table.get_mut(key).and_then(Item::as_table_like_mut) else { return Ok(()) };
    let (Value::Object(entries), []) = (value, rest) else { return set(inner, rest, value, merge) };
    // Key by key, so that the keys that stay keep their comments.
    if merge == MergeStrategy::Replace {
        let keys = inner.iter().map(|(key, _)| key.to_owned());
        for stale in keys.filter(|key| !entries.contains_key(key)).collect::<Vec<_>>() {
            inner.remove(&stale);
        }
    }
    entries.iter().try_for_each(|(key, value)| set(inner, std::slice::from_ref(key), value, merge))
}

fn to_toml(value: &Value) -> Result<toml_edit::Value, String> {
    Ok(match value {
        Value::Null => return Err("TOML has no null to put in a list".to_owned()),
        Value::Bool(value) => (*value).into(),
        Value::String(text) => text.into(),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => whole.into(),
            (None, Some(real)) if number.is_f64() => real.into(),
            _ => return Err(format!("{number} is too large for TOML")),
        },
        Value::Array(items) => items.iter().map(to_toml).collect::<Result<_, _>>()?,
        Value::Object(entries) => {
            let present = entries.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| Ok((key, to_toml(value)?))).collect::<Result<_, String>>()?
        }
    })
}

/// The file at the end of any links, which need not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let end = std::iter::successors(Some(path.to_owned()), next).take(40).last().unwrap_or_default();
    end.canonicalize().unwrap_or(end)
}

/// Swaps in the new content in one step, with the old file's owner and mode. A new file is private.
fn replace(target: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = target.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(old) = fs::metadata(target) {
        if old.permissions().readonly() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
        }
        std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests;
