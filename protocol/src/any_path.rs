//! Paths as JSON strings, or as arrays of bytes where they are not UTF-8.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path or an environment variable in the form in which it is written.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum OsText<'a> {
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> OsText<'a> {
    pub fn new(text: &'a OsStr) -> Self {
        match text.to_str() {
            Some(text) => Self::Text(text.into()),
            None => Self::Bytes(text.as_bytes().into()),
        }
    }
}

impl From<OsText<'_>> for OsString {
    fn from(text: OsText) -> Self {
        match text {
            OsText::Text(text) => text.into_owned().into(),
            OsText::Bytes(bytes) => Self::from_vec(bytes.into_owned()),
        }
    }
}

pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    OsText::new(path.as_os_str()).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(OsString::from(OsText::deserialize(deserializer)?).into())
}
