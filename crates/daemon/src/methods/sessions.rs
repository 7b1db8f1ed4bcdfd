//! Starting, forking, joining and leaving threads, and changing their settings.

use std::path::PathBuf;
use std::sync::Arc;

use threadkeep_agent::log::Origin;
use threadkeep_agent::machine;
use threadkeep_config::instructions;
use threadkeep_protocol::{
    ApprovalsReviewer, ConfigWarningNotification, EmptyResponse, SandboxPolicy, ThreadForkParams,
    ThreadResumeParams, ThreadResumeResponse, ThreadSettingsUpdateParams, ThreadStartParams,
    ThreadStartResponse, ThreadStartedNotification, ThreadTokenUsageUpdatedNotification,
    ThreadTurnsListParams, ThreadUnsubscribeParams, ThreadUnsubscribeResponse, ThreadUnsubscribeStatus, Turn,
    TurnItemsView, TurnPlanUpdatedNotification, TurnStatus,
};

use super::{admin, history, models};
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::settings::{self, Overrides, SettingsPatch, TurnConfig, profiles};
use crate::thread::Thread;
use crate::{new_id, pools, work};

pub async fn start(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadStartParams,
) -> Result<ThreadStartResponse> {
    let context = &caller.connection.context;
    let mut patch = SettingsPatch::of_thread(params.overrides, context);
    patch.environments = params.environments;
    let named_reviewer = patch.reviewer;
    // Such a client is never asked, so its own threads need a reviewer that can be.
    if caller.connection.accepts_everything() && !patch.names("approvals_reviewer") {
        patch.reviewer.get_or_insert(ApprovalsReviewer::AutoReview);
    }
    let mut turn_config = settings::resolve(context, &Overrides::new(), None, patch)?;
    let TurnConfig { config, settings, .. } = &mut turn_config;
    settings.client_tools = params.dynamic_tools.unwrap_or_default();
    work::tools::client::check(&settings.client_tools)?;
    (settings.provider, settings.model) =
        models::choose_model(&daemon, config, settings.provider.clone(), settings.model.clone()).await?;

    let id = new_id();
    let mut left_behind = work::worktree::LeftBehind::new();
    if params.worktree == Some(true) {
        if params.ephemeral == Some(true) {
            return Err(Error::invalid(
                "an ephemeral thread cannot have a worktree, whose work would outlive it",
            ));
        }
        (turn_config, left_behind) =
            Box::pin(work::worktree::create(&daemon.services, &id, turn_config, &daemon.stopping)).await?;
    }
    let turn_config = Arc::new(turn_config);
    let origin = Origin {
        id,
        source: caller.connection.source(),
        thread_source: params.thread_source,
        ..Origin::default()
    };
    let created = daemon.threads.create(origin, &turn_config, params.ephemeral == Some(true), None);
    let unused = admin::unused_settings(&caller, &turn_config.config);
    let (sources, thread, unused) = tokio::join!(instruction_sources(&turn_config), created, unused);
    if thread.is_err() {
        Box::pin(work::worktree::remove(&daemon.services, &turn_config)).await;
    }
    let mut thread = thread?;
    Box::pin(work::worktree::keep(&daemon.services, &turn_config)).await?;
    welcome(&caller, &thread, &turn_config, named_reviewer);
    Box::pin(thread.tell_of_left_behind(left_behind)).await?;
    for summary in unused {
        caller.connection.notify(ConfigWarningNotification { summary, ..Default::default() });
    }
    Ok(describe(&daemon, &thread, &turn_config, sources, Vec::new()))
}

