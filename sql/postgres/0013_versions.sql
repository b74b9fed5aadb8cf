-- Tags, branches, clones and purges.

-- A snapshot that stays readable through expiry: the rows that it sees are not deleted.
CREATE TABLE hoglake_pin (
    catalog_id     bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    -- 'tag', 'branch' (where one forked), 'export', or on a branch 'base' (what its next merge starts from).
    kind           text NOT NULL,
    name           text NOT NULL,
    snapshot_id    bigint NOT NULL,
    -- If set, only the files of this table stay, and SQL cannot read the snapshot.
    table_id       bigint,
    -- From the snapshot's own row, which expiry deletes.
    snapshot_time  timestamptz NOT NULL,
    schema_version bigint NOT NULL,
    created_at     timestamptz NOT NULL,
    PRIMARY KEY (catalog_id, kind, name)
);
CREATE INDEX hoglake_pin_snapshot ON hoglake_pin (catalog_id, snapshot_id);

-- The format says when a schema existed only in its change rows. These are the expired ones that a pin needs.
CREATE TABLE hoglake_schema_change (
    catalog_id  bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    object_id   bigint NOT NULL,
    kind        text NOT NULL,
    snapshot_id bigint NOT NULL,
    PRIMARY KEY (catalog_id, object_id, kind)
);

-- A catalog that is a branch of another, made when the branch is first attached. The rows of the data path as a whole
-- (inline files, the removal queue, upload claims and ownership) are under the parent's id.
CREATE TABLE hoglake_branch (
    catalog_id    bigint PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    parent_id     bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    -- NULL once it has been dropped. Cleanup then queues its files, and deletes the catalog.
    name          text,
    fork_snapshot bigint NOT NULL,
    UNIQUE (parent_id, name)
);

-- The tables that a branch has not written. Their file rows are still those of the parent at the fork.
CREATE TABLE hoglake_inherited_table (
    catalog_id bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id   bigint NOT NULL,
    PRIMARY KEY (catalog_id, table_id)
);

-- Lets a purge find the copies of a table's rows, even in files that compaction has rewritten. A clone of a clone has a
-- row for each of its ancestors.
CREATE TABLE hoglake_clone (
    catalog_id   bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id     bigint NOT NULL,
    source_id    bigint NOT NULL,
    -- A lower row id means the same row in both tables.
    shared_below bigint NOT NULL,
    -- The same for the ids of fields.
    fields_below bigint NOT NULL,
    PRIMARY KEY (catalog_id, table_id, source_id)
);

-- A purge has deleted file rows of this table that retained snapshots see.
CREATE TABLE hoglake_purge (
    catalog_id    bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    table_id      bigint NOT NULL,
    purged_at     timestamptz NOT NULL,
    -- The table cannot be read at an earlier snapshot, except through a pin that is older than the purge.
    readable_from bigint NOT NULL,
    -- Its changes can be listed from this snapshot on.
    changes_from  bigint NOT NULL,
    PRIMARY KEY (catalog_id, table_id, purged_at)
);
