//! A thread's log in the store.

use threadkeep_agent::State;
use threadkeep_agent::conversation::Part;
use threadkeep_agent::hooks::HookEntry;
use threadkeep_agent::log::{Entry, Record};
use threadkeep_agent::machine::Effect;
use threadkeep_store::{Append, Store, ThreadSummary};

use super::index::{self, Rows};
use crate::error::{Error, Result};
use crate::pools;

/// Reads and appends to one thread's log.
pub struct Journal {
    store: Store,
    thread: String,
    /// What a new fork shares with its parent. It is stored with the first commit.
    parent: Option<(String, u64)>,
    /// The end of a turn that a full disk refused. It goes in with the next commit.
    unsaved: Vec<Record>,
    unsaved_from: u64,
    /// The summary that the store has, which is written again only when it changes.
    indexed: Option<ThreadSummary>,
}

/// The past that a fork starts with: the first `length` entries of another thread's log.
pub struct ForkSource {
    pub(super) store: Store,
    pub(super) parent: String,
    pub(super) ephemeral: bool,
    pub(super) length: u64,
}

/// A log as it was read.
pub struct Log {
    pub records: Vec<(u64, Record)>,
    pub length: u64,
}

impl Log {
    /// Damaged entries are left out.
    pub fn read(store: &Store, thread: &str) -> Result<Self> {
        let mut records = Vec::new();
        let length = store.read_log(thread, |seq, bytes| {
            records.extend(bytes.ok().and_then(|bytes| Some((seq, parse(bytes).ok()?))));
        })?;
        Ok(Self { records, length: length.ok_or_else(|| Error::no_thread(thread))? })
    }
}

impl Journal {
    pub fn new(store: Store, thread: &str) -> Self {
        Self {
            store,
            thread: thread.to_owned(),
            parent: None,
            unsaved: Vec::new(),
            unsaved_from: 0,
            indexed: None,
        }
    }

    /// The state that a new fork starts with.
    pub async fn load_fork(&mut self, source: ForkSource, ephemeral: bool) -> Result<State> {
        let length = source.length;
        let store = source.store.clone();
        let parent = source.parent.clone();
        let mut records = pools::LOGS.run(move || Log::read(&store, &parent)).await?.records;
        records.retain(|(seq, _)| *seq < length);
        if source.ephemeral == ephemeral {
            self.parent = Some((source.parent, length));
        } else {
            self.copy(&source.store, &records, length).await?;
        }
        Ok(pools::LOGS.run(move || State::replay(records, length)).await)
    }

    /// An ephemeral thread is in another store than a lasting one, so a fork across them is a copy.
    async fn copy(&self, source: &Store, records: &[(u64, Record)], length: u64) -> Result<()> {
        let mut entries = vec![Vec::new(); length as usize];
        for (seq, record) in records {
            entries[*seq as usize] = serde_json::to_vec(record)?;
        }
        self.store.append(Append { thread: self.thread.clone(), entries, ..Append::default() }).await?;
        for part in records.iter().flat_map(|(_, record)| attachments(record)) {
            if let Part::Image { blob, .. } = part
                && let Some(bytes) = source.blob(blob)?
            {
                self.store.put_blob(&self.thread, &bytes).await?;
            }
        }
        Ok(())
    }

    /// The thread's state, and how many of its entries are damaged.
    pub async fn replay(&mut self) -> Result<(State, u64)> {
        let store = self.store.clone();
        let thread = self.thread.clone();
        let unsaved = self.unsaved.clone();
        let unsaved_from = self.unsaved_from;
        let (state, damaged, still_unsaved) = pools::LOGS
            .run(move || {
                let Log { mut records, mut length } = Log::read(&store, &thread)?;
                let damaged = length - records.len() as u64;
                let still_unsaved = length == unsaved_from;
                if still_unsaved {
                    records.extend((length..).zip(unsaved.iter().cloned()));
                    length += unsaved.len() as u64;
                }
                let mut state = State::replay(records, length);
                if damaged > 0 {
                    index::restore(&mut state, &thread, store.summary(&thread)?);
                }
                Ok::<_, Error>((state, damaged, still_unsaved))
            })
            .await?;
        if !still_unsaved {
            self.unsaved.clear();
        }
        Ok((state, damaged))
    }

    /// Stores the entries among `effects`, which have led to `state`.
    pub async fn commit(&mut self, state: &State, effects: &[Effect]) -> Result<()> {
        let Some(last) = appended(effects).last() else { return Ok(()) };
        let records: Vec<_> = self.unsaved.iter().chain(appended(effects)).collect();
        let mut rows = Rows::default();
        for effect in effects {
            if let Effect::Index(update) = effect {
                rows.add((), last.at, update.clone());
            }
        }
        let summary = Some(index::summary(state)).filter(|summary| self.indexed.as_ref() != Some(summary));
        let append = Append {
            thread: self.thread.clone(),
            parent: self.parent.clone(),
            first_seq: state.next_seq - records.len() as u64,
            entries: records.iter().map(serde_json::to_vec).collect::<Result<_, _>>()?,
            sync: records.iter().any(|record| record.entry.needs_sync())
                || effects.iter().any(|effect| matches!(effect, Effect::Sync)),
            summary: summary.clone(),
            search: rows.search.into_iter().map(|row| row.1).collect(),
            usage: rows.usage.into_iter().map(|row| row.1).collect(),
            breaks: rows.breaks.into_iter().map(|row| row.1).collect(),
            blobs: Vec::new(),
        };
        self.store.append(append).await?;
        self.parent = None;
        self.unsaved.clear();
        self.indexed = summary.or(self.indexed.take());
        Ok(())
    }

    pub fn unsaved_count(&self) -> u64 {
        self.unsaved.len() as u64
    }

    /// Keeps entries that could not be stored for the next commit.
    pub fn hold_back(&mut self, state: &State, effects: &[Effect]) {
        self.unsaved.extend(appended(effects).cloned());
        self.unsaved_from = state.next_seq - self.unsaved.len() as u64;
    }
}

/// A value that a model or a server sent was within the parser's depth, but not with an entry around it.
fn parse(bytes: &[u8]) -> serde_json::Result<Record> {
    let text = str::from_utf8(bytes).map_err(serde::de::Error::custom)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    serde::Deserialize::deserialize(&mut parser)
}

fn appended(effects: &[Effect]) -> impl Iterator<Item = &Record> {
    effects.iter().filter_map(|effect| if let Effect::Append(record) = effect { Some(record) } else { None })
}

fn attachments(record: &Record) -> Vec<&Part> {
    match &record.entry {
        Entry::Message(message) | Entry::Hook(HookEntry::Held(message)) => {
            message.attachments.iter().collect()
        }
        Entry::CallFinished { outcome, .. } => outcome.images.iter().collect(),
        Entry::Compacted { replacement, .. } => replacement.iter().flat_map(|item| item.parts()).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_value_that_parses_can_be_read_back_from_an_entry() {
        let deep = serde_json::from_str(&["[".repeat(127), "]".repeat(127)].concat()).unwrap();
        let record = Record { at: 0, entry: Entry::FileTrackingBegan(deep) };
        assert_eq!(parse(&serde_json::to_vec(&record).unwrap()).unwrap(), record);
    }
}
