//! A thread's rows in the store's indexes, and the thread as clients see it in a list.

use serde::{Deserialize, Serialize};
use serde_json::json;
use threadkeep_agent::State;
use threadkeep_agent::index::IndexUpdate;
use threadkeep_protocol::{
    self as protocol, AskForApproval, SandboxMode, SandboxPolicy, ThreadActiveFlag, ThreadStatus,
};
use threadkeep_store::{PrefixBreak, ThreadSummary, UsageRecord};

/// What a summary holds besides the columns that lists filter by.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extra {
    model: String,
    thread_source: Option<String>,
    sandbox: Option<SandboxPolicy>,
    approvals: AskForApproval,
    in_turn: bool,
    awaits_person: bool,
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
        thread_source: origin.thread_source.clone(),
        sandbox: Some(settings.sandbox_in_force()),
        approvals: settings.approvals_in_force(),
        in_turn: state.active.is_some(),
        awaits_person: state.awaits_person(),
    };
    ThreadSummary {
        id: origin.id.clone(),
        name: state.name.clone(),
        preview: state.preview.clone(),
        cwd: settings.cwd.to_string_lossy().into_owned(),
        model_provider: settings.provider.clone(),
        source: json!(origin.source).as_str().unwrap_or_default().to_owned(),
        created_at_ms: state.created_at,
        updated_at_ms: state.updated_at,
        archived: state.archived,
        forked_from: origin.forked_from.clone(),
        extra: serde_json::to_string(&extra).unwrap_or_default(),
    }
}

pub fn is_in_turn(summary: &ThreadSummary) -> bool {
    Extra::of(summary).in_turn
}

/// The status of a thread that is not in memory. A question waits for its answer there too.
pub fn stored_status(summary: &ThreadSummary) -> ThreadStatus {
    if Extra::of(summary).awaits_person {
        ThreadStatus::Active { active_flags: vec![ThreadActiveFlag::WaitingOnApproval] }
    } else {
        ThreadStatus::NotLoaded
    }
}

/// A damaged entry may be the one that named the thread or narrowed its policy. The index has a copy.
pub fn restore(state: &mut State, id: &str, summary: Option<ThreadSummary>) {
    id.clone_into(&mut state.origin.id);
    let extra = summary.as_ref().map(Extra::of).unwrap_or_default();
    let settings = &mut state.settings;
    settings.sandbox = extra.sandbox.unwrap_or(SandboxMode::ReadOnly.into());
    settings.approvals = extra.approvals;
    if let Some(summary) = summary {
        settings.cwd = summary.cwd.into();
        settings.model = extra.model;
        settings.provider = summary.model_provider;
        state.name = summary.name;
        state.archived = summary.archived;
        state.created_at = summary.created_at_ms;
    }
}

pub fn listed(summary: ThreadSummary, status: ThreadStatus) -> protocol::Thread {
    let extra = Extra::of(&summary);
    protocol::Thread {
        session_id: summary.id.clone(),
        id: summary.id,
        forked_from_id: summary.forked_from,
        name: summary.name,
        preview: summary.preview,
        model: Some(extra.model),
        model_provider: summary.model_provider,
        created_at: summary.created_at_ms / 1000,
        updated_at: summary.updated_at_ms / 1000,
        status,
        cwd: summary.cwd.into(),
        cli_version: protocol::VERSION.to_owned(),
        source: serde_json::from_value(summary.source.into()).unwrap_or_default(),
        thread_source: extra.thread_source,
        ..protocol::Thread::default()
    }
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
