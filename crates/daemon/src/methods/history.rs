//! Reading threads: whole, in pages, in lists and by search.

use std::sync::Arc;

use threadkeep_agent::State;
use threadkeep_protocol::{
    SortDirection, ThreadItemEntry, ThreadItemsListCursor, ThreadItemsListParams, ThreadItemsListResponse,
    ThreadListParams, ThreadListResponse, ThreadLoadedListParams, ThreadLoadedListResponse, ThreadReadParams,
    ThreadReadResponse, ThreadSearchParams, ThreadSearchResponse, ThreadSearchResult, ThreadSortKey,
    ThreadStatus, ThreadTurnsListParams, ThreadTurnsListResponse, TurnItemsView,
};
use threadkeep_store::{Archived, ListQuery, MAX_PAGE, SortKey, ThreadSummary};

use super::{bad_cursor, page};
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::{SUB_AGENT_SOURCE, Thread, listed, stored_status};

const DEFAULT_PAGE: usize = 25;
const MAX_NAMED_THREADS: usize = 100;

pub async fn read(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadReadParams,
) -> Result<ThreadReadResponse> {
    let with_turns = params.include_turns == Some(true);
    if !with_turns && daemon.threads.get(&params.thread_id).is_none() {
        return Ok(ThreadReadResponse { thread: stored(&daemon, &params.thread_id)? });
    }
    let thread = daemon.threads.open(&params.thread_id).await?;
    let mut view = thread.view();
    if with_turns {
        view.turns = thread.turns().await;
    }
    if let Some(last) = view.turns.last_mut() {
        thread.handle.subscribers.overlay(&mut last.items);
    }
    caller.respond_here();
    Ok(ThreadReadResponse { thread: view })
}

/// A thread as the index has it, without loading it.
pub fn stored(daemon: &Daemon, id: &str) -> Result<threadkeep_protocol::Thread> {
    let summary = daemon.services.store.summary(id)?.ok_or_else(|| Error::no_thread(id))?;
    Ok(with_status(daemon, summary))
}

pub async fn list(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadListParams,
) -> Result<ThreadListResponse> {
    let groups = [params.attached_to_thread_id, params.section_id, params.project_id];
    if groups.iter().any(Option::is_some) {
        return Ok(ThreadListResponse::default());
    }
    let named = [&params.included_thread_ids, &params.excluded_thread_ids];
    if named.into_iter().flatten().any(|ids| ids.len() > MAX_NAMED_THREADS) {
        return Err(Error::invalid(format!("include or exclude at most {MAX_NAMED_THREADS} threads")));
    }
    let cwds = params.cwd.iter().flat_map(|filter| filter.paths());
    let absolute =
        |cwd| caller.connection.context.cwd.join(cwd).components().as_path().to_string_lossy().into_owned();
    let names_threads = params.id_prefix.is_some() || params.included_thread_ids.is_some();
    let names_relative = params.parent_thread_id.is_some() || params.ancestor_thread_id.is_some();
    let (sources, excluded_sources) = sources(params.source_kinds, names_threads || names_relative);
    let query = ListQuery {
        parent: params.parent_thread_id,
        ancestor: params.ancestor_thread_id,
        cwds: cwds.map(absolute).collect(),
        // An editor starts a thread for each panel that it opens.
        hides_unused: params.id_prefix.is_none() && params.included_thread_ids.is_none(),
        model_providers: params.model_providers.unwrap_or_default(),
        sources,
        excluded_sources,
        title_contains: params.search_term,
        id_prefix: params.id_prefix,
        included_ids: params.included_thread_ids,
        excluded_ids: params.excluded_thread_ids.unwrap_or_default(),
        ..query(params.cursor, params.limit, params.sort_key, params.sort_direction, params.archived)
    };
    let page = daemon.services.query(move |store| store.list(&query)).await?;
    let data = page.items.into_iter().map(|summary| with_status(&daemon, summary)).collect();
    Ok(ThreadListResponse { data, next_cursor: page.next_cursor, backwards_cursor: page.backwards_cursor })
}

pub async fn search(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadSearchParams,
) -> Result<ThreadSearchResponse> {
    let (sources, excluded_sources) = sources(params.source_kinds, false);
    let query = ListQuery {
        sources,
        excluded_sources,
        ..query(params.cursor, params.limit, params.sort_key, params.sort_direction, params.archived)
    };
    let page = daemon.services.query(move |store| store.search(&params.search_term, &query)).await?;
    let data = page
        .items
        .into_iter()
        .map(|hit| ThreadSearchResult { thread: with_status(&daemon, hit.summary), snippet: hit.snippet });
    Ok(ThreadSearchResponse {
        data: data.collect(),
        next_cursor: page.next_cursor,
        backwards_cursor: page.backwards_cursor,
    })
}

/// The sources to list and to leave out. Sub-agents are left out unless they are asked for.
fn sources(kinds: Option<Vec<String>>, asks_for_children: bool) -> (Vec<String>, Vec<String>) {
    let mut kinds = kinds.unwrap_or_default();
    if kinds.iter().any(|kind| kind == "subAgent") {
        kinds.push(SUB_AGENT_SOURCE.to_owned());
    }
    let hides_children = kinds.is_empty() && !asks_for_children;
    (kinds, Vec::from_iter(hides_children.then(|| SUB_AGENT_SOURCE.to_owned())))
}

