//! Reading and writing settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value};

unions! {
    #[serde(tag = "type", rename_all = "camelCase")]
    pub enum ConfigLayerSource {
        /// A config.toml, Threadkeep's or Codex's, or a profile in one.
        User { file: PathBuf, profile: Option<String> },
        /// `-c` and the flags that stand for it.
        SessionFlags,
    }
}

words! {
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum MergeStrategy {
        #[default]
        Replace,
        /// Merges a table into the one that is there.
        Upsert,
    }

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
    pub struct ConfigLayerMetadata {
        pub name: ConfigLayerSource,
        pub version: String,
    }

    pub struct ConfigLayer {
        pub name: ConfigLayerSource,
        pub version: String,
        pub config: Value,
    }

    #[derive(Default)]
    pub struct ConfigReadParams {
        pub cwd: Option<PathBuf>,
        pub include_layers: Option<bool>,
    }

    #[derive(Default)]
    pub struct ConfigReadResponse {
        /// The settings in force, with the keys of config.toml and without secrets.
        pub config: Map<String, Value>,
        /// The layer that set each dotted key. A key that is not here has its default.
        pub origins: BTreeMap<String, ConfigLayerMetadata>,
        pub layers: Option<Vec<ConfigLayer>>,
    }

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

    #[derive(Default)]
    pub struct ConfigBatchWriteParams {
        pub edits: Vec<ConfigEdit>,
        pub file_path: Option<PathBuf>,
        /// The write fails unless the file still has this version.
        pub expected_version: Option<String>,
    }

    #[derive(Default)]
    pub struct ConfigEdit {
        pub key_path: String,
        /// Null removes the key.
        pub value: Value,
        pub merge_strategy: MergeStrategy,
    }

    #[derive(Default)]
    pub struct ConfigWriteResponse {
        pub status: WriteStatus,
        pub version: String,
        pub file_path: PathBuf,
    }

    #[derive(Default)]
    pub struct ConfigRequirementsReadParams {}

    #[derive(Default)]
    pub struct ConfigRequirementsReadResponse {
        /// Limits set by an administrator. Null when there are none.
        pub requirements: Option<Value>,
    }
}
