//! Starting, forking, joining and leaving threads.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use threadkeep_agent::Settings;
use threadkeep_agent::log::Origin;
use threadkeep_agent::machine::{self, Input};
use threadkeep_config::{Config, instructions};
use threadkeep_mcp as mcp;
use threadkeep_protocol::{
    ApprovalsReviewer, SandboxPolicy, SessionSource, ThreadForkParams, ThreadOverrides, ThreadResumeParams,
    ThreadResumeResponse, ThreadStartParams, ThreadStartResponse, ThreadStartedNotification,
    ThreadTokenUsageUpdatedNotification, ThreadTurnsListParams, ThreadUnsubscribeParams,
    ThreadUnsubscribeResponse, ThreadUnsubscribeStatus, Turn, TurnItemsView, TurnPlanUpdatedNotification,
    TurnStatus,
};
use threadkeep_tools::shell::policy_for;

use super::settings::announce_change;
use super::{catalog, history};
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::front::{Overrides, brings_servers, config_in};
use crate::thread::{Locked, Seed, Thread, Threads, open};
use crate::wishes::{self, Wishes};
use crate::work::check_client_tools;
use crate::{blocking, lock, new_id};

pub async fn start(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadStartParams,
) -> Result<ThreadStartResponse> {
    let ThreadStartParams { overrides: request, ephemeral, dynamic_tools, environments, thread_source } =
        params;
    let front = &caller.connection.front;
    let overrides = config_in(&request);
    let kept_config = front.keep(Overrides::new(), &request)?;
    let config = front.thread_config(overrides.clone(), &kept_config)?;
    let defaults = wishes::defaults(&config, &front.cwd.join(request.cwd.clone().unwrap_or_default()))?;
    let named = request.approvals_reviewer;
    let mut wishes = Wishes::of_thread(request, &config, &defaults);
    wishes.environments = environments;
    let mut settings = Settings { kept_config, ..wishes.applied_to(&defaults, &config, &front.cwd)? };
    settings.client_tools = dynamic_tools.unwrap_or_default();
    check_client_tools(&settings.client_tools)?;
    (settings.provider, settings.model) =
        catalog::choose_model(&daemon, &config, settings.provider, settings.model).await?;

    let origin = Origin { id: new_id(), source: source(&caller), thread_source, forked_from: None };
    let surveyed = survey(config, settings.clone());
    let (survey, thread) = tokio::join!(
        surveyed,
        Threads::create(&daemon, origin, settings, ephemeral == Some(true), Seed::Nothing)
    );
    let thread = thread?;
    *lock(&thread.handle.overrides) = overrides;
    welcome(&caller, &thread, named);
    Ok(describe(&daemon, &thread, survey, Vec::new()))
}

pub async fn fork(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadForkParams,
) -> Result<ThreadStartResponse> {
    let parent = open(&daemon, &params.thread_id).await?;
    let (state, front) = (parent.state(), &caller.connection.front);
    let find = |id: &String| {
        state.find_turn(id).ok_or_else(|| Error::invalid(format!("the thread has no turn {id}")))
    };
    let first_left_out = match (&params.last_turn_id, &params.before_turn_id) {
        (Some(_), Some(_)) => return Err(Error::invalid("name lastTurnId or beforeTurnId, not both")),
        (Some(last), None) => find(last)? + 1,
        (None, Some(before)) => find(before)?,
        (None, None) => state.turns.len(),
    };
    let length = state.turns.get(first_left_out).map_or(parent.stored_length(), |turn| turn.seq);
    let overrides = overrides_of(&params.overrides, &parent, &caller);
    let kept_config = front.keep(state.settings.kept_config.clone(), &params.overrides)?;
    let config = front.thread_config(overrides.clone(), &kept_config)?;
    let named = params.overrides.approvals_reviewer;
    let wishes = Wishes::of_thread(params.overrides, &config, &state.settings);
    let settings = Settings { kept_config, ..wishes.applied_to(&state.settings, &config, &front.cwd)? };

    let ephemeral = params.ephemeral.unwrap_or(parent.handle.ephemeral);
    let (store, same_store) = (parent.handle.store.clone(), ephemeral == parent.handle.ephemeral);
    let seed = Seed::Fork { store, parent: params.thread_id.clone(), length, same_store };
    let origin = Origin {
        id: new_id(),
        source: source(&caller),
        thread_source: params.thread_source,
        forked_from: Some(params.thread_id),
    };
    drop(parent);
    let thread = Threads::create(&daemon, origin, settings.clone(), ephemeral, seed).await?;
    *lock(&thread.handle.overrides) = overrides;
    let (survey, turns) =
        tokio::join!(survey(config, settings), thread.turns_if(params.exclude_turns != Some(true), &caller));
    welcome(&caller, &thread, named);
    Ok(describe(&daemon, &thread, survey, turns))
}

