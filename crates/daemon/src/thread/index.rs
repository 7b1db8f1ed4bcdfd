//! A thread's rows in the store's indexes, and the thread as clients see it in a list.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;
use threadkeep_agent::index::IndexUpdate;
use threadkeep_agent::mail::{Lineage, Role};
use threadkeep_agent::{State, Worktree};
use threadkeep_protocol::{
    self as protocol, AskForApproval, SandboxMode, SandboxPolicy, SessionSource, SubAgentSource,
    ThreadActiveFlag, ThreadStatus, ThreadWaiting, ThreadWorktree, WaitReason,
};
use threadkeep_store::{PrefixBreak, ThreadSummary, UsageRecord};

use super::revert::last_merge;

/// The `source` column of a sub-agent.
pub const SUB_AGENT_SOURCE: &str = "subAgentThreadSpawn";

/// What a summary holds besides the columns that lists filter by.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extra {
    model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    git_info: Option<protocol::GitInfo>,
    thread_source: Option<String>,
    sandbox: Option<SandboxPolicy>,
    approvals: AskForApproval,
    in_turn: bool,
    awaits_person: bool,
    awaits_input: bool,
    /// The store has an index of the threads for which this is true.
    unattended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<ThreadWaiting>,
    /// A sub-agent's, without its role's instructions and restrictions.
    #[serde(skip_serializing_if = "Option::is_none")]
    lineage: Option<Lineage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_worktree: Option<InWorktree>,
}

/// A thread in a worktree is listed under its project's folder, so its own is kept here.
#[derive(Serialize, Deserialize)]
struct InWorktree {
    cwd: PathBuf,
    worktree: Worktree,
    can_undo_merge: bool,
    merged_last: bool,
}

impl InWorktree {
    fn of(state: &State) -> Option<Self> {
        let (worktree, merge) = (state.settings.worktree.clone()?, last_merge(state));
        Some(Self {
            cwd: state.settings.cwd.clone(),
            worktree,
            can_undo_merge: merge.is_some(),
            merged_last: merge
                .is_some_and(|merge| state.turns.last().is_none_or(|turn| turn.seq < merge.seq)),
        })
    }

    fn view(&self) -> ThreadWorktree {
        let Self { worktree, can_undo_merge, merged_last, .. } = self;
        ThreadWorktree {
            path: worktree.path.clone(),
            project: worktree.project.clone(),
            can_undo_merge: *can_undo_merge,
            merged_last: *merged_last,
        }
    }
}

impl Extra {
    fn of(summary: &ThreadSummary) -> Self {
        serde_json::from_str(&summary.extra).unwrap_or_default()
    }
}

pub fn summary(state: &State) -> ThreadSummary {
    let State { origin, settings, .. } = state;
    let extra = Extra {
        model: settings.model.clone(),
        git_info: state.git_info.clone(),
        thread_source: origin.thread_source.clone(),
        sandbox: Some(settings.sandbox_in_force()),
        approvals: settings.approvals_in_force(),
        in_turn: state.active.is_some(),
        awaits_person: state.awaits_person(),
        in_worktree: InWorktree::of(state),
        awaits_input: state.awaits_input(),
        unattended: state.has_unattended_work() || state.family.has_urgent_mail(),
        waiting: stored_waiting(state),
        lineage: state.lineage().map(|lineage| Lineage {
            ancestors: lineage.ancestors.clone(),
            path: lineage.path.clone(),
            nickname: lineage.nickname.clone(),
            role: lineage.role.as_ref().map(|role| Role { name: role.name.clone(), ..Role::default() }),
            has_worktree: lineage.has_worktree,
        }),
    };
    ThreadSummary {
        id: origin.id.clone(),
        name: state.name.clone(),
        preview: state.preview.clone(),
        cwd: settings.project_cwd().to_string_lossy().into_owned(),
        model_provider: settings.provider.clone(),
        source: match state.lineage() {
            Some(_) => SUB_AGENT_SOURCE.to_owned(),
            None => json!(origin.source).as_str().unwrap_or_default().to_owned(),
        },
        created_at_ms: state.created_at,
        updated_at_ms: state.updated_at,
        archived: state.archived,
        forked_from: origin.forked_from.clone(),
        parent: state.lineage().map(|lineage| lineage.parent().id),
        extra: serde_json::to_string(&extra).unwrap_or_default(),
    }
}

pub fn worktree_of(summary: &ThreadSummary) -> Option<Worktree> {
    Some(Extra::of(summary).in_worktree?.worktree)
}

/// A thread with something due stays in memory, unless it cannot go on without a client.
fn stored_waiting(state: &State) -> Option<ThreadWaiting> {
    if state.due().is_none() {
        return state.children_cut_off().or_else(|| state.waiting());
    }
    let message = format!("It waits for a client that has its key: `threadkeep resume {}`.", state.origin.id);
    Some(ThreadWaiting { reason: WaitReason::Client, message, until: None })
}

