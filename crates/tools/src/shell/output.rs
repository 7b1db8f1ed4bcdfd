//! A command's output on its way to the model: masked, cleaned of what only a terminal wants, and cut.

use std::path::PathBuf;

use super::excerpt::Excerpt;
use super::output_file::OutputFile;
use super::screen::Screen;
use crate::secrets::{Secrets, StreamMasker};

/// What to do with a command's output.
#[derive(Clone, Debug)]
pub struct OutputOptions {
    /// How many bytes of output the model gets. A note of what was left out comes on top.
    pub budget: usize,
    /// Where output past the budget is saved for the model to read. Made, with its folder, if needed.
    pub file: Option<PathBuf>,
    pub secrets: Secrets,
}

/// Both streams of a command, in order. Past the budget they are cut to their start and end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// For the model: no colours, and only the last version of a line that was redrawn.
    pub text: String,
    /// For clients, if the command printed escape sequences.
    pub coloured: Option<String>,
    pub has_overwritten_lines: bool,
    /// The whole output went to the options' file.
    pub is_saved: bool,
}

impl Output {
    /// A text that is no command's output, masked, cut and saved as if it were.
    pub async fn of_text(text: &str, OutputOptions { budget, file, secrets }: OutputOptions) -> Self {
        let text = secrets.mask(text);
        let mut file = OutputFile::new(budget, file);
        file.push(&text).await;
        let mut excerpt = Excerpt::new(budget);
        excerpt.push(&text);
        Self { text: excerpt.take(&file.directions()), is_saved: file.exists(), ..Self::default() }
    }
}

/// Collects a command's output.
pub struct Collector {
    raw_masker: StreamMasker,
    raw: Excerpt,
    screen: Screen,
    /// Colour codes can part a secret, as those of `grep` do, so the plain text is masked again.
    plain_masker: StreamMasker,
    plain: Excerpt,
    file: OutputFile,
}

/// A piece of output, masked.
pub struct Piece {
    /// As it was printed.
    pub raw: String,
    /// The plain text that became final with it.
    pub settled: String,
}

impl Collector {
    pub fn new(options: OutputOptions) -> Self {
        Self {
            raw_masker: StreamMasker::new(options.secrets.clone()),
            raw: Excerpt::new(options.budget),
            screen: Screen::default(),
            plain_masker: StreamMasker::new(options.secrets),
            plain: Excerpt::new(options.budget),
            file: OutputFile::new(options.budget, options.file),
        }
    }

    /// Takes what the command printed. The last piece, which may be empty, releases all that was held back.
    pub async fn push(&mut self, text: &str, is_last: bool) -> Piece {
        let raw = self.raw_masker.push(text, is_last);
        self.raw.push(&raw);
        let mut settled = self.screen.push(&raw);
        if is_last {
            settled.push_str(&self.screen.flush());
        }
        Piece { raw, settled: self.keep(&settled, is_last).await }
    }

    async fn keep(&mut self, settled: &str, is_last: bool) -> String {
        let settled = self.plain_masker.push(settled, is_last);
        self.plain.push(&settled);
        self.file.push(&settled).await;
        settled
    }

    /// The plain text after all that has settled.
    pub fn unsettled(&self) -> String {
        self.screen.peek()
    }

    /// Settles all that is on the screen, and returns it.
    pub async fn settle(&mut self) -> String {
        let rest = self.screen.flush();
        self.keep(&rest, false).await
    }

    /// The text that [`Self::take`] would return.
    pub fn peek(&self) -> String {
        self.plain.clone().take(&self.file.directions())
    }

    /// What has settled since the last time.
    pub fn take(&mut self) -> Output {
        let raw = self.raw.take("").replace("\r\n", "\n");
        let is_coloured = raw.contains('\x1b') && !self.plain_masker.has_masked;
        Output {
            text: self.plain.take(&self.file.directions()),
            coloured: if is_coloured { Some(raw) } else { None },
            has_overwritten_lines: self.screen.has_overwritten(),
            is_saved: self.file.exists(),
        }
    }
}
