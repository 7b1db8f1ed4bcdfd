//! Full-text search. An append only stores its texts; FTS5 gets them later, in batches. The index picks
//! candidates, and `words::Query` decides on each, so texts that still wait for it are found too.

use std::ops::ControlFlow;

use rusqlite::{Connection, OptionalExtension, params};

use crate::index::{self, Scope};
use crate::log::Log;
use crate::schema::{key, key_end, next_key};
use crate::words::{self, Query, Term};
use crate::writer::{Bulk, transaction};
use crate::{ListQuery, Page, Result, Store, StoreError, ThreadSummary};

const MAX_QUERY_BYTES: usize = 65_536;
/// A longer text is stored in pieces, which overlap so that no phrase is cut.
const PIECE_BYTES: usize = 16 << 10;
const PIECE_OVERLAP: usize = 256;
/// How many texts wait before they are indexed, and how many bytes of them one slice takes.
const BATCH_TEXTS: i64 = 64;
const BATCH_BYTES: usize = 64 << 10;
/// Removing a text rewrites a page of the index for each of its terms.
const REMOVAL_BYTES: usize = 4 << 10;
/// Removing this many bytes of text takes about as long as rewriting one page of the index.
const TEXT_BYTES_PER_PAGE: i64 = 10;
const REWRITTEN_PAGES_PER_SLICE: i64 = 256;
/// A common word fills a page within this much text, sooner than the index could list its matches.
const DIRECT_BYTES: usize = 1 << 20;
/// A word in more texts than this is common.
const COMMON_TEXTS: i64 = 2000;
/// More letters than follow a word in an alphabet, with the digits.
const MAX_CONTINUATIONS: usize = 48;
/// What visiting a thread or a text costs, in bytes read.
const VISIT_BYTES: usize = 256;

/// A thread that a search found, with the text that matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchHit {
    pub summary: ThreadSummary,
    pub snippet: String,
}

impl Store {
    /// The threads of `query` that have a text with every word of `term`. Any text is a valid term.
    pub fn search(&self, term: &str, query: &ListQuery) -> Result<Page<SearchHit>> {
        if term.trim().len() > MAX_QUERY_BYTES {
            return Err(StoreError::TooLarge {
                what: "the search term's size in bytes",
                limit: MAX_QUERY_BYTES,
            });
        }
        let hits = match Query::parse(term) {
            Some(words) => self.db.read(|db| find(db, &words, query))?,
            None => Vec::new(),
        };
        Ok(query.page(hits, |hit| &hit.summary))
    }
}

fn find(db: &Connection, words: &Query, query: &ListQuery) -> Result<Vec<SearchHit>> {
    let mut finder =
        Finder { db, words, wanted: query.page_size() + 1, budget: DIRECT_BYTES, hits: Vec::new() };
    index::walk(db, query, Scope::All, &mut |log| finder.visit(log, None))?;
    if finder.budget > 0 {
        return Ok(finder.hits);
    }

    let expression = expression(db, words.terms())?;
    let sql = "SELECT rowid FROM terms WHERE terms MATCH ? UNION ALL SELECT id FROM unindexed";
    let mut select = db.prepare_cached(sql)?;
    let mut texts: Vec<i64> = select.query_map([expression], |row| row.get(0))?.collect::<Result<_, _>>()?;
    texts.sort();
    let mut logs: Vec<i64> = texts.iter().map(|id| id >> 32).collect();
    logs.dedup();
    let last_hit = finder.hits.last().map(|hit| query.cursor_after(&hit.summary));
    let rest = ListQuery { cursor: last_hit.or_else(|| query.cursor.clone()), ..query.clone() };
    finder.budget = usize::MAX;
    if finder.hits.len() < finder.wanted {
        index::walk(db, &rest, Scope::Families(&logs), &mut |log| finder.visit(log, Some(&texts)))?;
    }
    Ok(finder.hits)
}

/// Listing a common word's matches costs more than reading all those of a rare one, so if the query has
/// both, only the rare ones go to the index.
fn expression(db: &Connection, terms: Vec<Term>) -> Result<String> {
    let mut is_common = db.prepare_cached("SELECT 1 FROM terms WHERE terms MATCH ? LIMIT 1 OFFSET ?")?;
    let (mut common, mut rare) = (Vec::new(), Vec::new());
    for term in terms {
        let quoted = format!("\"{}\"", term.text);
        if is_common.exists(params![quoted, COMMON_TEXTS])? {
            common.push(if term.is_prefix { common_prefix(db, &term.text)? } else { quoted });
        } else {
            rare.push(if term.is_prefix { quoted + "*" } else { quoted });
        }
    }
    Ok(if rare.is_empty() { common } else { rare }.join(" AND "))
}

