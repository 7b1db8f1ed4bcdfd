//! The AGENTS.md files of the folders that a call reaches, which the model gets with that call's result.

use std::path::PathBuf;

use threadkeep_agent::log::Notice;
use threadkeep_agent::machine::Input;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_config::instructions;

use super::TurnContext;
use crate::pools;

/// A longer script is mostly data, such as a file that it writes.
const MAX_WORDS: usize = 200;

/// The paths that a call names. Any word of a script may be one, and looking costs less than parsing it.
pub fn paths_named_by(turn: &TurnContext, call: &PreparedCall) -> Vec<PathBuf> {
    match call {
        PreparedCall::Shell(shell) => {
            let command = &shell.command;
            let words = command
                .script
                .split(|letter: char| letter.is_whitespace() || "\"'`;|&<>()=".contains(letter));
            let words = words.filter(|word| !word.is_empty() && !word.starts_with('-')).take(MAX_WORDS);
            let mut paths = vec![command.cwd.clone()];
            paths.extend(words.map(|word| command.cwd.join(word)));
            // A name with a space in it is whole only in a parsed script.
            let quoted = command.parsed.iter().flatten().flatten().filter(|word| word.contains(' '));
            paths.extend(quoted.take(MAX_WORDS).map(|word| command.cwd.join(word)));
            paths
        }
        PreparedCall::Patch(patch) => patch.paths.clone(),
        PreparedCall::ViewImage(path) => vec![turn.settings().cwd.join(path)],
        _ => Vec::new(),
    }
}

/// The machine passes over those that the model already has.
pub async fn instructions_for(turn: &TurnContext, paths: Vec<PathBuf>) -> Vec<Input> {
    if paths.is_empty() {
        return Vec::new();
    }
    let turn_config = turn.turn_config.clone();
    let find = move || {
        let open = |path: &_| turn_config.policy().open_read(path);
        let mut warnings = Vec::new();
        (
            instructions::along(&turn_config.config, &turn_config.settings.cwd, &paths, &open, &mut warnings),
            warnings,
        )
    };
    let (found, warnings) = pools::TURNS.run(find).await;
    turn.resources.warn_of_new(&warnings);
    let notice = |(path, text): (PathBuf, String)| Notice { key: Some(path.display().to_string()), text };
    found.into_iter().map(notice).map(Input::Notice).collect()
}
