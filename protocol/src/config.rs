//! Reading and writing settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value};

unions! {
    /// Where a layer of settings comes from.
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum ConfigLayerSource {
        /// A config.toml, Threadkeep's or Codex's, or a profile in one.
        User { file: PathBuf, profile: Option<String> },
        /// A project's config.toml, less what waits for trust.
        #[serde(rename_all = "camelCase")]
        Project { dot_codex_folder: PathBuf },
        /// `-c` and the flags that stand for it.
        SessionFlags,
    }
}

words! {
    /// What a write does with the value that is already there.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum MergeStrategy {
        #[default]
        Replace,
        /// Merges a table into the one that is there.
        Upsert,
    }

    /// Whether a setting that was written is now in force.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum WriteStatus {
        #[default]
        Ok,
        /// Written, but a higher layer sets the same key.
        OkOverridden,
    }
}

objects! {
    /// Names a layer of settings and its version.
    pub struct ConfigLayerMetadata {
        pub name: ConfigLayerSource,
        pub version: String,
    }

    /// A layer of settings with its values.
    pub struct ConfigLayer {
        pub name: ConfigLayerSource,
        pub version: String,
        pub config: Value,
    }

    /// Asks for the settings in force.
    #[derive(Default)]
    pub struct ConfigReadParams {
        /// With a folder, its project's settings count too.
        pub cwd: Option<PathBuf>,
        pub include_layers: Option<bool>,
    }

    /// The settings in force, and where each came from.
    #[derive(Default)]
    pub struct ConfigReadResponse {
        /// The settings in force, with the keys of config.toml and without secrets.
        pub config: Map<String, Value>,
        /// The layer that set each dotted key. A key that is not here has its default.
        pub origins: BTreeMap<String, ConfigLayerMetadata>,
        pub layers: Option<Vec<ConfigLayer>>,
    }

    /// Writes one setting to Threadkeep's config.toml.
    #[derive(Default)]
    pub struct ConfigValueWriteParams {
        pub key_path: String,
        /// Null removes the key.
        pub value: Value,
        pub merge_strategy: MergeStrategy,
        pub file_path: Option<PathBuf>,
        /// The write fails unless the file still has this version.
        pub expected_version: Option<String>,
    }

    /// Writes several settings, or none if one of them is refused.
    #[derive(Default)]
    pub struct ConfigBatchWriteParams {
        pub edits: Vec<ConfigEdit>,
        pub file_path: Option<PathBuf>,
        /// The write fails unless the file still has this version.
        pub expected_version: Option<String>,
    }

    /// A change to one setting, which is named by its dotted key.
    #[derive(Default)]
    pub struct ConfigEdit {
        pub key_path: String,
        /// Null removes the key.
        pub value: Value,
        pub merge_strategy: MergeStrategy,
    }

    /// The file that was written, and its new version.
    #[derive(Default)]
    pub struct ConfigWriteResponse {
        pub status: WriteStatus,
        pub version: String,
        pub file_path: PathBuf,
    }

    /// Asks for the limits that an administrator has set.
    #[derive(Default)]
    pub struct ConfigRequirementsReadParams {}

    /// The limits that an administrator has set.
    #[derive(Default)]
    pub struct ConfigRequirementsReadResponse {
        /// Limits set by an administrator. Null when there are none.
        pub requirements: Option<Value>,
    }
}
