//! The protocol's values in words, as every frontend gives them.

use std::path::{Path, PathBuf};

use threadkeep_protocol::{
    ConfigWarningNotification, FileUpdateChange, HookEventName, HookOutputEntry, HookOutputEntryKind,
    HookRunSummary, PatchChangeKind, Thread, ThreadActiveFlag, ThreadGoal, ThreadGoalStatus, ThreadItem,
    ThreadStatus, Turn, TurnError, UserInput,
};

use crate::text::one_line;

pub fn title(thread: &Thread) -> String {
    let title = one_line(thread.name.as_deref().unwrap_or(&thread.preview), 60);
    if title.is_empty() { "(no title)".to_owned() } else { title }
}

/// A sub-agent's path without its root, with which it would look like a file's.
pub fn agent(path: &str) -> &str {
    path.strip_prefix("/root/").unwrap_or(path)
}

/// What a thread is called among its relatives: a sub-agent by its name, and any other by its title.
pub fn name(thread: &Thread) -> String {
    thread.agent_path().map_or_else(|| title(thread), |path| agent(path).to_owned())
}

pub fn needs_approval(thread: &Thread) -> bool {
    matches!(&thread.status, ThreadStatus::Active { active_flags }
        if active_flags.contains(&ThreadActiveFlag::WaitingOnApproval))
}

/// Whether a thread runs, and if it waits, for what.
pub fn status(thread: &Thread) -> String {
    match (&thread.status, &thread.waiting) {
        _ if needs_approval(thread) => "needs approval".to_owned(),
        (ThreadStatus::Active { active_flags }, _) if !active_flags.is_empty() => {
            "needs an answer".to_owned()
        }
        (_, Some(waiting)) => waiting.message.clone(),
        (ThreadStatus::Active { .. }, None) => "running".to_owned(),
        _ => "idle".to_owned(),
    }
}

pub fn goal(goal: &ThreadGoal) -> String {
    let status = match goal.status {
        ThreadGoalStatus::Active => "Working on the goal",
        ThreadGoalStatus::Paused => "Paused the goal",
        ThreadGoalStatus::Blocked => "Stuck on the goal",
        ThreadGoalStatus::UsageLimited => "Out of quota for the goal",
        ThreadGoalStatus::BudgetLimited => "Out of budget for the goal",
        ThreadGoalStatus::Complete => "Met the goal",
    };
    let used = match (goal.tokens_used, goal.token_budget) {
        (0, None) => String::new(),
        (used, None) => format!(", with {} tokens", count(used)),
        (used, Some(budget)) => format!(", with {} of {} tokens", count(used), count(budget)),
    };
    let reason = goal.reason.as_ref().map_or(String::new(), |reason| format!(" {reason}"));
    format!("{status} “{}”{used}.{reason}", one_line(&goal.objective, 100))
}

/// A large number in few digits, such as 12.3k.
pub fn count(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..1_000_000 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub fn duration(ms: i64) -> String {
    match ms.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// A folder's path, with `~` for the user's home.
pub fn folder(path: &Path, user_home: Option<&Path>) -> String {
    let short: Option<PathBuf> = user_home
        .and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?).components().collect()));
    short.as_deref().unwrap_or(path).display().to_string()
}

/// Names a turn by the message that began it. A review has none, and is named by its answer.
pub fn turn(turn: &Turn) -> String {
    let name = turn.items.iter().find_map(|item| match item {
        ThreadItem::UserMessage(item) => Some(format!("“{}”", one_line(&message(&item.content), 60))),
        ThreadItem::AgentMessage(item) => Some(format!("the answer “{}”", one_line(&item.text, 60))),
        _ => None,
    });
    name.unwrap_or_else(|| "a turn with no message".to_owned())
}

/// A message as its sender would write it. An attachment that the text names needs no line of its own.
pub fn message(content: &[UserInput]) -> String {
    let texts: Vec<_> = content.iter().filter_map(UserInput::as_text).collect();
    let is_named = |part: &&UserInput| {
        let word = match part {
            UserInput::Skill { name, .. } => format!("${name}"),
            UserInput::Mention { path, .. } | UserInput::LocalImage { path } => {
                path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
            }
            UserInput::Text { .. } | UserInput::Image { .. } => return false,
        };
        texts.iter().any(|text| text.contains(['@', '$']) && text.contains(&word))
    };
    content.iter().filter(|part| !is_named(part)).map(input).collect::<Vec<_>>().join("\n")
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

/// What a hook has said that the user should hear, with what it has blocked.
pub fn hook(run: &HookRunSummary) -> Vec<String> {
    use HookEventName::{PostToolUse, Stop, SubagentStop, UserPromptSubmit};
    let line = |entry: &HookOutputEntry| {
        let effect = match (entry.kind, run.event_name) {
            // Context is for the model, and what makes a turn go on comes as an item.
            (HookOutputEntryKind::Context, _) | (HookOutputEntryKind::Feedback, Stop | SubagentStop) => {
                return None;
            }
            (HookOutputEntryKind::Feedback, UserPromptSubmit) => " blocked the message",
            (HookOutputEntryKind::Feedback, PostToolUse) => " objects to a result",
            (HookOutputEntryKind::Feedback, _) => " blocked a call",
            (HookOutputEntryKind::Stop | HookOutputEntryKind::Warning | HookOutputEntryKind::Error, _) => "",
        };
        Some(format!("{} hook{effect}: {}", run.event_name.name(), entry.text))
    };
    run.entries.iter().filter_map(line).collect()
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