fn query(
    cursor: Option<String>,
    limit: Option<u32>,
    key: Option<ThreadSortKey>,
    direction: Option<SortDirection>,
    archived: Option<bool>,
) -> ListQuery {
    ListQuery {
        cursor,
        limit: page_size(limit),
        sort: if key == Some(ThreadSortKey::UpdatedAt) { SortKey::UpdatedAt } else { SortKey::CreatedAt },
        ascending: direction == Some(SortDirection::Asc),
        archived: if archived == Some(true) { Archived::Only } else { Archived::No },
        ..ListQuery::default()
    }
}

fn page_size(limit: Option<u32>) -> usize {
    limit.map_or(DEFAULT_PAGE, |limit| limit as usize).clamp(1, MAX_PAGE)
}

pub fn with_status(daemon: &Daemon, summary: ThreadSummary) -> threadkeep_protocol::Thread {
    match daemon.threads.get(&summary.id) {
        Some(handle) if handle.status() != ThreadStatus::NotLoaded => {
            threadkeep_protocol::Thread { waiting: handle.waiting(), ..listed(summary, handle.status()) }
        }
        _ => {
            let status = stored_status(&summary);
            listed(summary, status)
        }
    }
}

pub async fn list_loaded(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadLoadedListParams,
) -> Result<ThreadLoadedListResponse> {
    let mut ids: Vec<_> = daemon.threads.all().iter().map(|handle| handle.id.clone()).collect();
    ids.sort();
    let (data, next_cursor) = page(ids, params.cursor.as_deref(), params.limit)?;
    Ok(ThreadLoadedListResponse { data, next_cursor })
}

pub async fn list_turns(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadTurnsListParams,
) -> Result<ThreadTurnsListResponse> {
    let thread = daemon.threads.open(&params.thread_id).await?;
    let mut page = turns_page(&thread, &params)?;
    let running = thread.state().active_turn().map(|record| &record.turn.id);
    if let Some(turn) =
        page.data.iter_mut().find(|turn| Some(&turn.id) == running && turn.items_view == TurnItemsView::Full)
    {
        thread.handle.subscribers.overlay(&mut turn.items);
    }
    Ok(page)
}

/// A cursor is the id of a page's first element, so it holds as the thread grows.
pub fn turns_page(thread: &Thread, params: &ThreadTurnsListParams) -> Result<ThreadTurnsListResponse> {
    let mut turns: Vec<_> = thread.state().turns.iter().collect();
    if params.sort_direction != Some(SortDirection::Asc) {
        turns.reverse();
    }
    let start =
        params.cursor.as_ref().map_or(Some(0), |id| turns.iter().position(|record| record.turn.id == *id));
    let rest = &turns[start.ok_or_else(bad_cursor)?..];
    let size = page_size(params.limit);
    let id_at = |index: usize| rest.get(index).map(|record| record.turn.id.clone());
    let data = rest
        .iter()
        .take(size)
        .map(|record| record.view(params.items_view.unwrap_or(TurnItemsView::Summary)))
        .collect();
    Ok(ThreadTurnsListResponse { data, next_cursor: id_at(size), backwards_cursor: id_at(0) })
}

pub async fn list_items(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadItemsListParams,
) -> Result<ThreadItemsListResponse> {
    let thread = daemon.threads.open(&params.thread_id).await?;
    let mut running = thread.state().active_turn().map(|record| record.view(TurnItemsView::Full));
    if let Some(turn) = &mut running {
        thread.handle.subscribers.overlay(&mut turn.items);
    }
    let turns = &thread.state().turns;
    let turns = turns[..turns.len() - running.iter().len()].iter().map(|record| &record.turn).chain(&running);
    let turns = turns.filter(|turn| params.turn_id.as_ref().is_none_or(|id| *id == turn.id));
    let mut items: Vec<_> = turns.flat_map(|turn| turn.items.iter().map(|item| (&turn.id, item))).collect();
    if params.sort_direction == Some(SortDirection::Desc) {
        items.reverse();
    }
    let find = |id: &str| items.iter().position(|(_, item)| item.id() == id).ok_or_else(bad_cursor);
    let start = match &params.cursor {
        None => 0,
        Some(ThreadItemsListCursor::Cursor(id)) => find(id)?,
        Some(ThreadItemsListCursor::Item { item_id }) => find(item_id)? + 1,
    };
    let rest = &items[start..];
    let size = page_size(params.limit);
    let id_at = |index: usize| rest.get(index).map(|(_, item)| item.id().to_owned());
    let data = rest
        .iter()
        .take(size)
        .map(|&(turn, item)| ThreadItemEntry { turn_id: turn.clone(), item: item.clone() })
        .collect();
    Ok(ThreadItemsListResponse { data, next_cursor: id_at(size), backwards_cursor: id_at(0) })
}

/// Where descending lists of turns and of items start.
pub fn newest_cursors(state: &State) -> (Option<String>, Option<String>) {
    let item = state.turns.iter().rev().find_map(|record| record.turn.items.last());
    (state.turns.last().map(|record| record.turn.id.clone()), item.map(|item| item.id().to_owned()))
}