pub async fn fork(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadForkParams,
) -> Result<ThreadStartResponse> {
    let parent = daemon.threads.open(&params.thread_id).await?;
    let state = parent.state();
    let find = |id: &String| {
        state.find_turn(id).ok_or_else(|| Error::invalid(format!("the thread has no turn {id}")))
    };
    let first_left_out = match (&params.last_turn_id, &params.before_turn_id) {
        (Some(_), Some(_)) => return Err(Error::invalid("name lastTurnId or beforeTurnId, not both")),
        (Some(last), None) => find(last)? + 1,
        (None, Some(before)) => find(before)?,
        (None, None) => state.turns.len(),
    };
    let patch = SettingsPatch::of_thread(params.overrides, &caller.connection.context);
    let named_reviewer = patch.reviewer;
    let turn_config = Arc::new(parent.resolve_for(&caller.connection, patch)?);
    let ephemeral = params.ephemeral.unwrap_or(parent.handle.ephemeral);
    let fork_of = parent.fork_source(first_left_out);
    drop(parent);

    let origin = Origin {
        id: new_id(),
        source: caller.connection.source(),
        thread_source: params.thread_source,
        forked_from: Some(params.thread_id),
        lineage: None,
    };
    let thread = daemon.threads.create(origin, &turn_config, ephemeral, Some(fork_of)).await?;
    let (sources, turns) =
        tokio::join!(instruction_sources(&turn_config), turns(&thread, params.exclude_turns));
    welcome(&caller, &thread, &turn_config, named_reviewer);
    Ok(describe(&daemon, &thread, &turn_config, sources, turns))
}

fn welcome(
    caller: &Caller,
    thread: &Thread,
    turn_config: &TurnConfig,
    named_reviewer: Option<ApprovalsReviewer>,
) {
    thread.handle.subscribers.join(caller, named_reviewer, &mut []);
    caller.connection.notify(ThreadStartedNotification { thread: thread.view() });
    thread.resources.warn_of_new(&turn_config.config.thread_warnings);
}

pub async fn resume(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadResumeParams,
) -> Result<ThreadResumeResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let connection = &caller.connection;
    let patch = SettingsPatch::of_thread(params.overrides, &connection.context);
    let named_reviewer = patch.reviewer;
    let joined = thread.configure_for_joiner(connection, patch).await?;
    let turn_config = Arc::new(joined.turn_config);
    if thread.handle.subscribers.is_empty() && thread.state().active.is_none() {
        thread.feed(None, [machine::Input::Resumed]).await?;
    }

    let (sources, turns) =
        tokio::join!(instruction_sources(&turn_config), turns(&thread, params.exclude_turns));
    let mut session = describe(&daemon, &thread, &turn_config, sources, turns);
    let mut initial_turns_page = None;
    if let Some(page) = params.initial_turns_page {
        let wanted = ThreadTurnsListParams {
            limit: page.limit,
            sort_direction: page.sort_direction,
            items_view: page.items_view,
            ..Default::default()
        };
        initial_turns_page = Some(history::turns_page(&thread, &wanted)?);
    }
    let shown =
        session.thread.turns.iter_mut().chain(initial_turns_page.iter_mut().flat_map(|page| &mut page.data));
    let running =
        shown.filter(|turn| turn.status == TurnStatus::InProgress && turn.items_view == TurnItemsView::Full);
    let subscribers = &thread.handle.subscribers;
    subscribers.join(&caller, named_reviewer, &mut running.map(|turn| &mut turn.items).collect::<Vec<_>>());
    subscribers.set_context(connection, joined.context);

    if joined.is_overruled {
        let message = "This thread is in use, so only the settings that restrict it have changed. The others can change with the next message (turn/start).";
        connection.notify(machine::warning(thread.id(), message));
    }
    thread.resources.warn_of_new(&turn_config.config.thread_warnings);
    catch_up(&caller, &thread, &turn_config);
    connection.notify(thread.machine.goal_notification(false));
    if let Some(wait) = thread.state().quota_wait() {
        connection.notify(machine::warning(thread.id(), &wait.message));
    }
    thread.ask_anew(connection);
    thread.look_again().await;
    let (turns_backwards_cursor, items_backwards_cursor) = history::newest_cursors(thread.state());
    Ok(ThreadResumeResponse { session, initial_turns_page, turns_backwards_cursor, items_backwards_cursor })
}

