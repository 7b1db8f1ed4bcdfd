//! The file in which the model can read the rest of a long output.

use std::io;
use std::path::{Path, PathBuf};

use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;

/// The most that is saved of one command's output.
const MAX_SAVED_BYTES: usize = 32 << 20;

/// Saves output to a file, from the moment that there is more of it than the budget.
pub(super) struct OutputFile {
    budget: usize,
    path: Option<PathBuf>,
    state: FileState,
}

enum FileState {
    Waiting(String),
    Writing { file: File, room: usize },
    Full,
    Failed(io::Error),
}

impl OutputFile {
    pub fn new(budget: usize, path: Option<PathBuf>) -> Self {
        Self { budget, path, state: FileState::Waiting(String::new()) }
    }

    pub async fn push(&mut self, text: &str) {
        if let Err(error) = self.save(text).await {
            self.state = FileState::Failed(error);
        }
    }

    async fn save(&mut self, text: &str) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        if let FileState::Waiting(held) = &mut self.state {
            if held.len() + text.len() <= self.budget {
                held.push_str(text);
                return Ok(());
            }
            let mut file = create_private(path).await?;
            file.write_all(held.as_bytes()).await?;
            self.state = FileState::Writing { file, room: MAX_SAVED_BYTES.saturating_sub(held.len()) };
        }
        if let FileState::Writing { file, room } = &mut self.state {
            file.write_all(&text.as_bytes()[..text.floor_char_boundary(*room)]).await?;
            file.flush().await?;
            match room.checked_sub(text.len()) {
                Some(left) => *room = left,
                None => self.state = FileState::Full,
            }
        }
        Ok(())
    }

    pub fn exists(&self) -> bool {
        !matches!(self.state, FileState::Waiting(_))
    }

    /// Tells the model how to read what an excerpt leaves out.
    pub fn directions(&self) -> String {
        const NARROW: &str = "Narrow the command, or send its output to a file.";
        match (&self.state, self.path.as_deref().map(Path::display)) {
            (FileState::Writing { .. }, Some(path)) => format!("All of it is in {path}"),
            (FileState::Full, Some(path)) => {
                format!("The first {} MiB are in {path}", MAX_SAVED_BYTES >> 20)
            }
            (FileState::Failed(error), _) => format!("It could not be saved: {error}. {NARROW}"),
            _ => NARROW.into(),
        }
    }
}

async fn create_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).await?;
    }
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path).await
}
