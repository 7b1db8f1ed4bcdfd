//! The store through its public interface, on real files.

mod deletion;
mod faults;
mod listing;
mod logs;
mod search;
mod usage;

use std::path::PathBuf;

use threadkeep_store::{Append, ListQuery, Store, ThreadSummary};

struct Home {
    dir: tempfile::TempDir,
}

impl Home {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().expect("a temporary folder") }
    }

    fn path(&self) -> PathBuf {
        self.dir.path().join("store.db")
    }

    fn open(&self) -> Store {
        Store::open(self.path()).expect("the store opens")
    }

    /// The store as another program sees it.
    fn raw(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path()).expect("SQLite opens the store")
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.dir.path()).expect("the home is readable");
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.sort();
        files
    }

    fn bytes(&self) -> Vec<u8> {
        self.files().iter().flat_map(|file| std::fs::read(file).expect("a readable file")).collect()
    }

    fn holds(&self, text: &str) -> bool {
        self.bytes().windows(text.len()).any(|window| window == text.as_bytes())
    }
}

fn summary(id: &str) -> ThreadSummary {
    ThreadSummary { id: id.into(), ..ThreadSummary::default() }
}

/// Each text as an entry that a search finds.
fn texts(thread: &str, first_seq: u64, texts: &[&str]) -> Append {
    Append {
        thread: thread.into(),
        first_seq,
        entries: texts.iter().map(|text| text.as_bytes().to_vec()).collect(),
        summary: Some(summary(thread)),
        search: texts.iter().map(|text| text.to_string()).collect(),
        ..Append::default()
    }
}

async fn say(store: &Store, thread: &str, words: &[&str]) {
    for text in words {
        let length = store.read_log(thread, |_, _| {}).expect("a readable log").unwrap_or(0);
        store.append(texts(thread, length, &[text])).await.expect("the append succeeds");
    }
}

async fn fork(store: &Store, thread: &str, parent: &str, shared: u64) {
    let append = Append { parent: Some((parent.into(), shared)), ..texts(thread, shared, &[]) };
    store.append(append).await.expect("the fork succeeds");
}

fn log(store: &Store, thread: &str) -> Vec<String> {
    let mut entries = Vec::new();
    let length = store.read_log(thread, |seq, entry| {
        assert_eq!(seq, entries.len() as u64);
        entries
            .push(entry.map_or_else(|why| format!("{why:?}"), |bytes| String::from_utf8_lossy(bytes).into()));
    });
    assert_eq!(length.expect("a readable log").unwrap_or(0), entries.len() as u64);
    entries
}

fn found(store: &Store, term: &str) -> Vec<String> {
    let page = store.search(term, &ListQuery { ascending: true, ..ListQuery::default() });
    page.expect("any text is a valid query").items.into_iter().map(|hit| hit.summary.id).collect()
}

/// Adds enough text that what came before is in the full-text index, and that a search has to use it.
async fn bury(store: &Store) {
    let filler = " ".repeat(6000);
    store.append(texts("0 filler", 0, &vec![filler.as_str(); 200])).await.expect("the append succeeds");
    // Bulk jobs take turns, so each of these waits for a slice of the indexing.
    for _ in 0..40 {
        store.remember("turn", b"", None).await.expect("the write succeeds");
    }
}

fn noise(bytes: usize, seed: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}