/// What `word*` matches. FTS5 gathers all of a prefix's matches first but skips through those of a whole
/// term, so the word itself is kept apart from its continuations.
fn common_prefix(db: &Connection, word: &str) -> Result<String> {
    let mut select = db.prepare_cached("SELECT term FROM vocabulary WHERE term >= ? LIMIT 1")?;
    let (mut choices, mut from) = (format!("\"{word}\""), format!("{word}\u{1}"));
    for _ in 0..MAX_CONTINUATIONS {
        let term: Option<String> = select.query_row([&from], |row| row.get(0)).optional()?;
        let Some(next) = term.and_then(|term| term.strip_prefix(word)?.chars().next()) else {
            return Ok(format!("({choices})"));
        };
        choices += &format!(" OR \"{word}{next}\"*");
        from = format!("{word}{next}{}", char::MAX);
    }
    Ok(format!("\"{word}\"*"))
}

struct Finder<'a> {
    db: &'a Connection,
    words: &'a Query,
    wanted: usize,
    /// How many more bytes may be read.
    budget: usize,
    hits: Vec<SearchHit>,
}

impl Finder<'_> {
    fn visit(&mut self, log: i64, candidates: Option<&[i64]>) -> Result<ControlFlow<()>> {
        self.budget = self.budget.saturating_sub(VISIT_BYTES);
        if let Some(snippet) = self.in_thread(log, candidates)? {
            self.hits.push(SearchHit { summary: index::get(self.db, log)?, snippet });
        }
        let done = self.hits.len() == self.wanted || self.budget == 0;
        Ok(if done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn in_thread(&mut self, log: i64, candidates: Option<&[i64]>) -> Result<Option<String>> {
        for (owner, seqs) in Log::get(self.db, log)?.lineage(self.db, u32::MAX.into())? {
            let (first, end) = (key(owner, 0), key_end(owner));
            let found = match candidates {
                None => self.in_texts(first, end, seqs.end)?,
                Some(ids) => ids[ids.partition_point(|&id| id < first)..]
                    .iter()
                    .take_while(|&&id| id < end)
                    .find_map(|&id| self.in_texts(id, id + 1, seqs.end).transpose())
                    .transpose()?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn in_texts(&mut self, first: i64, end: i64, end_seq: u64) -> Result<Option<String>> {
        let mut select =
            self.db.prepare_cached("SELECT text FROM texts WHERE id >= ? AND id < ? AND seq < ?")?;
        let mut rows = select.query([first, end, end_seq as i64])?;
        while self.budget > 0
            && let Some(row) = rows.next()?
        {
            let text = row.get_ref(0)?.as_str().unwrap_or_default();
            self.budget = self.budget.saturating_sub(text.len() + VISIT_BYTES);
            if let Some(snippet) = self.words.snippet(text) {
                return Ok(Some(snippet));
            }
        }
        Ok(None)
    }
}

pub(crate) fn add(db: &Connection, log: i64, seq: u64, text: &str) -> Result<()> {
    let mut rest = text;
    for id in next_key(db, "texts", log)?.. {
        let piece = &rest[..rest.floor_char_boundary(PIECE_BYTES)];
        db.prepare_cached("INSERT INTO texts VALUES (?, ?, ?)")?.execute(params![id, seq as i64, piece])?;
        db.prepare_cached("INSERT INTO unindexed VALUES (?)")?.execute([id])?;
        if piece.len() == rest.len() {
            break;
        }
        rest = &rest[rest.floor_char_boundary(PIECE_BYTES - PIECE_OVERLAP)..];
    }
    Ok(())
}

pub(crate) fn index_is_due(db: &Connection) -> Result<bool> {
    let has_batch =
        db.prepare_cached("SELECT 1 FROM unindexed LIMIT 1 OFFSET ?")?.exists([BATCH_TEXTS - 1])?;
    // Each batch would make a rewrite start over.
    Ok(has_batch && !is_rewriting(db)?)
}

/// Indexes the waiting texts until less than a batch is left.
pub(crate) fn indexer() -> Bulk {
    Box::new(|db| {
        let slice = || Ok(index_is_due(db)? && transaction(db, || index_some(db)).map(|()| true)?);
        slice().unwrap_or_else(|error: StoreError| {
            tracing::warn!(%error, "the search index is behind, and will catch up after a later append");
            false
        })
    })
}

fn index_some(db: &Connection) -> Result<()> {
    let mut select = db.prepare_cached("SELECT id, text FROM unindexed JOIN texts USING (id) ORDER BY id")?;
    let batch = take_texts(select.query([])?, BATCH_BYTES)?;
    for (id, text) in &batch {
        db.prepare_cached("INSERT INTO terms (rowid, words) VALUES (?, ?)")?
            .execute(params![id, words::terms(text)])?;
    }
    let last = batch.last().map_or(i64::MAX, |(id, _)| *id);
    db.prepare_cached("DELETE FROM unindexed WHERE id <= ?")?.execute([last])?;
    Ok(())
}

/// Decides how a log's texts from `first_seq` on leave the index. A few are scrubbed from it term by term.
/// Many are only marked as removed, and [`rewrite_some`] then writes the index anew without them.
pub(crate) fn plan_removal(db: &Connection, log: i64, first_seq: u64) -> Result<()> {
    let sql = "SELECT coalesce(sum(octet_length(text)), 0) FROM texts WHERE id >= ? AND id < ? AND seq >= ?";
    let bytes: i64 = db.query_row(sql, [key(log, 0), key_end(log), first_seq as i64], |row| row.get(0))?;
    let mut has_more_pages = db.prepare("SELECT 1 FROM terms_data LIMIT 1 OFFSET ?")?;
    if bytes > REMOVAL_BYTES as i64 && !has_more_pages.exists([bytes / TEXT_BYTES_PER_PAGE])? {
        db.execute("INSERT INTO terms (terms, rank) VALUES ('secure-delete', 0)", [])?;
    }
    Ok(())
}

/// Whether the index may hold removed texts. FTS5 stores the setting, so a rewrite goes on after a kill.
fn is_rewriting(db: &Connection) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM terms_config WHERE k = 'secure-delete' AND v = 0")?.exists([])?)
}

/// Goes on with a rewrite of the index, and says whether there was one.
pub(crate) fn rewrite_some(db: &Connection) -> Result<bool> {
    if !is_rewriting(db)? {
        return Ok(false);
    }
    let changes = db.total_changes();
    // A negative number merges all segments into one, which drops what is marked as removed.
    db.execute("INSERT INTO terms (terms, rank) VALUES ('merge', ?)", [-REWRITTEN_PAGES_PER_SLICE])?;
    // The statement itself counts as one change.
    if db.total_changes() - changes < 2 {
        db.execute("INSERT INTO terms (terms, rank) VALUES ('secure-delete', 1)", [])?;
    }
    Ok(true)
}

/// Removes some of a log's texts from `first_seq` on, and says whether there were any.
pub(crate) fn remove_some(db: &Connection, log: i64, first_seq: u64) -> Result<bool> {
    let sql = "SELECT id, text FROM texts WHERE id >= ? AND id < ? AND seq >= ? ORDER BY id DESC";
    let mut select = db.prepare_cached(sql)?;
    let max_bytes = if is_rewriting(db)? { BATCH_BYTES } else { REMOVAL_BYTES };
    let batch = take_texts(select.query([key(log, 0), key_end(log), first_seq as i64])?, max_bytes)?;
    for (id, text) in batch.iter().rev() {
        db.prepare_cached("DELETE FROM texts WHERE id = ?")?.execute([id])?;
        let mut unqueue = db.prepare_cached("DELETE FROM unindexed WHERE id = ? RETURNING 1")?;
        if unqueue.query_row([id], |_| Ok(())).optional()?.is_none() {
            db.prepare_cached("INSERT INTO terms (terms, rowid, words) VALUES ('delete', ?, ?)")?
                .execute(params![id, words::terms(text)])?;
        }
    }
    Ok(!batch.is_empty())
}

fn take_texts(mut rows: rusqlite::Rows, max_bytes: usize) -> Result<Vec<(i64, String)>> {
    let (mut texts, mut bytes) = (Vec::new(), 0);
    while bytes < max_bytes
        && let Some(row) = rows.next()?
    {
        let text = String::from_utf8_lossy(row.get_ref(1)?.as_bytes().unwrap_or_default()).into_owned();
        bytes += text.len() + 1;
        texts.push((row.get(0)?, text));
    }
    Ok(texts)
}
