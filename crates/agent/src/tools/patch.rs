//! `apply_patch`: edits files, all or nothing.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::arguments::read;
use super::{Action, BuiltIn, function};
use crate::approval::Subject;
use crate::conversation::ToolSpec;

pub const NAME: &str = "apply_patch";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

const DESCRIPTION: &str = "Edit files, all or nothing. Format:
*** Begin Patch
*** Update File: path
*** Move to: new path (optional)
@@ a line above the change (optional)
 context line
-old line
+new line
*** Add File: path
+each line
*** Delete File: path
*** End Patch";

/// A patch that applied when it was planned, and the only files that it may change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PreparedPatch {
    pub text: String,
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
struct Arguments {
    #[serde(alias = "patch")]
    input: String,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { input } = read(arguments)?;
    Ok(Action::Patch(input))
}
