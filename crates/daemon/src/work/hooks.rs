//! Running the hooks of an event side by side, and making one verdict of their answers.

mod model_request;
mod notify;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use threadkeep_agent::hooks::{HookAnswer, HookRequest, HookResult, HookVerdict};
use threadkeep_agent::machine::Input;
use threadkeep_agent::tokens;
use threadkeep_config::{DEFAULT_CONTEXT_TOKENS, Hook, OnFailure};
use threadkeep_protocol::{
    AskForApproval, HookEventName, HookExecutionMode, HookOutputEntryKind, HookRunStatus, HookRunSummary,
    HookScope,
};
use threadkeep_tools::hook;
use threadkeep_tools::patch::{ScriptKind, classify_script, may_hold_patch};
use tokio::sync::Semaphore;

pub use self::model_request::around_request;
pub use self::notify::notify;
use super::tools::{mcp, output_files};
use super::{TurnContext, files};
use crate::{new_id, now_ms, pools};

/// Nobody waits for `async` hooks and `notify`, so this is all that bounds them.
static BACKGROUND: Semaphore = Semaphore::const_new(64);
const MAX_TIMEOUT_SECS: u64 = 24 * 60 * 60;
/// For what a hook says besides context.
const MAX_MESSAGE_TOKENS: u64 = 2500;

/// All that the hooks of one request share.
struct Batch {
    turn: TurnContext,
    shell: String,
    env: Vec<(OsString, OsString)>,
    input: Vec<u8>,
}

/// Runs the hooks that match. Their start is stored before they begin, and their end is the caller's to report.
pub async fn run(turn: &TurnContext, mut request: HookRequest) -> HookResult {
    // A guard of a tool holds whichever of its names the model calls it by.
    if let Some(name) = request.found_tool.take()
        && let Some(found) = Box::pin(mcp::find(turn, &name)).await
    {
        request.name_mcp_tool(&found.server, &found.tool);
    }
    let of_patch = about_patch_in_command(&request).await;
    let mut results = Vec::new();
    for request in [request].into_iter().chain(of_patch) {
        results.push(Box::pin(run_matching(turn, request)).await);
    }
    combine(results)
}

/// A patch that the model sends to the shell is an edit too, and has to pass the hooks of edits.
async fn about_patch_in_command(request: &HookRequest) -> Option<HookRequest> {
    // A yes to an edit must not count for the rest of a script, or for text that is typed into a job.
    if request.event == HookEventName::PermissionRequest {
        return None;
    }
    let script = request.script().filter(|script| may_hold_patch(script))?;
    let copy = script.to_owned();
    match pools::TURNS.run(move || classify_script(&copy)).await {
        ScriptKind::Patch { folder, text } if folder.as_os_str().is_empty() => {
            Some(request.about_patch(&text))
        }
        // A hook may rewrite what it is given, so it gets all that would be replaced.
        ScriptKind::Patch { .. } => Some(request.about_patch(script)),
        ScriptKind::CallsApplyPatch(_) if script.contains("*** Begin Patch") => {
            Some(request.about_patch(script))
        }
        _ => None,
    }
}

async fn run_matching(turn: &TurnContext, request: HookRequest) -> HookResult {
    let event = request.event;
    let mut hooks = turn.config().hooks.matching(event, &request.names);
    if request.is_cancelled {
        hooks.retain(|hook| !hook.about.is_async);
    }
    if hooks.is_empty() {
        return HookResult::default();
    }
    let unknown = || HookResult { verdict: HookVerdict::Unknown, ..HookResult::default() };
    if request.is_cancelled {
        return unknown();
    }
    let Some(batch) = turn.cancel.run_until_cancelled(prepare(turn, request)).await else { return unknown() };
    let runs: Vec<_> = hooks.into_iter().map(|hook| (summary(&hook), hook)).collect();
    turn.reporter.report(vec![Input::HooksStarted(runs.iter().map(|(run, _)| run.clone()).collect())]).await;

    let mut awaited = Vec::new();
    for (run, hook) in runs {
        if hook.about.is_async {
            tokio::spawn(run_in_background(batch.clone(), hook, run));
        } else {
            awaited.push(run_one(batch.clone(), hook, run));
        }
    }
    // What a formatter writes after a call is the turn's work, and undo takes it back with the rest.
    let follows_work =
        matches!(event, HookEventName::PostToolUse | HookEventName::Stop | HookEventName::SubagentStop);
    let mut all = std::pin::pin!(join_all(awaited));
    if follows_work
        && files::is_tracking(turn)
        && let Ok(ended) =
            Box::pin(files::run_command(turn, "", None, false, |_| async { Ok((&mut all).await) })).await
    {
        return combine(ended);
    }
    combine(all.await)
}

async fn prepare(turn: &TurnContext, request: HookRequest) -> Arc<Batch> {
    // A hook is not confined, so it must not find what a confined command has planted.
    files::check_guard(turn).await;
    let settings = turn.settings();
    let permission_mode = match settings.approvals {
        _ if settings.planning => "plan",
        AskForApproval::Never => "bypassPermissions",
        _ => "default",
    };
    let mut input = json!({
        "hook_event_name": request.event.name(),
        "session_id": turn.thread_id(),
        "turn_id": turn.turn_id,
        "cwd": settings.cwd,
        "transcript_path": null,
        "model": settings.model,
        "permission_mode": permission_mode,
    });
    if let (Some(input), Value::Object(own)) = (input.as_object_mut(), request.input) {
        input.extend(own);
    }
    Arc::new(Batch {
        turn: turn.clone(),
        shell: turn.config().env.get("SHELL").unwrap_or("/bin/sh").to_owned(),
        env: environment(turn).await,
        input: input.to_string().into_bytes(),
    })
}

