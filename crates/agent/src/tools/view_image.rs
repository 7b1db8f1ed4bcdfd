//! `view_image`: puts an image file before the model.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::arguments::read;
use super::{Action, BuiltIn, function};
use crate::conversation::ToolSpec;

pub const NAME: &str = "view_image";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

fn spec() -> ToolSpec {
    function(NAME, "Look at an image file.", &["path"], json!({"path": {"type": "string"}}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "file_path", alias = "file", alias = "filename", alias = "image_path", alias = "image")]
    path: PathBuf,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { path } = read(arguments)?;
    Ok(Action::ViewImage(path))
}