/// Sends the plan and the token usage, which a snapshot has no field for.
fn catch_up(caller: &Caller, thread: &Thread, turn_config: &TurnConfig) {
    let state = thread.state();
    let Some(last) = state.turns.last() else { return };
    let thread_id = thread.id().to_owned();
    let turn_id = last.turn.id.clone();
    if let Some(plan) = state.plan.clone()
        && state.active.as_ref().is_some_and(|turn| turn.has_plan)
    {
        caller.connection.notify(TurnPlanUpdatedNotification {
            thread_id: thread_id.clone(),
            turn_id: turn_id.clone(),
            explanation: plan.explanation,
            plan: plan.steps,
        });
    }
    let mut token_usage = thread.machine.token_usage();
    // The machine knows the window only during a turn.
    if token_usage.model_context_window.is_none() {
        let configured = turn_config.config.model_info(&state.settings.model).context_window;
        token_usage.model_context_window = configured.and_then(|window| window.try_into().ok());
    }
    caller.connection.notify(ThreadTokenUsageUpdatedNotification { thread_id, turn_id, token_usage });
}

pub async fn unsubscribe(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnsubscribeParams,
) -> Result<ThreadUnsubscribeResponse> {
    let Some(handle) = daemon.threads.get(&params.thread_id) else {
        return Ok(ThreadUnsubscribeResponse { status: ThreadUnsubscribeStatus::NotLoaded });
    };
    let thread = handle.lock().await;
    let status = if handle.subscribers.leave(&caller.connection) {
        ThreadUnsubscribeStatus::Unsubscribed
    } else {
        ThreadUnsubscribeStatus::NotSubscribed
    };
    if let Some(mut thread) = thread {
        thread.review_questions(&caller.connection);
    }
    handle.touch();
    handle.end_session_if_over();
    Ok(ThreadUnsubscribeResponse { status })
}

pub async fn update_settings(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadSettingsUpdateParams,
) -> Result<EmptyResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    thread.update_settings(&caller, SettingsPatch::of_update(params)).await?;
    let handle = thread.handle.clone();
    drop(thread);
    // The response says that the settings hold, for the children too.
    handle.mail_has_left().await;
    Ok(EmptyResponse {})
}

async fn turns(thread: &Thread, exclude_turns: Option<bool>) -> Vec<Turn> {
    if exclude_turns == Some(true) { Vec::new() } else { thread.turns().await }
}

async fn instruction_sources(turn_config: &Arc<TurnConfig>) -> Vec<PathBuf> {
    let turn_config = turn_config.clone();
    let find = move || {
        let open = |path: &_| turn_config.policy().open_read(path);
        instructions::sources(&turn_config.config, &turn_config.settings.cwd, &open)
    };
    pools::TURNS.run(find).await
}

fn describe(
    daemon: &Daemon,
    thread: &Thread,
    turn_config: &TurnConfig,
    instruction_sources: Vec<PathBuf>,
    turns: Vec<Turn>,
) -> ThreadStartResponse {
    if thread.state().turns.is_empty() {
        daemon.services.mcp.warm(turn_config.mcp_scope(thread.id()));
    }
    let settings = turn_config.settings.clone();
    let active_permission_profile = profiles::profile_of(&settings.sandbox, &turn_config.config);
    let mut runtime_workspace_roots = vec![settings.cwd.clone()];
    if let SandboxPolicy::WorkspaceWrite { writable_roots, .. } = &settings.sandbox {
        runtime_workspace_roots.extend(writable_roots.iter().map(|root| settings.cwd.join(root)));
    }
    ThreadStartResponse {
        thread: threadkeep_protocol::Thread { turns, ..thread.view() },
        collaboration_mode: Some(settings.collaboration_mode()),
        model: settings.model,
        model_provider: settings.provider,
        cwd: settings.cwd,
        approval_policy: settings.approvals,
        approvals_reviewer: settings.reviewer,
        sandbox: settings.sandbox,
        active_permission_profile,
        runtime_workspace_roots,
        reasoning_effort: settings.effort,
        instruction_sources,
    }
}
