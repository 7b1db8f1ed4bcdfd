-- What a request's price depends on. Earlier requests are taken to have gone to their thread's provider.
ALTER TABLE usage ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN provider TEXT NOT NULL DEFAULT '';
UPDATE usage SET provider = coalesce((SELECT provider FROM threads WHERE log = usage.id >> 32), '');
