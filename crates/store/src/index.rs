//! The thread index: one summary a thread, listed without reading any log.

use std::ops::ControlFlow;

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter};

use crate::{Result, Store, StoreError, now_ms, words};

/// The most threads in one page. A larger limit is lowered to this.
pub const MAX_PAGE: usize = 1000;
const MAX_FILTER_VALUES: usize = 1000;
/// An update older than this comes from an import or a rebuilt index, and says nothing of the order.
const JUST_NOW_MS: i64 = 60_000;

const DESCENDANTS: &str = "WITH RECURSIVE below (id, depth) AS (SELECT id, 1 FROM threads WHERE parent = ?
    UNION ALL SELECT threads.id, depth + 1 FROM below JOIN threads ON parent = below.id) SELECT * FROM below";

/// All that a listing shows of a thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadSummary {
    pub id: String,
    pub name: Option<String>,
    pub preview: String,
    pub cwd: String,
    pub model_provider: String,
    pub source: String,
    pub created_at_ms: i64,
    pub updated_at_ms: i64,
    pub archived: bool,
    pub forked_from: Option<String>,
    /// The thread whose sub-agent it is.
    pub parent: Option<String>,
    /// Whatever else the caller wants in a listing. The store reads it only for [`Store::unattended`],
    /// [`Store::waiting`] and [`ListQuery::hides_unused`].
    pub extra: String,
}

/// The time by which threads are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SortKey {
    #[default]
    CreatedAt,
    UpdatedAt,
}

/// Whether a listing has archived threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Archived {
    #[default]
    No,
    Only,
    Either,
}

/// Which threads, in which order. An empty list does not filter.
#[derive(Clone, Debug)]
pub struct ListQuery {
    pub cursor: Option<String>,
    pub limit: usize,
    pub sort: SortKey,
    pub ascending: bool,
    pub archived: Archived,
    /// Leaves out the threads to which nothing has happened since they were started. One with a worktree stays in, or
    /// nobody could find it to free that.
    pub hides_unused: bool,
    pub cwds: Vec<String>,
    pub model_providers: Vec<String>,
    pub sources: Vec<String>,
    pub excluded_sources: Vec<String>,
    /// Only the children of this thread.
    pub parent: Option<String>,
    /// Only the descendants of this thread.
    pub ancestor: Option<String>,
    /// Text in the name or the preview, whatever its case and accents.
    pub title_contains: Option<String>,
    pub id_prefix: Option<String>,
    /// Only these threads; an empty list matches none.
    pub included_ids: Option<Vec<String>>,
    pub excluded_ids: Vec<String>,
}

impl Default for ListQuery {
    fn default() -> Self {
        Self {
            cursor: None,
            limit: 25,
            sort: SortKey::default(),
            ascending: false,
            archived: Archived::default(),
            hides_unused: false,
            cwds: Vec::new(),
            model_providers: Vec::new(),
            sources: Vec::new(),
            excluded_sources: Vec::new(),
            parent: None,
            ancestor: None,
            title_contains: None,
            id_prefix: None,
            included_ids: None,
            excluded_ids: Vec::new(),
        }
    }
}

/// One page of a listing or a search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Goes on after the last item; `None` on the last page.
    pub next_cursor: Option<String>,
    /// For the opposite direction. It starts at the first item's time, and includes that time.
    pub backwards_cursor: Option<String>,
}

impl Store {
    pub fn summary(&self, thread: &str) -> Result<Option<ThreadSummary>> {
        self.db.read(|db| {
            let mut select = db.prepare_cached(&format!("SELECT {COLUMNS} FROM threads WHERE id = ?"))?;
            Ok(select.query_row([thread], summary_from).optional()?)
        })
    }