pub fn descends_from(summary: &ThreadSummary, ancestor: &str) -> bool {
    Extra::of(summary).lineage.is_some_and(|lineage| lineage.ancestors.iter().any(|id| id == ancestor))
}

pub fn agent_path(summary: &ThreadSummary) -> Option<String> {
    Extra::of(summary).lineage.map(|lineage| lineage.path)
}

pub fn is_in_turn(summary: &ThreadSummary) -> bool {
    Extra::of(summary).in_turn
}

/// The status of a thread that is not in memory. A question waits for its answer there too.
pub fn stored_status(summary: &ThreadSummary) -> ThreadStatus {
    let extra = Extra::of(summary);
    if extra.awaits_input {
        ThreadStatus::Active { active_flags: vec![ThreadActiveFlag::WaitingOnUserInput] }
    } else if extra.awaits_person {
        ThreadStatus::Active { active_flags: vec![ThreadActiveFlag::WaitingOnApproval] }
    } else {
        ThreadStatus::NotLoaded
    }
}

/// A damaged entry may be the one that named the thread or narrowed its policy. The index has a copy.
pub fn restore(state: &mut State, id: &str, summary: Option<ThreadSummary>) {
    id.clone_into(&mut state.origin.id);
    let extra = summary.as_ref().map(Extra::of).unwrap_or_default();
    state.origin.lineage = state.origin.lineage.take().or(extra.lineage.map(Box::new));
    let settings = &mut state.settings;
    settings.sandbox = extra.sandbox.unwrap_or(SandboxMode::ReadOnly.into());
    settings.approvals = extra.approvals;
    if let Some(summary) = summary {
        let (cwd, worktree) = extra.in_worktree.map(|own| (own.cwd, own.worktree)).unzip();
        settings.cwd = cwd.unwrap_or(summary.cwd.into());
        settings.worktree = worktree;
        settings.model = extra.model;
        settings.provider = summary.model_provider;
        state.name = summary.name;
        state.archived = summary.archived;
        state.created_at = summary.created_at_ms;
    }
}

pub fn listed(summary: ThreadSummary, status: ThreadStatus) -> protocol::Thread {
    let extra = Extra::of(&summary);
    let mut thread = protocol::Thread {
        session_id: summary.id.clone(),
        can_accept_direct_input: Some(extra.lineage.is_none()),
        id: summary.id,
        forked_from_id: summary.forked_from,
        name: summary.name,
        preview: summary.preview,
        model: Some(extra.model),
        model_provider: summary.model_provider,
        created_at: summary.created_at_ms / 1000,
        updated_at: summary.updated_at_ms / 1000,
        status,
        worktree: extra.in_worktree.as_ref().map(InWorktree::view),
        cwd: extra.in_worktree.map_or(summary.cwd.into(), |own| own.cwd),
        git_info: extra.git_info,
        waiting: extra.waiting,
        cli_version: protocol::VERSION.to_owned(),
        source: serde_json::from_value(summary.source.into()).unwrap_or_default(),
        thread_source: extra.thread_source,
        ..protocol::Thread::default()
    };
    if let Some(Lineage { ancestors, path, nickname, role, .. }) = extra.lineage {
        thread.session_id = ancestors.first().cloned().unwrap_or(thread.session_id);
        thread.parent_thread_id.clone_from(&summary.parent);
        thread.agent_nickname = Some(nickname);
        thread.agent_role = role.map(|role| role.name);
        thread.source = SessionSource::SubAgent(Box::new(SubAgentSource::ThreadSpawn {
            parent_thread_id: summary.parent.unwrap_or_default(),
            depth: ancestors.len() as u32,
            agent_path: path,
            agent_nickname: thread.agent_nickname.clone(),
            agent_role: thread.agent_role.clone(),
        }));
    }
    thread
}

/// Updates sorted by the index that they go in, each with its place in the log.
#[derive(Default)]
pub struct Rows<Place> {
    pub search: Vec<(Place, String)>,
    pub usage: Vec<(Place, UsageRecord)>,
    pub breaks: Vec<(Place, PrefixBreak)>,
}

impl<Place> Rows<Place> {
    pub fn add(&mut self, place: Place, at_ms: i64, update: IndexUpdate) {
        match update {
            IndexUpdate::Text(text) => self.search.push((place, text)),
            IndexUpdate::Spent { turn, provider, model, usage } => {
                self.usage.push((
                    place,
                    UsageRecord {
                        turn,
                        at_ms,
                        model,
                        input: usage.input,
                        provider,
                        cached: usage.cached,
                        cache_write: usage.cache_write,
                        output: usage.output,
                    },
                ));
            }
            IndexUpdate::PrefixBroke(cause) => {
                self.breaks.push((place, PrefixBreak { at_ms, cause: cause.to_owned() }))
            }
        }
    }
}
