//! The commands that say how things stand.

use jiff::{Timestamp, ZonedDateTime};
use threadkeep_protocol::{
    Account, DaemonPsParams, DaemonStatusParams, GetAccountRateLimitsParams, GitDiffToRemoteParams,
    ListAccountsParams, RateLimitWindow, ThreadListParams, UsageGroupBy, UsageReadParams, UsageRow,
};

use super::{Call, Outcome, Report};
use crate::text::one_line;
use crate::{Client, Result, describe};

pub(super) async fn diff(call: Call) -> Result<Outcome> {
    let params = GitDiffToRemoteParams { cwd: call.state.cwd.clone(), uncommitted: Some(true) };
    let diff = call.client.call(params).await?.diff;
    Ok(if diff.is_empty() {
        Outcome::Said("Everything is committed.".to_owned())
    } else {
        Outcome::Diff(diff)
    })
}

pub(super) async fn status(Call { client, state, .. }: Call) -> Result<Outcome> {
    let mut report = Report::new("Status", "");
    report.row("Thread", state.thread.name.iter().fold(state.id(), |id, name| format!("{name} ({id})")));
    report.row("Directory", state.cwd.display().to_string());
    if let Some(worktree) = &state.thread.worktree {
        report.row("Worktree of", worktree.project.display().to_string());
    }
    report.row("Model", format!("{}, from {}", state.model_label(), state.model_provider));
    let accounts = client.call(ListAccountsParams {}).await?.data;
    match accounts
        .into_iter()
        .find(|one| one.model_provider == state.model_provider)
        .and_then(|one| one.account)
    {
        Some(Account::Chatgpt { email, .. }) => {
            report.row("Account", format!("ChatGPT {}", email.unwrap_or_default()))
        }
        Some(Account::ApiKey) => report.row("Account", "API key"),
        None => {}
    }
    let mode = if state.is_planning { ", in plan mode" } else { "" };
    report.row("Permissions", state.permissions_label() + mode);
    let daemon = client.call(DaemonStatusParams {}).await?;
    report.row(
        "Sandbox",
        daemon.sandbox_note.iter().fold(daemon.sandbox_level, |level, why| format!("{level}: {why}")),
    );
    for path in &state.instruction_sources {
        report.row("Instructions", describe::relative(path, &state.cwd));
    }
    if let labels @ [_, ..] = &state.context_labels()[..] {
        report.row("Last request", labels.join(", "));
    }
    report.rows.extend(state.goal.iter().map(|goal| ("Goal".to_owned(), describe::goal(goal))));
    report.rows.extend(limits(&client, &state.model_provider).await?);
    Ok(Outcome::Report(report))
}

pub(super) async fn usage(Call { client, state, .. }: Call) -> Result<Outcome> {
    let mut report = Report::new("Usage", "`threadkeep usage` has every day, thread and model.");
    let by_model = UsageReadParams { group_by: UsageGroupBy::Model, ..Default::default() };
    let thread = client.call(UsageReadParams { thread_id: Some(state.id()), ..by_model.clone() }).await?;
    let since = ZonedDateTime::now().start_of_day().ok().map(|midnight| midnight.timestamp().as_second());
    let today = client.call(UsageReadParams { since, ..by_model }).await?;
    for (scope, rows) in [("This thread", &thread.rows), ("All today", &today.rows)] {
        rows.iter().for_each(|row| report.row(format!("{scope}, {}", row.key), spending(row)));
    }
    if let Some(last) = thread.prefix_breaks.iter().max_by_key(|one| one.at) {
        report.row(
            "Cache restarts",
            format!("{}, the last because {}", thread.prefix_breaks.len(), last.cause),
        );
    }
    report.rows.extend(limits(&client, &state.model_provider).await?);
    report.or("No request has been made today.")
}

fn spending(row: &UsageRow) -> String {
    let cached = (100 * row.cached_input_tokens).checked_div(row.input_tokens).unwrap_or(0);
    let cost = match row.cost {
        Some(cost) if row.uses_list_prices => format!(", about ${cost:.2} at list prices"),
        Some(cost) if cost > 0.0 => format!(", cost {cost:.2}"),
        _ => String::new(),
    };
    let (input, output) = (describe::count(row.input_tokens), describe::count(row.output_tokens));
    format!("{input} in ({cached}% cached), {output} out{cost}")
}

async fn limits(client: &Client, provider: &str) -> Result<Vec<(String, String)>> {
    let limits = client
        .call(GetAccountRateLimitsParams { model_provider: Some(provider.to_owned()) })
        .await?
        .rate_limits;
    let row = |window: RateLimitWindow| {
        let name = match window.window_duration_mins {
            Some(minutes @ 1440..) => format!("{}-day limit", minutes / 1440),
            Some(minutes @ 60..) => format!("{}-hour limit", minutes / 60),
            _ => "Rate limit".to_owned(),
        };
        let wait =
            window.resets_at.map(|at| at - Timestamp::now().as_second()).filter(|seconds| *seconds > 0);
        let reset = wait
            .map_or(String::new(), |seconds| format!(", resets in {}", describe::duration(seconds * 1000)));
        (name, format!("{}% used{reset}", window.used_percent))
    };
    Ok([limits.primary, limits.secondary].into_iter().flatten().map(row).collect())
}

pub(super) async fn ps(call: Call) -> Result<Outcome> {
    let note =
        "/stop JOB ends a job of this thread, and /stop all its work. `threadkeep ps` reaches the others.";
    Report { rows: at_work(&call.client, &call.thread_id()).await?, ..Report::new("At work", note) }
        .or("Nothing runs.")
}

/// A row for each thread that runs or waits, and for each job.
pub async fn at_work(client: &Client, this_thread: &str) -> Result<Vec<(String, String)>> {
    let mut rows = Vec::new();
    for activity in client.call(DaemonPsParams {}).await?.data {
        let thread = &activity.thread;
        let indent = "  ".repeat(thread.agent_path().map_or(0, |path| path.matches('/').count() - 1));
        let name = if thread.id == this_thread { "This thread".to_owned() } else { describe::name(thread) };
        let tokens = describe::count(activity.total_tokens);
        rows.push((format!("{indent}{name}"), format!("{}, {tokens} tokens", describe::status(thread))));
        for job in &activity.jobs {
            let ports: String = job.ports.iter().map(|port| format!(" (localhost:{port})")).collect();
            rows.push((format!("{indent}  job {}", job.process_id), one_line(&job.command, 100) + &ports));
        }
    }
    Ok(rows)
}

pub(super) async fn agents(call: Call) -> Result<Outcome> {
    let params = ThreadListParams {
        ancestor_thread_id: Some(call.thread_id()),
        limit: Some(100),
        ..Default::default()
    };
    let mut report = Report::new("Sub-agents", "`threadkeep resume ID` shows one at work.");
    for agent in call.client.call(params).await?.data.iter().rev() {
        let (status, task) = (describe::status(agent), describe::title(agent));
        report.row(describe::name(agent), format!("{status}, “{task}”, {}", agent.id));
    }
    report.or("This thread has no sub-agents.")
}
