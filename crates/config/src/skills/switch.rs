//! Turning a skill on or off in our config.toml.

use serde_json::{Value, json};
use threadkeep_protocol::{ConfigBatchWriteParams, ConfigEdit, SkillsConfigWriteParams};

use crate::describe::version;
use crate::layers::{Layer, Origin, get};
use crate::load::FILE_NAME;
use crate::{Config, EditError, Sources, edit};

/// Another client may write between our read and our write.
const ATTEMPTS: usize = 5;

/// Returns whether the skill is now on, which a stronger layer may decide.
pub fn set_enabled(sources: &Sources, request: &SkillsConfigWriteParams) -> Result<bool, EditError> {
    let (field, selector) = match (&request.name, &request.path) {
        (Some(name), None) if !name.trim().is_empty() => ("name", json!(name)),
        (None, Some(path)) if path.is_absolute() => ("path", json!(path)),
        _ => {
            return Err(EditError::Invalid(
                "a skill is named by its `name` or by its absolute `path`".to_owned(),
            ));
        }
    };
    let write = || {
        let ours = Layer::read(sources.home.join(FILE_NAME), Origin::User)?;
        let listed = ours.as_ref().and_then(|layer| get(&layer.values, &["skills", "config"])?.as_array());
        let mut switches: Vec<Value> = listed.cloned().unwrap_or_default();
        switches.retain(|switch| switch[field] != selector);
        switches.push(json!({field: selector, "enabled": request.enabled}));
        let change =
            ConfigEdit { key_path: "skills.config".to_owned(), value: switches.into(), ..Default::default() };
        let expected_version = Some(version(ours.as_ref().map_or("", |layer| &layer.text)));
        edit(sources, &ConfigBatchWriteParams { edits: vec![change], expected_version, file_path: None })
    };
    let mut attempts = std::iter::repeat_with(write).take(ATTEMPTS);
    attempts
        .find(|outcome| !matches!(outcome, Err(EditError::VersionConflict)))
        .ok_or(EditError::VersionConflict)??;
    let (name, path) =
        (request.name.as_deref().unwrap_or_default(), request.path.clone().unwrap_or_default());
    Ok(super::is_enabled(&Config::load(sources.clone())?, name, &path))
}