fn welcome(caller: &Caller, thread: &Thread, reviewer: Option<ApprovalsReviewer>) {
    thread.handle.audience.join(caller, reviewer, &mut []);
    caller.connection.tell(ThreadStartedNotification { thread: thread.view() });
}

pub async fn resume(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadResumeParams,
) -> Result<ThreadResumeResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    let (connection, handle) = (&caller.connection, thread.handle.clone());
    let is_shared = thread.state().active.is_some()
        || handle.audience.connections().iter().any(|other| other.id != connection.id);
    let overrides = overrides_of(&params.overrides, &thread, &caller);
    let brought = config_in(&params.overrides);
    let mut current = thread.state().settings.clone();
    current.kept_config = connection.front.keep(current.kept_config, &params.overrides)?;
    if is_shared && replaces_restriction(&thread, &current.kept_config) {
        return Err(Error::refused(
            "the thread is in use, so joining it cannot replace a restriction of its config; resume it without that key",
        ));
    }
    let config = connection.front.thread_config(overrides.clone(), &current.kept_config)?;
    let reviewer = params.overrides.approvals_reviewer;
    let wishes = Wishes::of_thread(params.overrides, &config, &current);
    let wanted = wishes.applied_to(&current, &config, &connection.front.cwd)?;
    let settings = if is_shared { wishes::restrictions(&current, &wanted) } else { wanted.clone() };
    let is_overruled = settings != Settings { reviewer: settings.reviewer, ..wanted };
    let configured = configure(&thread, settings).await;
    thread.feed(None, [configured]).await?;
    announce_change(&thread, &current, &config);
    let front = if is_shared {
        Arc::new(handle.audience.front_of(connection).joining_with(brought))
    } else {
        let before = std::mem::replace(&mut *lock(&handle.overrides), overrides.clone());
        if brings_servers(&overrides, &before) {
            handle.note_tools_changed();
        }
        connection.front.clone()
    };

    let window = config.model_info(&thread.state().settings.model).context_window;
    let surveyed = survey(config, thread.state().settings.clone());
    let (survey, turns) =
        tokio::join!(surveyed, thread.turns_if(params.exclude_turns != Some(true), &caller));
    let mut session = describe(&daemon, &thread, survey, turns);
    let initial_page = params.initial_turns_page.map(|page| {
        let (limit, sort_direction, items_view) = (page.limit, page.sort_direction, page.items_view);
        history::turns_page(
            &thread,
            &ThreadTurnsListParams { limit, sort_direction, items_view, ..Default::default() },
        )
    });
    let mut initial_turns_page = initial_page.transpose()?;
    let shown =
        session.thread.turns.iter_mut().chain(initial_turns_page.iter_mut().flat_map(|page| &mut page.data));
    let running =
        shown.filter(|turn| turn.status == TurnStatus::InProgress && turn.items_view == TurnItemsView::Full);
    handle.audience.join(&caller, reviewer, &mut running.map(|turn| &mut turn.items).collect::<Vec<_>>());
    handle.audience.set_front(connection, front);

    if is_overruled {
        let message = "This thread is in use, so only the settings that restrict it have changed. The others can change with the next message (turn/start).";
        connection.tell(machine::warning(&handle.id, message));
    }
    catch_up(&caller, &thread, window);
    thread.ask_newcomer(connection);
    let (turns_backwards_cursor, items_backwards_cursor) = history::newest_cursors(thread.state());
    Ok(ThreadResumeResponse { session, initial_turns_page, turns_backwards_cursor, items_backwards_cursor })
}

/// Whether storing `kept` would take the place of a restriction that holds for somebody in the thread,
/// whichever layer of their settings it comes from.
fn replaces_restriction(thread: &Thread, kept: &Overrides) -> bool {
    let (stored, audience) = (&thread.state().settings.kept_config, &thread.handle.audience);
    if kept == stored {
        return false;
    }
    let fronts = audience.connections().into_iter().map(|connection| audience.front_of(&connection));
    let mut configs = fronts.chain([thread.front()]).filter_map(|front| thread.config_of(&front).ok());
    !wishes::includes(kept, stored) || configs.any(|config| wishes::conflicts(kept, &config.restrictions()))
}

