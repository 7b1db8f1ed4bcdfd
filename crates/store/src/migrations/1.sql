-- "Keyed by x" means that a row's id is x << 32 | n, where n counts the rows of that x.

-- A fork's entries below `shared` are its parent's. A deleted thread's log loses its `thread` and stays
-- for as long as forks share part of it; `doomed` marks one that still has rows to free.
CREATE TABLE logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread TEXT UNIQUE,
    parent INTEGER,
    shared INTEGER NOT NULL DEFAULT 0,
    doomed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX logs_by_parent ON logs (parent, shared) WHERE parent IS NOT NULL;
CREATE INDEX doomed_logs ON logs (id) WHERE doomed;

-- Keyed by log; n is the entry's sequence number.
CREATE TABLE entries (id INTEGER PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE blobs (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, size INTEGER NOT NULL);
-- Keyed by blob.
CREATE TABLE chunks (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
-- `seq` is the log's length when it took hold, which tells whether a fork shares the blob.
CREATE TABLE holds (log INTEGER, blob INTEGER, seq INTEGER NOT NULL, PRIMARY KEY (log, blob)) WITHOUT ROWID;
CREATE INDEX holds_by_blob ON holds (blob);

CREATE TABLE cache (key TEXT NOT NULL UNIQUE, log INTEGER, value BLOB NOT NULL);

-- A workspace's manifest at every generation that is still needed: a row stands from `born` until `died`.
-- One that has lost its `root` is being freed.
CREATE TABLE workspaces (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    root BLOB UNIQUE,
    generation INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    used_at INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    workspace INTEGER NOT NULL,
    path BLOB NOT NULL,
    born INTEGER NOT NULL,
    died INTEGER,
    state BLOB NOT NULL,
    blob INTEGER
);
CREATE INDEX files_by_path ON files (workspace, path, died);
CREATE INDEX files_by_blob ON files (blob) WHERE blob IS NOT NULL;
CREATE INDEX dead_files ON files (workspace, born, died) WHERE died IS NOT NULL;
-- A workspace stays while it has a user. `pinned` is the generation at which the user's open turn began.
CREATE TABLE workspace_users (
    log INTEGER,
    workspace INTEGER,
    pinned INTEGER,
    PRIMARY KEY (log, workspace)
) WITHOUT ROWID;
CREATE INDEX users_by_workspace ON workspace_users (workspace, pinned);
CREATE TABLE pins (log INTEGER PRIMARY KEY, state BLOB NOT NULL);
-- Like `holds`, but pruned, oldest first.
CREATE TABLE undo_holds (
    log INTEGER,
    blob INTEGER,
    seq INTEGER NOT NULL,
    at INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (log, blob)
) WITHOUT ROWID;
CREATE INDEX undo_holds_by_blob ON undo_holds (blob);
CREATE INDEX undo_holds_by_age ON undo_holds (at, size);

-- From here on, everything is derived from the logs.

CREATE TABLE threads (
    log INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    archived INTEGER NOT NULL,
    cwd TEXT NOT NULL,
    source TEXT NOT NULL,
    provider TEXT NOT NULL,
    forked_from TEXT,
    folded_title TEXT NOT NULL,
    name TEXT,
    preview TEXT NOT NULL,
    extra TEXT NOT NULL
);
CREATE INDEX threads_by_creation ON threads (archived, created_at, id, source, provider);
CREATE INDEX threads_by_update ON threads (archived, updated_at, id, source, provider);
CREATE INDEX threads_by_cwd_creation ON threads (cwd, archived, created_at, id);
CREATE INDEX threads_by_cwd_update ON threads (cwd, archived, updated_at, id);

-- Keyed by log. A text is in `unindexed` or, under the same id, in `terms`.
CREATE TABLE texts (id INTEGER PRIMARY KEY, seq INTEGER NOT NULL, text TEXT NOT NULL);
CREATE TABLE unindexed (id INTEGER PRIMARY KEY);
CREATE VIRTUAL TABLE terms USING fts5 (words, content = '', columnsize = 0, detail = none, tokenize = ascii);
INSERT INTO terms (terms, rank) VALUES ('secure-delete', 1);
-- Two of FTS5's pages fit one of the file's, so removing a term rewrites little.
INSERT INTO terms (terms, rank) VALUES ('pgsz', 960);
CREATE VIRTUAL TABLE vocabulary USING fts5vocab (terms, instance);

-- Both keyed by log.
CREATE TABLE usage (
    id INTEGER PRIMARY KEY,
    turn TEXT NOT NULL,
    at INTEGER NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    output INTEGER NOT NULL
);
CREATE TABLE breaks (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, cause TEXT NOT NULL);
