//! The files in the home that hold long outputs.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use threadkeep_protocol::Home;

use crate::pools;
use crate::work::TurnContext;

/// How many long outputs stay readable, over all threads.
const KEPT_OUTPUTS: usize = 32;

/// Where a call's output goes if it is long. An ephemeral thread saves none.
pub(super) fn path(turn: &TurnContext, call: &str) -> Option<PathBuf> {
    if turn.resources.ephemeral {
        return None;
    }
    Some(turn.services().home.outputs().join(format!("{}-{call}.txt", turn.thread_id())))
}

/// Saves a text that the model gets only part of. `name` must be unique in the thread.
pub async fn save(turn: &TurnContext, name: &str, text: String) -> Option<PathBuf> {
    let path = path(turn, name)?;
    let write = move || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent()?).ok()?;
        fs::write(&path, text).ok().map(|()| path)
    };
    let saved = pools::TURNS.run(write).await;
    prune(turn).await;
    saved
}

/// Removes all but the latest.
pub(super) async fn prune(turn: &TurnContext) {
    let folder = turn.services().home.outputs();
    let prune = move || {
        let dated = |file: fs::DirEntry| Some((file.metadata().ok()?.modified().ok()?, file.path()));
        let mut files: Vec<_> =
            fs::read_dir(folder).into_iter().flatten().flatten().filter_map(dated).collect();
        files.retain(|(_, path)| path.is_file());
        files.sort();
        for (_, path) in files.iter().rev().skip(KEPT_OUTPUTS) {
            let _ = fs::remove_file(path);
        }
    };
    pools::TURNS.run(prune).await;
}

pub fn remove_all(home: &Home, thread: &str) {
    let files = fs::read_dir(home.outputs()).into_iter().flatten().flatten();
    for file in files.filter(|file| file.file_name().to_string_lossy().starts_with(thread)) {
        let _ = fs::remove_file(file.path());
    }
}