/// What a snapshot has no field for.
fn catch_up(caller: &Caller, thread: &Thread, configured_window: Option<u64>) {
    let state = thread.state();
    let Some(last) = state.turns.last() else { return };
    let (thread_id, turn_id) = (thread.id().to_owned(), last.turn.id.clone());
    if let Some(plan) = state.plan.clone().filter(|_| state.active.as_ref().is_some_and(|turn| turn.has_plan))
    {
        let (thread_id, turn_id) = (thread_id.clone(), turn_id.clone());
        caller.connection.tell(TurnPlanUpdatedNotification {
            thread_id,
            turn_id,
            explanation: plan.explanation,
            plan: plan.steps,
        });
    }
    // The machine knows the window only during a turn.
    let mut token_usage = thread.machine.token_usage();
    let configured_window = configured_window.and_then(|window| window.try_into().ok());
    token_usage.model_context_window = token_usage.model_context_window.or(configured_window);
    caller.connection.tell(ThreadTokenUsageUpdatedNotification { thread_id, turn_id, token_usage });
}

pub async fn unsubscribe(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnsubscribeParams,
) -> Result<ThreadUnsubscribeResponse> {
    let Some(handle) = daemon.threads.get(&params.thread_id) else {
        return Ok(ThreadUnsubscribeResponse { status: ThreadUnsubscribeStatus::NotLoaded });
    };
    if let Some(mut thread) = handle.lock().await {
        thread.stop_asking(&caller.connection);
    }
    let was_subscribed = handle.audience.leave(&caller.connection);
    handle.touch(&daemon);
    Ok(ThreadUnsubscribeResponse {
        status: if was_subscribed {
            ThreadUnsubscribeStatus::Unsubscribed
        } else {
            ThreadUnsubscribeStatus::NotSubscribed
        },
    })
}

/// The input that gives the thread these settings. Jobs keep the sandbox that they started in, so they end
/// when it narrows.
pub async fn configure(thread: &Locked, settings: Settings) -> Input {
    if !wishes::is_within(&thread.state().settings.sandbox_in_force(), &settings.sandbox_in_force()) {
        thread.bench.jobs.stop_all().await;
    }
    Input::Configure(settings)
}

/// The thread's `config`, then what the caller joined it with, then this request's.
fn overrides_of(request: &ThreadOverrides, thread: &Thread, caller: &Caller) -> Overrides {
    let mut overrides = lock(&thread.handle.overrides).clone();
    overrides.extend(thread.handle.audience.front_of(&caller.connection).joined_with().clone());
    overrides.extend(config_in(request));
    overrides
}

fn source(caller: &Caller) -> SessionSource {
    match caller.client_name().to_lowercase() {
        name if name.ends_with("exec") => SessionSource::Exec,
        name if name.contains("vscode") => SessionSource::Vscode,
        name if name.ends_with("tui") || name.ends_with("cli") || name.ends_with("terminal") => {
            SessionSource::Cli
        }
        _ => SessionSource::AppServer,
    }
}

struct Survey {
    config: Config,
    settings: Settings,
    instruction_sources: Vec<PathBuf>,
}

async fn survey(config: Config, settings: Settings) -> Survey {
    blocking(move || {
        // Resolving a policy's paths takes longer than looking for the files.
        let policy = LazyCell::new(|| policy_for(&config, &settings.sandbox_in_force(), &settings.cwd));
        let instruction_sources =
            instructions::sources(&config, &settings.cwd, &|path| policy.open_read(path));
        Survey { config, settings, instruction_sources }
    })
    .await
}

fn describe(daemon: &Daemon, thread: &Thread, survey: Survey, turns: Vec<Turn>) -> ThreadStartResponse {
    let Survey { config, settings, instruction_sources } = survey;
    if thread.state().turns.is_empty() {
        daemon.mcp.warm(mcp::Scope { config: &config, cwd: &settings.cwd, thread: thread.id() });
    }
    let active_permission_profile = wishes::profile_of(&settings.sandbox, &config);
    let mut runtime_workspace_roots = vec![settings.cwd.clone()];
    if let SandboxPolicy::WorkspaceWrite { writable_roots, .. } = &settings.sandbox {
        runtime_workspace_roots.extend(writable_roots.iter().map(|root| settings.cwd.join(root)));
    }
    ThreadStartResponse {
        thread: threadkeep_protocol::Thread { turns, ..thread.view() },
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