    /// The ids of the threads whose `extra` says that they go on by themselves.
    pub fn unattended(&self) -> Result<Vec<String>> {
        self.db.read(|db| {
            let mut select =
                db.prepare_cached(r#"SELECT id FROM threads WHERE instr(extra, '"unattended":true')"#)?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
    }

    /// The threads whose `extra` says that they wait for something, unless they are archived.
    pub fn waiting(&self) -> Result<Vec<ThreadSummary>> {
        self.db.read(|db| {
            let sql = format!(
                r#"SELECT {COLUMNS} FROM threads INDEXED BY waiting_threads
                WHERE (instr(extra, '"waiting":') OR instr(extra, '"awaits_person":true')) AND NOT archived"#
            );
            Ok(db.prepare_cached(&sql)?.query_map([], summary_from)?.collect::<Result<_, _>>()?)
        })
    }

    /// A thread's sub-agents, theirs and so on, archived or not. A parent comes before its children.
    pub fn descendants(&self, thread: &str) -> Result<Vec<ThreadSummary>> {
        self.db.read(|db| {
            let sql = format!(
                "SELECT {COLUMNS} FROM ({DESCENDANTS}) AS tree JOIN threads USING (id) ORDER BY depth, id"
            );
            Ok(db.prepare_cached(&sql)?.query_map([thread], summary_from)?.collect::<Result<_, _>>()?)
        })
    }

    pub fn list(&self, query: &ListQuery) -> Result<Page<ThreadSummary>> {
        self.db.read(|db| {
            let (mut found, wanted) = (Vec::new(), query.page_size() + 1);
            let mut collect = |log| {
                found.push(get(db, log)?);
                Ok(ControlFlow::Continue(()))
            };
            walk(db, query, Scope::First(wanted), &mut collect)?;
            Ok(query.page(found, |summary| summary))
        })
    }
}

impl ListQuery {
    pub(crate) fn page_size(&self) -> usize {
        self.limit.clamp(1, MAX_PAGE)
    }

    fn time_of(&self, summary: &ThreadSummary) -> i64 {
        match self.sort {
            SortKey::CreatedAt => summary.created_at_ms,
            SortKey::UpdatedAt => summary.updated_at_ms,
        }
    }

    pub(crate) fn cursor_after(&self, summary: &ThreadSummary) -> String {
        format!("{}:{}", self.time_of(summary), summary.id)
    }

    /// `items` has one more than a page if there is a next page.
    pub(crate) fn page<T>(&self, mut items: Vec<T>, summary: impl Fn(&T) -> &ThreadSummary) -> Page<T> {
        let more = items.len() > self.page_size();
        items.truncate(self.page_size());
        Page {
            next_cursor: items.last().filter(|_| more).map(|last| self.cursor_after(summary(last))),
            backwards_cursor: items.first().map(|first| format!("{}:", self.time_of(summary(first)))),
            items,
        }
    }
}

pub(crate) enum Scope<'a> {
    First(usize),
    All,
    /// These logs and their forks at any depth.
    Families(&'a [i64]),
}

/// Visits the log of each thread that `query` selects, in its order.
pub(crate) fn walk(
    db: &Connection,
    query: &ListQuery,
    scope: Scope,
    visit: &mut dyn FnMut(i64) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut filter = Filter::default();
    // With no statistics the planner prefers an index that gives the order. A `+` keeps it off those
    // where the ids narrow the search much further.
    let narrow = query.id_prefix.is_some()
        || query.included_ids.is_some()
        || query.parent.is_some()
        || query.ancestor.is_some()
        || matches!(scope, Scope::Families(_));
    let plus = if narrow { "+" } else { "" };
    let archived = match query.archived {
        Archived::No => "= 0",
        Archived::Only => "= 1",
        Archived::Either => "IN (0, 1)",
    };
    let lists = [
        (format!("{plus}cwd IN"), &query.cwds),
        ("provider IN".into(), &query.model_providers),
        ("source IN".into(), &query.sources),
        ("source NOT IN".into(), &query.excluded_sources),
        ("id NOT IN".into(), &query.excluded_ids),
    ];
    for (test, values) in lists.iter().filter(|(_, values)| !values.is_empty()) {
        filter.add_list(test, values)?;
    }
    if let Some(ids) = &query.included_ids {
        filter.add_list("id IN", ids)?;
    }
    if let Some(parent) = &query.parent {
        filter.add("parent = ?", [parent.clone().into()]);
    }
    if let Some(ancestor) = &query.ancestor {
        filter.add(&format!("id IN (SELECT id FROM ({DESCENDANTS}))"), [ancestor.clone().into()]);
    }
    if let Some(prefix) = &query.id_prefix {
        filter.add("id BETWEEN ? AND ?", [prefix.clone().into(), format!("{prefix}{}", char::MAX).into()]);
    }
    if let Some(text) = &query.title_contains {
        filter.add("instr(folded_title, ?)", [words::fold(text).into()]);
    }
    if query.hides_unused {
        let is_used = r#"(updated_at + set_back <> created_at OR preview <> '' OR name IS NOT NULL
            OR forked_from IS NOT NULL OR archived OR instr(extra, '"in_worktree":'))"#;
        filter.add(is_used, []);
    }
    if let Scope::Families(logs) = scope {
        let families = "log IN (WITH RECURSIVE family (id) AS (SELECT value FROM json_each(?)
            UNION SELECT logs.id FROM family JOIN logs ON parent = family.id) SELECT id FROM family)";
        filter.add(families, [format!("{logs:?}").into()]);
    }
    let time = if query.sort == SortKey::CreatedAt { "created_at" } else { "updated_at" };
    let (beyond, direction) = if query.ascending { (">", "ASC") } else { ("<", "DESC") };
    if let Some(cursor) = &query.cursor {
        let (at, id) = cursor.split_once(':').ok_or(StoreError::BadCursor)?;
        let at = Value::Integer(at.parse().map_err(|_| StoreError::BadCursor)?);
        match id {
            "" => filter.add(&format!("{time} {beyond}= ?"), [at]),
            _ => filter.add(&format!("({time}, id) {beyond} (?, ?)"), [at, id.to_owned().into()]),
        }
    }
    // Given several directories, the planner would read every thread in order to find theirs.
    let index = match query.sort {
        _ if narrow || query.cwds.is_empty() => "",
        SortKey::CreatedAt => "INDEXED BY threads_by_cwd_creation",
        SortKey::UpdatedAt => "INDEXED BY threads_by_cwd_update",
    };
    let limit = if let Scope::First(count) = scope { count as i64 } else { -1 };
    let mut select = db.prepare_cached(&format!(
        "SELECT log FROM threads {index} WHERE {plus}archived {archived}{}
         ORDER BY {time} {direction}, id {direction} LIMIT {limit}",
        filter.sql
    ))?;
    let mut rows = select.query(params_from_iter(filter.values))?;
    while let Some(row) = rows.next()? {
        if visit(row.get(0)?)?.is_break() {
            break;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Filter {
    sql: String,
    values: Vec<Value>,
}

impl Filter {
    fn add(&mut self, test: &str, values: impl IntoIterator<Item = Value>) {
        self.sql.extend([" AND ", test]);
        self.values.extend(values);
    }

    fn add_list(&mut self, test: &str, values: &[String]) -> Result<()> {
        if values.len() > MAX_FILTER_VALUES {
            return Err(StoreError::TooLarge {
                what: "a filter's number of values",
                limit: MAX_FILTER_VALUES,
            });
        }
        let slots = vec!["?"; values.len()].join(",");
        self.add(&format!("{test} ({slots})"), values.iter().cloned().map(Value::Text));
        Ok(())
    }
}

const COLUMNS: &str =
    "id, name, preview, cwd, provider, source, created_at, updated_at, archived, forked_from, extra, parent";

fn summary_from(row: &Row) -> rusqlite::Result<ThreadSummary> {
    Ok(ThreadSummary {
        id: row.get(0)?,
        name: row.get(1)?,
        preview: row.get(2)?,
        cwd: row.get(3)?,
        model_provider: row.get(4)?,
        source: row.get(5)?,
        created_at_ms: row.get(6)?,
        updated_at_ms: row.get(7)?,
        archived: row.get(8)?,
        forked_from: row.get(9)?,
        extra: row.get(10)?,
        parent: row.get(11)?,
    })
}

pub(crate) fn get(db: &Connection, log: i64) -> rusqlite::Result<ThreadSummary> {
    db.prepare_cached(&format!("SELECT {COLUMNS} FROM threads WHERE log = ?"))?.query_row([log], summary_from)
}

/// Stores a summary. One that was updated just now sorts after all others, whatever the clock has done.
pub(crate) fn put(db: &Connection, log: i64, logged: &ThreadSummary) -> Result<()> {
    let old = get(db, log).optional()?;
    let mut select =
        db.prepare_cached("SELECT set_back FROM threads WHERE log = ? AND updated_at + set_back = ?")?;
    let set_back: Option<i64> = select.query_row([log, logged.updated_at_ms], |row| row.get(0)).optional()?;
    if set_back.is_none() {
        set_back_future_threads(db, logged.updated_at_ms)?;
    }
    let set_back = set_back.unwrap_or(0);
    let new = &ThreadSummary { updated_at_ms: logged.updated_at_ms - set_back, ..logged.clone() };
    if old.as_ref() == Some(new) {
        return Ok(());
    }
    // The usual change. Replacing the row would rewrite a page of every index.
    let touched = |old| ThreadSummary { updated_at_ms: new.updated_at_ms, extra: new.extra.clone(), ..old };
    if old.map(touched).as_ref() == Some(new) {
        let sql = "UPDATE threads SET updated_at = ?, set_back = ?, extra = ? WHERE log = ?";
        db.prepare_cached(sql)?.execute(params![new.updated_at_ms, set_back, new.extra, log])?;
        return Ok(());
    }
    let title = words::fold(&format!("{}\n{}", new.name.as_deref().unwrap_or_default(), new.preview));
    let sql = format!(
        "REPLACE INTO threads ({COLUMNS}, folded_title, set_back, log) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)"
    );
    db.prepare_cached(&sql)?.execute(params![
        new.id,
        new.name,
        new.preview,
        new.cwd,
        new.model_provider,
        new.source,
        new.created_at_ms,
        new.updated_at_ms,
        new.archived,
        new.forked_from,
        new.extra,
        new.parent,
        title,
        set_back,
        log,
    ])?;
    Ok(())
}

/// Moves the threads that a clock which was ahead has dated in the future to just before `updated_at`,
/// in their order.
fn set_back_future_threads(db: &Connection, updated_at: i64) -> Result<()> {
    let now = now_ms();
    if !(now - JUST_NOW_MS..=now).contains(&updated_at) {
        return Ok(());
    }
    let sql = "SELECT log FROM threads WHERE archived IN (0, 1) AND updated_at > ? ORDER BY updated_at DESC";
    let future: Vec<i64> =
        db.prepare_cached(sql)?.query_map([now], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for (earlier_by, log) in (1..).zip(future) {
        let sql = "UPDATE threads SET set_back = set_back + updated_at - ?1, updated_at = ?1 WHERE log = ?2";
        db.prepare_cached(sql)?.execute([updated_at - earlier_by, log])?;
    }
    Ok(())
}

pub(crate) fn remove(db: &Connection, log: i64) -> Result<()> {
    db.execute("DELETE FROM threads WHERE log = ?", [log])?;
    Ok(())
}
