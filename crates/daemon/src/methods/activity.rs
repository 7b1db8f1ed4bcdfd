//! One view of everything that runs or waits, and stopping any of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use threadkeep_protocol::{
    DaemonPsParams, DaemonPsResponse, EmptyResponse, Thread, ThreadActivity, ThreadBackgroundTerminal,
    ThreadStatus, ThreadStopParams, UsageGroupBy, UsageReadParams,
};
use threadkeep_store::Store;

use super::history::with_status;
use super::usage;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::thread::listed;

pub async fn stop(daemon: Arc<Daemon>, _: Caller, params: ThreadStopParams) -> Result<EmptyResponse> {
    daemon.threads.stop_tree(&params.thread_id).await?;
    Ok(EmptyResponse {})
}

/// The running jobs of each thread that has any.
pub async fn jobs_by_thread(daemon: &Daemon) -> BTreeMap<String, Vec<ThreadBackgroundTerminal>> {
    let mut jobs = BTreeMap::new();
    for handle in daemon.threads.all().into_iter().filter(|handle| handle.has_jobs()) {
        if let Some(thread) = handle.lock().await {
            jobs.insert(handle.id.clone(), thread.resources.list_jobs());
        }
    }
    jobs.retain(|_, jobs: &mut Vec<_>| !jobs.is_empty());
    jobs
}

pub async fn ps(daemon: Arc<Daemon>, caller: Caller, _: DaemonPsParams) -> Result<DaemonPsResponse> {
    // Broken settings only cost the prices, and must not hide what is running.
    let config = caller.connection.context.config().unwrap_or_default();
    let mut jobs = jobs_by_thread(&daemon).await;
    let mut roots = BTreeSet::new();
    for handle in daemon.threads.all() {
        if matches!(handle.status(), ThreadStatus::Active { .. })
            || handle.waiting().is_some()
            || jobs.contains_key(&handle.id)
        {
            roots.insert(handle.tree_root().to_owned());
        }
    }
    for summary in daemon.services.query(Store::waiting).await? {
        roots.insert(listed(summary, ThreadStatus::NotLoaded).session_id);
    }

    let mut data = Vec::new();
    for root in roots {
        let handle = daemon.threads.get(&root);
        let ephemeral = handle.as_ref().is_some_and(|handle| handle.ephemeral);
        let store = handle.map_or_else(|| daemon.services.store.clone(), |handle| handle.store.clone());
        let Some(summary) = store.summary(&root)? else { continue };
        let params = UsageReadParams {
            thread_id: Some(root.clone()),
            group_by: UsageGroupBy::Thread,
            ..Default::default()
        };
        let usage = usage::report(&store, params, &config).await?.rows;
        let mut tree = Vec::new();
        for summary in [summary].into_iter().chain(store.descendants(&root)?) {
            let used = usage.iter().find(|row| row.key == summary.id);
            tree.push(ThreadActivity {
                jobs: jobs.remove(&summary.id).unwrap_or_default(),
                total_tokens: used.map_or(0, |row| row.input_tokens.saturating_add(row.output_tokens)),
                cost: used.map_or(Some(0.0), |row| row.cost),
                thread: Thread { ephemeral, ..with_status(&daemon, summary) },
            });
        }
        data.extend(subtree(&tree, &tree[0]));
    }
    Ok(DaemonPsResponse { data })
}

/// `top` with its descendants' use added to its own, and then each child's subtree.
fn subtree(tree: &[ThreadActivity], top: &ThreadActivity) -> Vec<ThreadActivity> {
    let mut rows = vec![top.clone()];
    for child in tree.iter().filter(|row| row.thread.parent_thread_id.as_ref() == Some(&top.thread.id)) {
        let below = subtree(tree, child);
        rows[0].total_tokens = rows[0].total_tokens.saturating_add(below[0].total_tokens);
        rows[0].cost = rows[0].cost.zip(below[0].cost).map(|(own, childs)| own + childs);
        rows.extend(below);
    }
    rows
}
