//! The `additional_permissions` of `shell`, in Codex's shape with `network.ports` besides.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::approval::Permissions;

/// All of them are named in one question.
const MAX_ENTRIES: usize = 16;
const MAX_PATH_BYTES: usize = 512;

pub(super) fn schema() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |kind: &str| json!({"type": "array", "items": {"type": kind}});
    object(json!({
        "file_system": object(json!({"read": list("string"), "write": list("string")})),
        "network": object(json!({"enabled": {"type": "boolean"}, "ports": list("integer")})),
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AdditionalPermissions {
    #[serde(alias = "fileSystem", alias = "filesystem")]
    file_system: Option<FileSystem>,
    network: Option<Network>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct FileSystem {
    read: Option<Vec<PathBuf>>,
    write: Option<Vec<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Network {
    enabled: Option<bool>,
    ports: Option<Vec<u16>>,
}

impl TryFrom<AdditionalPermissions> for Permissions {
    type Error = String;

    fn try_from(asked: AdditionalPermissions) -> Result<Self, String> {
        let FileSystem { read, write } = asked.file_system.unwrap_or_default();
        let Network { enabled, ports } = asked.network.unwrap_or_default();
        let mut ports = ports.unwrap_or_default();
        // Some models fill in every field, with 0 where they have no opinion.
        ports.retain(|port| *port != 0);
        let permissions = Self {
            read: read.unwrap_or_default(),
            write: write.unwrap_or_default(),
            git: Vec::new(),
            network: enabled == Some(true),
            ports,
        };
        let paths = || permissions.read.iter().chain(&permissions.write);
        if paths().count() + permissions.ports.len() > MAX_ENTRIES
            || paths().any(|path| path.as_os_str().len() > MAX_PATH_BYTES)
        {
            return Err(format!(
                "`additional_permissions` takes at most {MAX_ENTRIES} paths and ports, and paths of {MAX_PATH_BYTES} bytes."
            ));
        }
        Ok(permissions)
    }
}
