-- A workspace's manifest is now a file beside the store, which keeps only the copies that it names.
CREATE TABLE copies (workspace INTEGER, blob INTEGER, PRIMARY KEY (workspace, blob)) WITHOUT ROWID;
CREATE INDEX copies_by_blob ON copies (blob);
INSERT OR IGNORE INTO copies SELECT workspace, blob FROM files WHERE blob IS NOT NULL;

-- The manifests of turns that format 1 left open. Each goes when its turn is taken up again.
CREATE TABLE format_1_files (
    log INTEGER,
    workspace INTEGER,
    path BLOB,
    state BLOB NOT NULL,
    PRIMARY KEY (log, workspace, path)
) WITHOUT ROWID;
INSERT OR REPLACE INTO format_1_files
    SELECT log, workspace, path, state FROM workspace_users JOIN files USING (workspace)
    WHERE born <= pinned AND (died IS NULL OR died > pinned);
DROP TABLE files;

DELETE FROM workspace_users WHERE pinned IS NULL;
DROP INDEX users_by_workspace;
ALTER TABLE workspace_users DROP COLUMN pinned;
CREATE INDEX users_by_workspace ON workspace_users (workspace);
ALTER TABLE workspaces DROP COLUMN generation;

-- How far `updated_at` lies before the time in the log, which came from a clock that was ahead.
ALTER TABLE threads ADD COLUMN set_back INTEGER NOT NULL DEFAULT 0;

-- What a request's price depends on. Earlier requests are taken to have gone to their thread's provider.
ALTER TABLE usage ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN provider TEXT NOT NULL DEFAULT '';
UPDATE usage SET provider = coalesce((SELECT provider FROM threads WHERE log = usage.id >> 32), '');

-- The few threads that go on by themselves, which each start of the daemon looks for.
CREATE INDEX unattended_threads ON threads (id) WHERE instr(extra, '"unattended":true');
CREATE INDEX waiting_threads ON threads (id) WHERE instr(extra, '"waiting":') OR instr(extra, '"awaits_person":true');

-- The thread whose sub-agent this one is.
ALTER TABLE threads ADD COLUMN parent TEXT;
CREATE INDEX threads_by_parent ON threads (parent) WHERE parent IS NOT NULL;
