//! Storing a session of Codex's as a thread with the same id.

use std::sync::Arc;

use threadkeep_agent::log::{Entry, PromptPrefix, Record};
use threadkeep_agent::{Settings, State};
use threadkeep_import::Session;
use threadkeep_protocol::Turn;
use threadkeep_store::{Append, Derived};

use super::journal::Log;
use super::{Threads, index};
use crate::error::{Error, Result};
use crate::pools;

/// What became of a session.
pub enum Imported {
    New,
    Updated,
    Unchanged,
}

impl Threads {
    /// A thread that was imported before gets the session's later turns, unless it has gone on here.
    pub async fn import(self: &Arc<Self>, session: Session, settings: Settings) -> Result<Imported> {
        let (id, store) = (session.origin.id.clone(), self.services.store.clone());
        let is_listed = store.summary(&id)?.is_some();
        let was_in_use = self.get(&id).is_some();
        // Holding it keeps a turn from starting meanwhile.
        let loaded = if is_listed { Some(self.open(&id).await?) } else { None };
        let is_watched = loaded.as_ref().is_some_and(|thread| !thread.handle.subscribers.is_empty());
        let reader = store.clone();
        let plan = move || {
            let mut log = match Log::read(&reader, &session.origin.id) {
                Err(_) if !is_listed => Log { records: Vec::new(), length: 0 },
                read => read?,
            };
            let (thread, first_seq) = (session.origin.id.clone(), log.length);
            let records = missing_records(&log, session, settings)?;
            // After a crash, a log may be stored and not yet listed.
            if records.is_empty() && is_listed {
                return Ok(None);
            }
            let entries = records.iter().map(serde_json::to_vec).collect::<Result<_, _>>()?;
            log.length += records.len() as u64;
            log.records.extend((first_seq..).zip(records));
            Ok::<_, Error>(Some((Append { thread, first_seq, entries, ..Append::default() }, derive(log))))
        };
        let outcome = match pools::LOGS.run(plan).await {
            Ok(None) => Ok(Imported::Unchanged),
            Ok(Some(_)) if is_watched => {
                Err(Error::refused("its thread is open in a client; close that and import again"))
            }
            Ok(Some((append, derived))) => {
                let stored = async {
                    store.append(append).await?;
                    store.replace_derived(&id, derived).await
                };
                let done = if is_listed { Imported::Updated } else { Imported::New };
                stored.await.map(|()| done).map_err(Error::from)
            }
            Err(error) => Err(error),
        };
        let has_changed = matches!(outcome, Ok(Imported::New | Imported::Updated));
        if has_changed {
            self.list_changed.send_replace(());
        }
        // What is in memory is behind the log now, and an import must not leave every thread loaded.
        if let Some(thread) = loaded
            && (has_changed || !was_in_use && thread.state().active.is_none())
        {
            self.close(thread).await;
        }
        outcome
    }
}

/// What `log` needs in order to end as the session does.
fn missing_records(log: &Log, session: Session, settings: Settings) -> Result<Vec<Record>> {
    if log.length == 0 {
        return Ok(whole_log(session, settings));
    }
    let state = State::replay(log.records.clone(), log.length);
    let theirs: Vec<_> = (0..).zip(session.turns.iter().flat_map(|turn| turn.records.clone())).collect();
    let length = theirs.len() as u64;
    let theirs = State::replay(theirs, length).turns;
    let is_same = |ours: &Turn, theirs: &Turn| {
        ours.id == theirs.id && ours.status == theirs.status && ours.items.len() == theirs.items.len()
    };
    let common = state
        .turns
        .iter()
        .zip(&theirs)
        .take_while(|(ours, theirs)| is_same(&ours.turn, &theirs.turn))
        .count();
    let has_gone_on = log.records.iter().any(|(_, record)| {
        matches!(record.entry, Entry::Message(_) | Entry::UserCommand { .. } | Entry::Encoding(_))
    });
    if common == theirs.len() && (has_gone_on || common == state.turns.len()) {
        return Ok(Vec::new());
    }
    if has_gone_on {
        return Err(Error::refused(
            "its thread has gone on here, so the turns that only Codex has are left out",
        ));
    }
    let mut records = Vec::new();
    if let Some(first_wrong) = state.turns.get(common) {
        let entry = Entry::Rewound { to: first_wrong.seq, undoes: false, files: None };
        records.push(Record { at: state.written_at, entry });
    }
    records.extend(session.turns.into_iter().skip(common).flat_map(|turn| turn.records));
    Ok(records)
}

fn whole_log(session: Session, settings: Settings) -> Vec<Record> {
    // It names the model that the history is from. With another, what only that one can read is dropped.
    let prefix = PromptPrefix { model: session.model, provider: session.provider, ..PromptPrefix::default() };
    let mut entries =
        vec![Entry::Created(session.origin), Entry::Settings(Box::new(settings)), Entry::Prefix(prefix)];
    entries.extend(session.name.map(Entry::Named));
    entries.extend(session.git.map(Entry::GitInfo));
    entries.extend(session.is_archived.then_some(Entry::Archived(true)));
    let start = entries.into_iter().map(|entry| Record { at: session.created_at, entry });
    start.chain(session.turns.into_iter().flat_map(|turn| turn.records)).collect()
}

/// Codex's compactions broke no cache of ours, so only the texts are indexed.
fn derive(Log { records, length }: Log) -> Derived {
    let mut rows = index::Rows::default();
    for (seq, at, update) in threadkeep_agent::index::of_log(records.iter().cloned()) {
        rows.add(seq, at, update);
    }
    let summary = Some(index::summary(&State::replay(records, length)));
    Derived { summary, search: rows.search, ..Derived::default() }
}
