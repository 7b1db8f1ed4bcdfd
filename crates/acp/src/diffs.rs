//! A patch's changes as the old and new texts that editors compare.
//!
//! The files themselves are not read: by the time a session is loaded they have moved on.

use std::path::Path;

use agent_client_protocol::v1::schema::{Diff, ToolCall, ToolCallLocation};
use threadkeep_client::describe;
use threadkeep_client::text::{code, printable};
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};

/// Stands for the lines between two hunks, on both sides.
const GAP: &str = "⋮\n";

/// Adds one diff for each file. Editors do not name a diff's file, so several get a caption each.
pub fn add_each(call: &mut ToolCall, changes: &[FileUpdateChange], cwd: &Path) {
    for change in changes {
        if changes.len() > 1 {
            let (verb, path) = describe::change(change, cwd);
            call.content.push(format!("{verb} {}", code(&printable(&path))).into());
        }
        let (line, diff) = diff(change);
        call.locations.push(ToolCallLocation::new(&diff.path).line(line));
        call.content.push(diff.into());
    }
}

/// All the changes as one diff, for an editor that shows only a call's first and hides its title. What each does to
/// its file, and `heading`, are added lines, since such an editor leaves out the lines that stay.
pub fn as_one(heading: &str, changes: &[FileUpdateChange], cwd: &Path) -> Diff {
    let names = changes.iter().map(|change| {
        let (verb, path) = describe::change(change, cwd);
        format!("{verb} {}", printable(&path).replace('\n', "↵"))
    });
    let names: Vec<_> = names.collect();
    let (mut old, mut new) = (String::new(), format!("=== {heading}\n=== {}\n", names.join("\n=== ")));
    for (change, name) in changes.iter().zip(names) {
        // A line that both sides have keeps one file's removals apart from the next one's.
        old += &format!("--- {name}\n");
        new += &format!("--- {name}\n");
        let (_, diff) = diff(change);
        for (side, text) in [(&mut old, diff.old_text.unwrap_or_default()), (&mut new, diff.new_text)] {
            *side += &text;
            if !side.ends_with('\n') {
                side.push('\n');
            }
        }
    }
    let path = match changes {
        [only] => only.path.clone(),
        _ => cwd.join(format!("{} files", changes.len())),
    };
    Diff::new(path, new).old_text(old)
}

/// The line at which a file's change starts, and all its hunks.
fn diff(change: &FileUpdateChange) -> (Option<u32>, Diff) {
    let path = match &change.kind {
        PatchChangeKind::Add => return (None, Diff::new(&change.path, &change.diff)),
        PatchChangeKind::Delete => return (None, Diff::new(&change.path, "").old_text(change.diff.clone())),
        PatchChangeKind::Update { move_path } => move_path.as_ref().unwrap_or(&change.path),
    };
    let lines: Vec<_> = change.diff.split_inclusive('\n').collect();
    let hunks: Vec<_> =
        lines.chunk_by(|_, line| !line.starts_with("@@")).filter(|hunk| hunk[0].starts_with("@@")).collect();
    let whole = |sign| hunks.iter().map(|hunk| side(hunk, sign)).collect::<Vec<_>>().join(GAP);
    let start =
        hunks.first().and_then(|hunk| hunk[0].split_once('+')?.1.split([',', ' ']).next()?.parse().ok());
    (start, Diff::new(path, whole('+')).old_text(whole('-')))
}

fn side(hunk: &[&str], sign: char) -> String {
    let mut text = String::new();
    for (index, line) in hunk.iter().enumerate() {
        let unterminated = hunk.get(index + 1).is_some_and(|next| next.starts_with('\\'));
        let line = line.strip_prefix([' ', sign]).unwrap_or_default();
        text += if unterminated { line.strip_suffix('\n').unwrap_or(line) } else { line };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_hunks_become_one_old_and_one_new_text() {
        let hunks = "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+@@\r\n@@ -9 +10 @@\n-y\n\\ No newline at end of file\n+z\n\n\nMoved to: /new";
        let kind = PatchChangeKind::Update { move_path: Some("/new".into()) };
        let expected = Diff::new("/new", "a\r\n@@\r\n⋮\nz\n").old_text("a\r\nb\r\n⋮\ny");
        assert_eq!(
            diff(&FileUpdateChange { path: "/old".into(), kind, diff: hunks.into() }),
            (Some(1), expected)
        );
    }
}
