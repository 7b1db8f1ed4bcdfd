//! `apply_patch`: edits files, all or nothing.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::arguments::read;
use super::edit::Edit;
use super::{Action, BuiltIn, function};
use crate::approval::Subject;
use crate::conversation::ToolSpec;

pub const NAME: &str = "apply_patch";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

const DESCRIPTION: &str =
    "Edit files, all or nothing. Give each hunk enough context to fit only one place. Format:
*** Begin Patch
*** Update File: path
*** Move to: new path (optional)
@@ the function or section that it is in (optional)
 context line
-old line
+new line
*** Add File: path
+each line
*** Delete File: path
*** End Patch";

/// A change to files, as either tool for that asks for it.
#[derive(Clone, Debug, PartialEq)]
pub enum FileChange {
    Patch(String),
    Edit(Edit),
}

/// A change that applied when it was planned, and the only files that it may change.
#[derive(Clone, Debug, PartialEq)]
pub struct PreparedPatch {
    pub change: FileChange,
    /// Where its relative paths start.
    pub folder: PathBuf,
    pub paths: Vec<PathBuf>,
    /// Why the sandbox forbids writing one of the paths.
    pub denied: Option<String>,
}

impl PreparedPatch {
    pub(super) fn subject(&self) -> Subject {
        Subject::Files { paths: self.paths.clone(), denied: self.denied.clone() }
    }
}

fn spec() -> ToolSpec {
    function(NAME, DESCRIPTION, &["input"], json!({"input": {"type": "string"}}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(alias = "patch", alias = "diff", alias = "patch_text", alias = "content", alias = "command")]
    input: Input,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "the `input` must be a string")]
enum Input {
    Text(String),
    /// Open models learnt the tool as a command, `["apply_patch", PATCH]`.
    Command(String, String),
}

fn parse(arguments: &str) -> Result<Action, String> {
    // A model that knows the tool as freeform may send the patch with no JSON around it.
    if arguments.trim_start().starts_with("*** Begin Patch") {
        return Ok(Action::Patch(FileChange::Patch(arguments.to_owned())));
    }
    let Arguments { input } = read(arguments)?;
    match input {
        Input::Command(program, _) if program != NAME => Err("the `input` must be a string".to_owned()),
        Input::Text(text) | Input::Command(_, text) => Ok(Action::Patch(FileChange::Patch(text))),
    }
}
