-- Materialized views. Their definitions are versioned extras of their tables.

-- Where each view stands. It changes without a snapshot.
CREATE TABLE hoglake_materialized_view (
    catalog_id         INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    view_uuid          TEXT NOT NULL,
    -- The consumer whose offsets hold back expiry for it.
    pin                TEXT NOT NULL,
    -- Counts refreshes, so that of two that race only one commits.
    generation         INTEGER NOT NULL,
    -- The view equals its query at this snapshot.
    refreshed_snapshot INTEGER NOT NULL,
    -- The head after its last refresh.
    applied_snapshot   INTEGER NOT NULL,
    -- Of the sources and the layout of the stored state. Any other calls for a full refresh.
    fingerprint        TEXT NOT NULL,
    timings            TEXT NOT NULL,
    scheduled_from     INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, view_uuid)
) STRICT;

-- Keyed by name, so that a view's programs outlive it.
CREATE TABLE hoglake_program (
    catalog_id      INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    schema_name     TEXT NOT NULL,
    view_name       TEXT NOT NULL,
    operation       TEXT NOT NULL CHECK (operation IN ('create', 'refresh')),
    version         INTEGER NOT NULL,
    statement_count INTEGER NOT NULL,
    sha256          TEXT NOT NULL,
    created_at      INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, schema_name, view_name, operation, version)
) STRICT;

CREATE TABLE hoglake_program_statement (
    catalog_id  INTEGER NOT NULL,
    schema_name TEXT NOT NULL,
    view_name   TEXT NOT NULL,
    operation   TEXT NOT NULL,
    version     INTEGER NOT NULL,
    ordinal     INTEGER NOT NULL,
    sql_text    TEXT NOT NULL,
    PRIMARY KEY (catalog_id, schema_name, view_name, operation, version, ordinal),
    FOREIGN KEY (catalog_id, schema_name, view_name, operation, version) REFERENCES hoglake_program ON DELETE CASCADE
) STRICT;

CREATE TABLE hoglake_program_run (
    catalog_id     INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    refresh_id     TEXT NOT NULL,
    schema_name    TEXT NOT NULL,
    view_name      TEXT NOT NULL,
    operation      TEXT NOT NULL,
    -- NULL if the query no longer compiled.
    version        INTEGER,
    strategy       TEXT,
    reason         TEXT,
    from_snapshot  INTEGER,
    to_snapshot    INTEGER,
    outcome        TEXT NOT NULL CHECK (outcome IN ('committed', 'attempted')),
    error          TEXT,
    started_at     INTEGER NOT NULL,
    elapsed_micros INTEGER NOT NULL,
    archive_micros INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, refresh_id),
    FOREIGN KEY (catalog_id, schema_name, view_name, operation, version) REFERENCES hoglake_program ON DELETE CASCADE
) STRICT;
CREATE INDEX hoglake_program_run_by_program ON hoglake_program_run (catalog_id, schema_name, view_name, operation, version);
