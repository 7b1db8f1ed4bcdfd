//! Changes to files, in colour.

use std::path::Path;

use threadkeep_client::describe;
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};

use crate::line::{BOLD, Breaks, CYAN, DIM, GREEN, Line, PLAIN, RED, Style};

pub fn style(line: &str) -> Style {
    match line.as_bytes().first() {
        Some(b'+') => GREEN,
        Some(b'-') => RED,
        Some(b'@') => CYAN | DIM,
        _ => PLAIN,
    }
}

fn row(line: &str, style: Style) -> Line {
    Line::new(line, style).breaking(Breaks::Anywhere).behind("  ", "   ", PLAIN)
}

/// A unified diff of any number of files.
pub fn unified(diff: &str) -> Vec<Line> {
    let mut in_header = true;
    let line = |line: &str| {
        in_header = line.starts_with("diff ") || in_header && !line.starts_with("@@");
        let names_file = line.starts_with("--- ") || line.starts_with("+++ ");
        row(
            line,
            if !in_header {
                style(line)
            } else if names_file {
                BOLD
            } else {
                DIM
            },
        )
    };
    diff.lines().filter(|line| !line.starts_with("index ")).map(line).collect()
}

/// One file of a patch: its name and counts, and its lines.
pub fn change(change: &FileUpdateChange, cwd: &Path) -> (Line, Vec<Line>) {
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
    (title, lines.iter().map(|line| row(line, style(line))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_red() {
        let lines = unified("--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+new\n");
        assert_eq!(lines[0], row("--- a/q.sql", BOLD));
        assert_eq!(lines[3..], [row("--- old", RED), row("+new", GREEN)]);
    }
}
