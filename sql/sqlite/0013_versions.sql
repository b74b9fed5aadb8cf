-- Tags, branches, clones and purges.

-- A snapshot that stays readable through expiry: the rows that it sees are not deleted.
CREATE TABLE hoglake_pin (
    catalog_id     INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    -- 'tag', 'branch' (where one forked), 'export', or on a branch 'base' (what its next merge starts from).
    kind           TEXT NOT NULL,
    name           TEXT NOT NULL,
    snapshot_id    INTEGER NOT NULL,
    -- If set, only the files of this table stay, and SQL cannot read the snapshot.
    table_id       INTEGER,
    -- From the snapshot's own row, which expiry deletes.
    snapshot_time  INTEGER NOT NULL,
    schema_version INTEGER NOT NULL,
    created_at     INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, kind, name)
) STRICT;
CREATE INDEX hoglake_pin_snapshot ON hoglake_pin (catalog_id, snapshot_id);

-- The format says when a schema existed only in its change rows. These are the expired ones that a pin needs.
CREATE TABLE hoglake_schema_change (
    catalog_id  INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    object_id   INTEGER NOT NULL,
    kind        TEXT NOT NULL,
    snapshot_id INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, object_id, kind)
) STRICT;

-- A catalog that is a branch of another, made when the branch is first attached. The rows of the data path as a whole
-- (inline files, the removal queue, upload claims and ownership) are under the parent's id.
CREATE TABLE hoglake_branch (
    catalog_id    INTEGER PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    parent_id     INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    -- NULL once it has been dropped. Cleanup then queues its files, and deletes the catalog.
    name          TEXT,
    fork_snapshot INTEGER NOT NULL,
    UNIQUE (parent_id, name)
) STRICT;

-- The tables that a branch has not written. Their file rows are still those of the parent at the fork.
CREATE TABLE hoglake_inherited_table (
    catalog_id INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id   INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, table_id)
) STRICT;

-- Lets a purge find the copies of a table's rows, even in files that compaction has rewritten. A clone of a clone has a
-- row for each of its ancestors.
CREATE TABLE hoglake_clone (
    catalog_id   INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id     INTEGER NOT NULL,
    source_id    INTEGER NOT NULL,
    -- A lower row id means the same row in both tables.
    shared_below INTEGER NOT NULL,
    -- The same for the ids of fields.
    fields_below INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, table_id, source_id)
) STRICT;

-- A purge has deleted file rows of this table that retained snapshots see.
CREATE TABLE hoglake_purge (
    catalog_id    INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id      INTEGER NOT NULL,
    purged_at     INTEGER NOT NULL,
    -- The table cannot be read at an earlier snapshot, except through a pin that is older than the purge.
    readable_from INTEGER NOT NULL,
    -- Its changes can be listed from this snapshot on.
    changes_from  INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, table_id, purged_at)
) STRICT;
