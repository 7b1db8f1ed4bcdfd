//! Listing, searching and paging through threads, and taking turns back.

use std::path::PathBuf;

use crate::{Thread, ThreadItem, Turn, TurnItemsView};

objects! {
    #[derive(Default)]
    pub struct ThreadListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub sort_key: Option<ThreadSortKey>,
        pub sort_direction: Option<SortDirection>,
        /// Lists the archived threads in place of the others.
        pub archived: Option<bool>,
        pub cwd: Option<ThreadListCwdFilter>,
        pub model_providers: Option<Vec<String>>,
        /// Values of a thread's `source`.
        pub source_kinds: Option<Vec<String>>,
        /// Part of a thread's name or preview.
        pub search_term: Option<String>,
        /// Threadkeep's own: the start of a thread's id.
        pub id_prefix: Option<String>,
        /// Only these threads, of which there may be 100.
        pub included_thread_ids: Option<Vec<String>>,
        /// Not these threads, of which there may be 100.
        pub excluded_thread_ids: Option<Vec<String>>,
        /// Lists this thread's children. Sub-agents are otherwise listed only by their ids or their `sourceKinds`.
        pub parent_thread_id: Option<String>,
        /// Lists this thread's children, theirs, and so on.
        pub ancestor_thread_id: Option<String>,
        /// No thread is attached to another, so any value matches none.
        pub attached_to_thread_id: Option<String>,
        /// There are no sections, so any value matches no thread.
        pub section_id: Option<String>,
        /// There are no projects, so any value matches no thread.
        pub project_id: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadListResponse {
        pub data: Vec<Thread>,
        pub next_cursor: Option<String>,
        pub backwards_cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadLoadedListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct ThreadLoadedListResponse {
        /// The ids of the threads in memory.
        pub data: Vec<String>,
        pub next_cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadSearchParams {
        /// Any text. It has no query syntax.
        pub search_term: String,
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub sort_key: Option<ThreadSortKey>,
        pub sort_direction: Option<SortDirection>,
        pub archived: Option<bool>,
        pub source_kinds: Option<Vec<String>>,
    }

    #[derive(Default)]
    pub struct ThreadSearchResponse {
        pub data: Vec<ThreadSearchResult>,
        pub next_cursor: Option<String>,
        pub backwards_cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadSearchResult {
        pub thread: Thread,
        pub snippet: String,
    }

    #[derive(Default)]
    pub struct ThreadTurnsListParams {
        pub thread_id: String,
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        /// Newest first unless given.
        pub sort_direction: Option<SortDirection>,
        /// `summary` unless given.
        pub items_view: Option<TurnItemsView>,
    }

    #[derive(Default)]
    pub struct ThreadTurnsListResponse {
        pub data: Vec<Turn>,
        pub next_cursor: Option<String>,
        pub backwards_cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct ThreadItemsListParams {
        pub thread_id: String,
        pub turn_id: Option<String>,
        pub cursor: Option<ThreadItemsListCursor>,
        pub limit: Option<u32>,
        /// Oldest first unless given.
        pub sort_direction: Option<SortDirection>,
    }

    #[derive(Default)]
    pub struct ThreadItemsListResponse {
        pub data: Vec<ThreadItemEntry>,
        pub next_cursor: Option<String>,
        pub backwards_cursor: Option<String>,
    }

    pub struct ThreadItemEntry {
        pub turn_id: String,
        pub item: ThreadItem,
    }

    #[derive(Default)]
    pub struct ThreadRevertParams {
        pub thread_id: String,
        /// This turn and all later ones are taken back.
        pub before_turn_id: String,
        /// Threadkeep's own: also takes back what those turns did to files.
        pub restore_files: Option<bool>,
        /// Threadkeep's own: restores only these files and folders. Relative ones start at the thread's directory.
        pub paths: Option<Vec<PathBuf>>,
        /// Threadkeep's own: leaves these files and folders as they are.
        pub exclude_paths: Option<Vec<PathBuf>>,
        /// Threadkeep's own: restores files, and leaves the conversation as it is.
        pub keep_turns: Option<bool>,
        /// Threadkeep's own: goes on although `HEAD` has moved, or a file may be the only copy of something.
        pub force: Option<bool>,
        /// Threadkeep's own: reports what would happen, and changes nothing.
        pub dry_run: Option<bool>,
    }

    /// Takes back the latest revert.
    #[derive(Default)]
    pub struct ThreadRevertUndoParams {
        pub thread_id: String,
        /// Goes on although `HEAD` has moved.
        pub force: Option<bool>,
        pub dry_run: Option<bool>,
    }

    #[derive(Default)]
    pub struct ThreadRevertResponse {
        pub thread: Thread,
        pub turns_backwards_cursor: Option<String>,
        pub items_backwards_cursor: Option<String>,
        pub files: Vec<RevertedFile>,
        /// What the revert does to files, as a unified diff.
        pub diff: String,
        /// What is in the way: later edits, a `HEAD` that has moved, or an only copy. If there are any, nothing is changed.
        pub conflicts: Vec<PathProblem>,
        /// Files that cannot be restored, and stay as they are.
        pub skipped: Vec<PathProblem>,
    }

    pub struct RevertedFile {
        pub path: PathBuf,
        pub action: RevertAction,
        /// Null where that is not known, as when a revert is taken back.
        pub changed_by: Option<ChangedBy>,
    }

    #[derive(Default)]
    pub struct PathProblem {
        pub path: PathBuf,
        pub reason: String,
    }
}

unions! {
    #[serde(untagged)]
    pub enum ThreadListCwdFilter {
        One(PathBuf),
        Many(Vec<PathBuf>),
    }

    #[serde(untagged, rename_all_fields = "camelCase")]
    pub enum ThreadItemsListCursor {
        Cursor(String),
        /// Goes on after this item.
        Item { item_id: String },
    }
}

words! {
    #[serde(rename_all = "camelCase")]
    pub enum SortDirection {
        Asc,
        Desc,
    }

    #[derive(Default)]
    #[serde(rename_all = "snake_case")]
    pub enum ThreadSortKey {
        #[default]
        #[serde(alias = "section_position")]
        CreatedAt,
        #[serde(alias = "recency_at")]
        UpdatedAt,
    }

    /// How a turn is known to have changed a file.
    #[serde(rename_all = "camelCase")]
    pub enum ChangedBy {
        /// One of its patches wrote the file.
        Patch,
        /// The file changed while one of its commands ran.
        Command,
    }

    /// What a revert does to a file.
    #[serde(rename_all = "camelCase")]
    pub enum RevertAction {
        Create,
        Modify,
        Delete,
    }
}

impl ThreadListCwdFilter {
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }
}
