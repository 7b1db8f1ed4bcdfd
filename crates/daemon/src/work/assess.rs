//! What a call would do, found out without doing it.

use std::path::{Path, PathBuf};

use threadkeep_agent::approval::{Command, Subject};
use threadkeep_agent::machine::Assessment;
use threadkeep_agent::tools::{Action, Job, JobStep, Route, Shell};
use threadkeep_protocol::{
    CommandAction, CommandExecutionItem, CommandExecutionSource, DynamicToolCallItem, FileChangeItem,
    ImageViewItem, McpToolCallItem, ThreadItem,
};
use threadkeep_sandbox::Level;
use threadkeep_tools::patch;
use threadkeep_tools::shell::script;

use super::{Site, Task};
use crate::blocking;

/// The error is what the model is told.
pub async fn assess(task: Task, id: String, action: Action) -> Result<Assessment, String> {
    let site = task.site.clone();
    let (item, subject) = match (as_patch(&site, &action), action) {
        (Some(_), _) if !site.offers("apply_patch") => return Err(switched_off("apply_patch")),
        (Some((text, folder)), _) => blocking(move || assess_patch(&site, id, &text, &folder)).await?,
        (None, Action::Shell(shell)) if shell.by_user || site.offers("shell") => {
            blocking(move || assess_shell(&site, id, shell)).await?
        }
        (None, Action::Job(job)) if site.offers("job") => assess_job(&task, id, job),
        (None, Action::ViewImage(path)) if site.offers("view_image") => (
            ThreadItem::ImageView(ImageViewItem { id, path: site.settings.cwd.join(path) }),
            Subject::Harmless,
        ),
        (None, Action::Routed { route: Route::Mcp { server, tool, read_only, .. }, arguments }) => {
            let trusted =
                task.bench.daemon.mcp.is_allowed(site.mcp_scope(task.thread()), &server, &tool, read_only);
            let item = McpToolCallItem {
                id,
                server: server.clone(),
                tool: tool.clone(),
                arguments,
                ..Default::default()
            };
            (ThreadItem::McpToolCall(item), Subject::Mcp { server, tool, trusted })
        }
        (None, Action::Routed { route: Route::Client { namespace, tool, .. }, arguments }) => (
            ThreadItem::DynamicToolCall(DynamicToolCallItem {
                id,
                namespace,
                tool,
                arguments,
                ..Default::default()
            }),
            Subject::Harmless,
        ),
        (None, _) => return Err(switched_off("That tool")),
    };
    Ok(Assessment { item, subject, rules: task.site.config.approved_commands.clone() })
}

fn switched_off(tool: &str) -> String {
    format!("{tool} is switched off in this thread.")
}

/// The patch and the folder that it starts from. Models also send patches through the shell.
pub fn as_patch(site: &Site, action: &Action) -> Option<(String, PathBuf)> {
    match action {
        Action::Patch(text) => Some((text.clone(), site.settings.cwd.clone())),
        Action::Shell(shell) if !shell.by_user => {
            let (folder, text) = patch::from_script(&shell.script)?;
            Some((text, workdir(site, shell).join(folder.unwrap_or_default())))
        }
        _ => None,
    }
}

fn workdir(site: &Site, shell: &Shell) -> PathBuf {
    site.settings.cwd.join(shell.workdir.as_deref().unwrap_or(Path::new(""))).components().collect()
}

fn assess_patch(site: &Site, id: String, text: &str, folder: &Path) -> Result<(ThreadItem, Subject), String> {
    let plan = patch::plan(text, folder, &site.policy).map_err(|error| error.to_string())?;
    if plan.paths().iter().any(|path| path.to_str().is_none()) {
        return Err("The patch leads to a path that is not UTF-8, so nothing was changed. Use the shell for that file.".to_owned());
    }
    let item = ThreadItem::FileChange(FileChangeItem { id, changes: plan.changes(), ..Default::default() });
    Ok((item, Subject::Files { paths: plan.paths(), denied: plan.denied().map(ToString::to_string) }))
}

fn assess_shell(site: &Site, id: String, shell: Shell) -> Result<(ThreadItem, Subject), String> {
    let cwd = workdir(site, &shell);
    if !cwd.is_dir() {
        return Err(format!("The command was not run: its workdir {} is not a folder.", cwd.display()));
    }
    let unconfined = match () {
        () if shell.by_user => Some("the user ran it".to_owned()),
        () if site.settings.has_full_access() => None,
        () if shell.escalated => {
            Some(shell.justification.unwrap_or_else(|| "It asks to run outside the sandbox.".to_owned()))
        }
        () if threadkeep_sandbox::level() == Level::None => {
            Some("This machine has no sandbox, so it would run with your full access.".to_owned())
        }
        () => None,
    };
    let source = match () {
        () if shell.by_user => CommandExecutionSource::UserShell,
        () if shell.background => CommandExecutionSource::UnifiedExecStartup,
        () => CommandExecutionSource::Agent,
    };
    let parsed = script::commands(&shell.script);
    let read_only = !shell.background
        && parsed.as_ref().is_some_and(|commands| commands.iter().all(|words| script::is_read_only(words)));
    Ok(command(id, source, None, Command { script: shell.script, cwd, parsed, read_only, unconfined }))
}

/// Typing into a job is running a command wherever that job runs.
fn assess_job(task: &Task, id: String, job: Job) -> (ThreadItem, Subject) {
    let running = task.bench.jobs.list().into_iter().find(|info| info.id.to_string() == job.id);
    let is_outside =
        running.as_ref().is_some_and(|info| !info.confined) && !task.site.settings.has_full_access();
    let script = match (&job.input, job.then) {
        (Some(input), _) => format!("job {} input {input:?}", job.id),
        (None, JobStep::Stop) => format!("job {} stop", job.id),
        (None, _) => format!("job {} wait", job.id),
    };
    let facts = Command {
        script,
        cwd: running.map_or_else(|| task.site.settings.cwd.clone(), |info| info.cwd),
        parsed: None,
        read_only: job.input.is_none(),
        unconfined: (is_outside && job.input.is_some())
            .then(|| "The job runs outside the sandbox.".to_owned()),
    };
    command(id, CommandExecutionSource::UnifiedExecInteraction, Some(job.id), facts)
}

fn command(
    id: String,
    source: CommandExecutionSource,
    process_id: Option<String>,
    facts: Command,
) -> (ThreadItem, Subject) {
    let item = CommandExecutionItem {
        id,
        command: facts.script.clone(),
        cwd: facts.cwd.clone(),
        process_id,
        source,
        command_actions: vec![CommandAction::Unknown { command: facts.script.clone() }],
        ..Default::default()
    };
    (ThreadItem::CommandExecution(item), Subject::Command(facts))
}