async fn environment(turn: &TurnContext) -> Vec<(OsString, OsString)> {
    turn.config().hook_env(&turn.login_shell().await.environment(&turn.config().env))
}

fn summary(Hook { about, .. }: &Hook) -> HookRunSummary {
    use HookEventName::{SessionEnd, SessionStart, SubagentStart};
    let is_of_thread = matches!(about.event_name, SessionStart | SessionEnd | SubagentStart);
    HookRunSummary {
        id: new_id(),
        event_name: about.event_name,
        execution_mode: if about.is_async { HookExecutionMode::Async } else { HookExecutionMode::Sync },
        scope: if is_of_thread { HookScope::Thread } else { HookScope::Turn },
        source_path: about.source_path.clone(),
        source: about.source,
        display_order: about.display_order,
        status_message: about.status_message.clone(),
        started_at: now_ms() / 1000,
        ..HookRunSummary::default()
    }
}

async fn execute(batch: &Batch, Hook { about, on_failure, .. }: &Hook) -> HookAnswer {
    let argv = hook::in_shell(&batch.shell, &about.command);
    let timeout = Duration::from_secs(about.timeout_sec.min(MAX_TIMEOUT_SECS));
    let exit = hook::run(&argv, &batch.turn.settings().cwd, &batch.env, &batch.input, timeout).await;
    let answer =
        exit.and_then(|exit| HookAnswer::read(about.event_name, exit.code, &exit.stdout, &exit.stderr));
    let blocks = on_failure.map(|policy| policy == OnFailure::Block);
    answer.unwrap_or_else(|why| HookAnswer::failed(about.event_name, &why, blocks))
}

async fn run_one(batch: Arc<Batch>, hook: Hook, run: HookRunSummary) -> HookResult {
    let began = now_ms();
    let answer = batch.turn.cancel.run_until_cancelled(Box::pin(execute(&batch, &hook))).await;
    let answer = answer.unwrap_or_else(|| HookAnswer::new(HookRunStatus::Stopped, HookVerdict::Unknown));
    finish(&batch.turn, &hook, run, answer, began).await
}

/// The action has gone ahead by the time that it answers, so only its words count.
async fn run_in_background(batch: Arc<Batch>, hook: Hook, run: HookRunSummary) {
    let began = now_ms();
    let answer = match BACKGROUND.try_acquire() {
        Ok(_room) => execute(&batch, &hook).await,
        Err(_) => HookAnswer::failed(run.event_name, "too many are running in the background", None),
    };
    let runs = finish(&batch.turn, &hook, run, answer, began).await.runs;
    batch
        .turn
        .reporter
        .report(vec![Input::HooksReported(HookResult { runs, ..HookResult::default() })])
        .await;
}

/// Masks the secrets in an answer, and cuts it to size.
async fn finish(
    turn: &TurnContext,
    hook: &Hook,
    mut run: HookRunSummary,
    answer: HookAnswer,
    began: i64,
) -> HookResult {
    let HookAnswer { status, mut entries, mut verdict, updated_input } = answer;
    run.completed_at = Some(now_ms() / 1000);
    run.duration_ms = Some(now_ms() - began);
    let reason = match &mut verdict {
        HookVerdict::Ask(reason) | HookVerdict::Block(reason) => Some(reason),
        _ => None,
    };
    if reason.is_some() || !entries.is_empty() {
        let secrets = turn.secrets().await;
        if let Some(reason) = reason {
            *reason = tokens::clip(&secrets.mask(reason), MAX_MESSAGE_TOKENS);
        }
        for entry in &mut entries {
            secrets.mask_in_place(&mut entry.text);
            entry.text = match entry.kind {
                HookOutputEntryKind::Context => fit_context(turn, hook, &run.id, &entry.text).await,
                _ => tokens::clip(&entry.text, MAX_MESSAGE_TOKENS),
            };
        }
    }
    HookResult { runs: vec![HookRunSummary { status, entries, ..run }], verdict, updated_input }
}

/// Context past its limit is saved whole, like a command's long output.
async fn fit_context(turn: &TurnContext, hook: &Hook, run: &str, text: &str) -> String {
    let limit = hook.about.additional_context_limit.unwrap_or(DEFAULT_CONTEXT_TOKENS);
    if limit == 0 || tokens::estimate(text) <= limit {
        return text.to_owned();
    }
    let cut = tokens::clip(text, limit);
    match output_files::save(turn, run, text.to_owned()).await {
        Some(path) => format!("{cut}\n[All of it is in {}]", path.display()),
        None => cut,
    }
}

/// The strictest verdict holds, with the reason of every hook that blocks. The last rewrite does.
fn combine(results: Vec<HookResult>) -> HookResult {
    let mut all = HookResult::default();
    for HookResult { runs, verdict, updated_input } in results {
        all.runs.extend(runs);
        all.updated_input = updated_input.or(all.updated_input);
        all.verdict = match (all.verdict, verdict) {
            (HookVerdict::Block(first), HookVerdict::Block(second)) => {
                HookVerdict::Block(format!("{first}\n\n{second}"))
            }
            (first, second) => first.max(second),
        };
    }
    all
}

/// Runs hooks that the machine does not wait for itself, and returns their verdict once it is stored.
pub async fn run_and_report(turn: &TurnContext, request: HookRequest) -> HookVerdict {
    let result = Box::pin(run(turn, request)).await;
    let verdict = result.verdict.clone();
    if !result.runs.is_empty() {
        turn.reporter.report(vec![Input::HooksReported(result)]).await;
    }
    verdict
}
