//! `edit`: replaces a text in a file, or creates a file. It is prepared and run as a patch is.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::arguments::{Text, Unquoted, read};
use super::patch::FileChange;
use super::{Action, BuiltIn, function};
use crate::conversation::ToolSpec;

pub const NAME: &str = "edit";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

/// One text of one file, and what is to stand in its place. An empty `old` creates the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub path: String,
    pub old: String,
    pub new: String,
    pub replace_all: bool,
}

fn spec() -> ToolSpec {
    function(
        NAME,
        "Replace old_string, which must occur exactly once, with new_string. An empty old_string creates the file.",
        &["path", "old_string", "new_string"],
        json!({
            "path": {"type": "string"},
            "old_string": {"type": "string"},
            "new_string": {"type": "string"},
            "replace_all": {"type": "boolean"},
        }),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(
        alias = "file_path",
        alias = "filepath",
        alias = "file",
        alias = "filename",
        alias = "file_name"
    )]
    path: String,
    #[serde(default, alias = "old_str", alias = "old_text", alias = "old", alias = "search")]
    old_string: Text,
    #[serde(alias = "new_str", alias = "new_text", alias = "new", alias = "replacement")]
    #[serde(alias = "content", alias = "file_text")]
    new_string: Text,
    #[serde(default, alias = "all")]
    replace_all: Unquoted<bool>,
    /// Other agents' tools have the model say what the change is for.
    #[serde(default, rename = "description", alias = "explanation", alias = "instruction")]
    _description: IgnoredAny,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let arguments: Arguments = read(arguments)?;
    Ok(Action::Patch(FileChange::Edit(Edit {
        path: arguments.path,
        old: arguments.old_string.0,
        new: arguments.new_string.0,
        replace_all: arguments.replace_all.0,
    })))
}
