//! Codex's settings that have no effect here, which each kind of client is told of once.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::describe::version;
use crate::layers::Layer;
use crate::{Config, JsonFile, keys};

const MAX_NAMED: usize = 60;
const MAX_REMEMBERED: usize = 1000;

/// The warning for one layer, if it has such settings. It must not have been translated yet.
pub(crate) fn warning(layer: &Layer) -> Option<String> {
    line(&layer.origin, keys::without_effect(layer))
}

/// The warning that names these keys of a file, if there are any.
pub(crate) fn line(file: impl Display, keys: impl IntoIterator<Item = String>) -> Option<String> {
    let mut names: Vec<_> = keys.into_iter().map(|name| format!("`{name}`")).collect();
    if names.len() > MAX_NAMED {
        let more = names.split_off(MAX_NAMED).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| format!("{file}: no effect in Threadkeep: {}", names.join(", ")))
}

impl Config {
    /// Those of [`Config::unused`] that a client of this name has never been given. It blocks while it notes them.
    pub fn unused_news_for(&self, client: &str) -> Vec<String> {
        let file = JsonFile::new(&self.home, "told.json", "delete the file");
        let told = file.read().unwrap_or_default();
        let keyed = self
            .unused
            .iter()
            .enumerate()
            .map(|(place, text)| (place, version(&format!("{client}\n{text}"))));
        let new: BTreeMap<_, _> = keyed.filter(|(_, key)| !told.contains_key(key)).collect();
        if !new.is_empty() {
            // If this fails, they are told again.
            let _ = file.edit(|told| {
                if told.len() > MAX_REMEMBERED {
                    told.clear();
                }
                told.extend(new.values().map(|key| (key.clone(), true.into())));
            });
        }
        new.keys().map(|place| self.unused[*place].clone()).collect()
    }
}
