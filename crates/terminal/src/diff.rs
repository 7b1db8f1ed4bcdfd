//! Changes to files, in colour.

use std::path::Path;

use threadkeep_client::describe;
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};

use crate::line::{BOLD, Breaks, CYAN, DIM, GREEN, Line, PLAIN, RED};
use crate::syntax::Highlighter;

/// Highlights a diff's lines in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hunks {
    /// Where each hunk starts from, since the lines before it are not known.
    fresh: Highlighter,
    old: Highlighter,
    new: Highlighter,
}

impl Hunks {
    fn of(path: &Path) -> Self {
        let fresh = Highlighter::new(&path.extension().unwrap_or_default().to_string_lossy());
        Self { fresh, old: fresh, new: fresh }
    }

    pub fn line(&mut self, text: &str) -> Line {
        let (sign, code) = text.split_at(text.ceil_char_boundary(1));
        let (highlighter, colour) = match sign {
            "+" => (&mut self.new, Some(GREEN)),
            "-" => (&mut self.old, Some(RED)),
            " " => (&mut self.new, None),
            "@" => {
                self.old = self.fresh;
                self.new = self.fresh;
                return Line::new(text, CYAN | DIM);
            }
            _ => return Line::new(text, PLAIN),
        };
        let mut line = Line::new(sign, colour.unwrap_or(PLAIN));
        highlighter.push(&mut line, code, colour);
        if colour.is_none() {
            self.old = self.new;
        }
        line
    }
}

fn row(line: Line) -> Line {
    line.breaking(Breaks::Anywhere).behind("  ", "   ", PLAIN)
}

/// A unified diff of any number of files.
pub fn unified(diff: &str) -> Vec<Line> {
    let (mut in_header, mut hunks) = (true, Hunks::default());
    let line = |line: &str| {
        in_header = line.starts_with("diff ") || in_header && !line.starts_with("@@");
        row(match line.strip_prefix("--- ").or(line.strip_prefix("+++ ")) {
            _ if !in_header => hunks.line(line),
            Some("/dev/null") | None => Line::new(line, DIM),
            Some(path) => {
                hunks = Hunks::of(Path::new(path.trim_end()));
                Line::new(line, BOLD)
            }
        })
    };
    diff.lines().filter(|line| !line.starts_with("index ")).map(line).collect()
}

/// One file of a patch: its name and counts, and its lines.
pub fn change(change: &FileUpdateChange, cwd: &Path) -> (Line, impl ExactSizeIterator<Item = Line> + use<>) {
    let sign = match &change.kind {
        PatchChangeKind::Add => "+",
        PatchChangeKind::Delete => "-",
        PatchChangeKind::Update { .. } => "",
    };
    let lines: Vec<_> = change.diff.lines().map(|line| format!("{sign}{line}")).collect();
    let (verb, path) = describe::change(change, cwd);
    let mut title = Line::new(verb, BOLD).and(&format!(" {path}"), PLAIN);
    for (sign, style) in [('+', GREEN), ('-', RED)] {
        let count = lines.iter().filter(|line| line.starts_with(sign)).count();
        if count > 0 {
            title.push(&format!(" {sign}{count}"), style);
        }
    }
    let mut hunks = Hunks::of(&change.path);
    (title, lines.into_iter().map(move |line| row(hunks.line(&line))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line::ITALIC;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_red() {
        let lines = unified("--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+new\n");
        assert_eq!(lines[0], row(Line::new("--- a/q.sql", BOLD)));
        assert_eq!(
            lines[3..],
            [row(Line::new("-", RED).and("-- old", ITALIC | RED)), row(Line::new("+new", GREEN))]
        );
    }
}
