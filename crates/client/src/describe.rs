//! The protocol's values in words, as every frontend gives them.

use std::path::{Path, PathBuf};

use threadkeep_protocol::{
    ConfigWarningNotification, FileUpdateChange, PatchChangeKind, Thread, ThreadActiveFlag, ThreadItem,
    ThreadStatus, Turn, TurnError, UserInput,
};

use crate::text::one_line;

pub fn title(thread: &Thread) -> String {
    let title = one_line(thread.name.as_deref().unwrap_or(&thread.preview), 60);
    if title.is_empty() { "(no title)".to_owned() } else { title }
}

pub fn needs_approval(thread: &Thread) -> bool {
    matches!(&thread.status, ThreadStatus::Active { active_flags }
        if active_flags.contains(&ThreadActiveFlag::WaitingOnApproval))
}

/// A folder's path, with `~` for the user's home.
pub fn folder(path: &Path, user_home: Option<&Path>) -> String {
    let short: Option<PathBuf> = user_home
        .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?).components().collect()));
    short.as_deref().unwrap_or(path).display().to_string()
}

/// Names a turn by the message that began it.
pub fn turn(turn: &Turn) -> String {
    let first = turn.items.iter().find_map(|item| match item {
        ThreadItem::UserMessage(item) => Some(message(&item.content)),
        _ => None,
    });
    first.map_or("a turn with no message".to_owned(), |text| format!("“{}”", one_line(&text, 60)))
}

/// A message as its sender would write it.
pub fn message(content: &[UserInput]) -> String {
    content.iter().map(input).collect::<Vec<_>>().join("\n")
}

pub fn input(input: &UserInput) -> String {
    match input {
        UserInput::Text { text, .. } => text.trim_end().to_owned(),
        UserInput::Image { .. } => "[image]".to_owned(),
        UserInput::LocalImage { path } => format!("[image {}]", path.display()),
        UserInput::Skill { name, .. } => format!("[skill {name}]"),
        UserInput::Mention { path, .. } => format!("[file {}]", path.display()),
    }
}

/// A path as short as it can be for somebody in `cwd`.
pub fn relative(path: &Path, cwd: &Path) -> String {
    let inside = path.strip_prefix(cwd).ok().filter(|inside| !inside.as_os_str().is_empty());
    inside.unwrap_or(path).display().to_string()
}

/// What a patch does to a file, as a verb and the rest.
pub fn change(change: &FileUpdateChange, cwd: &Path) -> (&'static str, String) {
    let path = relative(&change.path, cwd);
    match &change.kind {
        PatchChangeKind::Add => ("Add", path),
        PatchChangeKind::Delete => ("Delete", path),
        PatchChangeKind::Update { move_path: None } => ("Edit", path),
        PatchChangeKind::Update { move_path: Some(to) } => {
            ("Move", format!("{path} to {}", relative(to, cwd)))
        }
    }
}

pub fn error(error: &TurnError) -> String {
    with_details(&error.message, error.additional_details.as_deref())
}

pub fn config_warning(warning: &ConfigWarningNotification) -> String {
    with_details(&warning.summary, warning.details.as_deref())
}

fn with_details(summary: &str, details: Option<&str>) -> String {
    details.map_or_else(|| summary.to_owned(), |details| format!("{summary}\n{details}"))
}
