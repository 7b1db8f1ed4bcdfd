//! Tokens used by each step, and the moments when a thread's prompt prefix broke.

use rusqlite::{Connection, params};

use crate::log::Log;
use crate::schema::{key, key_end, next_key};
use crate::{Result, Store};

/// One model request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsageRecord {
    pub turn: String,
    pub at_ms: i64,
    pub provider: String,
    pub model: String,
    /// All input tokens, those read from the cache and those written to it included.
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// A request that could not extend the one before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixBreak {
    pub at_ms: i64,
    pub cause: String,
}

/// Which requests to count.
#[derive(Clone, Debug, Default)]
pub struct UsageFilter {
    pub thread: Option<String>,
    pub since_ms: Option<i64>,
    /// Exclusive.
    pub until_ms: Option<i64>,
}

/// What requests are summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsageGroup {
    Day { utc_offset_seconds: i32 },
    Thread,
    Model,
    Turn,
    Step,
}

/// One group's requests of about the same length to one model. `day`, `thread` and `turn` are set
/// where the grouping fixes them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsageRow {
    /// As `2026-01-31`.
    pub day: Option<String>,
    pub thread: Option<String>,
    pub turn: Option<String>,
    pub provider: String,
    pub model: String,
    /// The time of the group's first step.
    pub at_ms: i64,
    pub steps: u64,
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// What decides a request's price. A prompt costs more above some whole number of thousands of tokens, so the
/// requests in one thousand all have the same rate.
const PRICE_KEYS: &str = "provider, model, (input - 1) / 1000";
const FILTER: &str = "rows.id >= ? AND rows.id < ? AND at >= ? AND at < ?";
const THREAD: &str = "(SELECT thread FROM logs WHERE logs.id = rows.id >> 32)";

impl Store {
    /// Sums the steps of each group that share a price, oldest first. A fork counts only its own steps.
    pub fn usage(&self, filter: &UsageFilter, group: UsageGroup) -> Result<Vec<UsageRow>> {
        let (labels, keys) = match group {
            UsageGroup::Day { utc_offset_seconds: offset } => (
                format!("date(at / 1000 + {offset}, 'unixepoch'), NULL, NULL"),
                format!("(at / 1000 + {offset}) / 86400, {PRICE_KEYS}"),
            ),
            UsageGroup::Thread => (format!("NULL, {THREAD}, NULL"), format!("id >> 32, {PRICE_KEYS}")),
            UsageGroup::Model => ("NULL, NULL, NULL".into(), PRICE_KEYS.into()),
            UsageGroup::Turn => (format!("NULL, {THREAD}, turn"), format!("id >> 32, turn, {PRICE_KEYS}")),
            UsageGroup::Step => (format!("NULL, {THREAD}, turn"), "id".into()),
        };
        // Unlike `sum`, `total` cannot overflow on the figures of a faulty endpoint.
        let sql = format!(
            "SELECT {labels}, model, min(at), count(*), total(input), total(cached), total(output),
                 provider, total(cache_write)
             FROM usage AS rows WHERE {FILTER} GROUP BY {keys} ORDER BY min(at), min(id)"
        );
        self.db.read(|db| {
            let mut select = db.prepare(&sql)?;
            let rows = select.query_map(filter.bounds(db)?, |row| {
                let count = |column| row.get::<_, f64>(column).map(|count| count as u64);
                Ok(UsageRow {
                    day: row.get(0)?,
                    thread: row.get(1)?,
                    turn: row.get(2)?,
                    model: row.get(3)?,
                    at_ms: row.get(4)?,
                    steps: count(5)?,
                    input: count(6)?,
                    cached: count(7)?,
                    output: count(8)?,
                    provider: row.get(9)?,
                    cache_write: count(10)?,
                })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Each prefix break with its thread, oldest first.
    pub fn prefix_breaks(&self, filter: &UsageFilter) -> Result<Vec<(String, PrefixBreak)>> {
        self.db.read(|db| {
            let sql =
                format!("SELECT {THREAD}, at, cause FROM breaks AS rows WHERE {FILTER} ORDER BY at, id");
            let mut select = db.prepare(&sql)?;
            let rows = select.query_map(filter.bounds(db)?, |row| {
                Ok((row.get(0)?, PrefixBreak { at_ms: row.get(1)?, cause: row.get(2)? }))
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}

impl UsageFilter {
    fn bounds(&self, db: &Connection) -> Result<[i64; 4]> {
        let (first, end) = match &self.thread {
            Some(thread) => Log::require(db, thread).map(|log| (key(log.id, 0), key_end(log.id)))?,
            None => (0, i64::MAX),
        };
        Ok([first, end, self.since_ms.unwrap_or(i64::MIN), self.until_ms.unwrap_or(i64::MAX)])
    }
}

pub(crate) fn add(db: &Connection, log: i64, step: &UsageRecord) -> Result<()> {
    let id = next_key(db, "usage", log)?;
    let [input, cached, cache_write, output] =
        [step.input, step.cached, step.cache_write, step.output].map(|n| n.try_into().unwrap_or(i64::MAX));
    let sql = "INSERT INTO usage (id, turn, at, provider, model, input, cached, cache_write, output)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
    db.prepare_cached(sql)?.execute(params![
        id,
        step.turn,
        step.at_ms,
        step.provider,
        step.model,
        input,
        cached,
        cache_write,
        output
    ])?;
    Ok(())
}

pub(crate) fn add_break(db: &Connection, log: i64, record: &PrefixBreak) -> Result<()> {
    let id = next_key(db, "breaks", log)?;
    db.prepare_cached("INSERT INTO breaks VALUES (?, ?, ?)")?.execute(params![
        id,
        record.at_ms,
        record.cause
    ])?;
    Ok(())
}

pub(crate) fn remove(db: &Connection, log: i64) -> Result<()> {
    remove_last(db, log, u32::MAX as usize, u32::MAX as usize)
}

pub(crate) fn remove_last(db: &Connection, log: i64, steps: usize, breaks: usize) -> Result<()> {
    for (table, count) in [("usage", steps), ("breaks", breaks)] {
        let first = key(log, 0).max(next_key(db, table, log)? - count as i64);
        db.execute(&format!("DELETE FROM {table} WHERE id >= ? AND id < ?"), [first, key_end(log)])?;
    }
    Ok(())
}
