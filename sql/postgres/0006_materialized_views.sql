-- Materialized views. Their definitions are versioned extras of their tables.

-- Where each view stands. It changes without a snapshot.
CREATE TABLE hoglake_materialized_view (
    catalog_id         bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    view_uuid          uuid NOT NULL,
    -- The consumer whose offsets hold back expiry for it.
    pin                text NOT NULL,
    -- Counts refreshes, so that of two that race only one commits.
    generation         bigint NOT NULL,
    -- The view equals its query at this snapshot.
    refreshed_snapshot bigint NOT NULL,
    -- The head after its last refresh.
    applied_snapshot   bigint NOT NULL,
    -- Of the sources and the layout of the stored state. Any other calls for a full refresh.
    fingerprint        text NOT NULL,
    timings            jsonb NOT NULL,
    scheduled_from     timestamptz NOT NULL,
    PRIMARY KEY (catalog_id, view_uuid)
);

-- Keyed by name, so that a view's programs outlive it.
CREATE TABLE hoglake_program (
    catalog_id      bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    schema_name     text NOT NULL,
    view_name       text NOT NULL,
    operation       text NOT NULL CHECK (operation IN ('create', 'refresh')),
    version         bigint NOT NULL,
    statement_count bigint NOT NULL,
    sha256          text NOT NULL,
    created_at      timestamptz NOT NULL,
    PRIMARY KEY (catalog_id, schema_name, view_name, operation, version)
);

CREATE TABLE hoglake_program_statement (
    catalog_id  bigint NOT NULL,
    schema_name text NOT NULL,
    view_name   text NOT NULL,
    operation   text NOT NULL,
    version     bigint NOT NULL,
    ordinal     bigint NOT NULL,
    sql_text    text NOT NULL,
    PRIMARY KEY (catalog_id, schema_name, view_name, operation, version, ordinal),
    FOREIGN KEY (catalog_id, schema_name, view_name, operation, version) REFERENCES hoglake_program ON DELETE CASCADE
);

CREATE TABLE hoglake_program_run (
    catalog_id     bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    refresh_id     uuid NOT NULL,
    schema_name    text NOT NULL,
    view_name      text NOT NULL,
    operation      text NOT NULL,
    -- NULL if the query no longer compiled.
    version        bigint,
    strategy       text,
    reason         text,
    from_snapshot  bigint,
    to_snapshot    bigint,
    outcome        text NOT NULL CHECK (outcome IN ('committed', 'attempted')),
    error          text,
    started_at     timestamptz NOT NULL,
    elapsed_micros bigint NOT NULL,
    archive_micros bigint NOT NULL,
    PRIMARY KEY (catalog_id, refresh_id),
    FOREIGN KEY (catalog_id, schema_name, view_name, operation, version) REFERENCES hoglake_program ON DELETE CASCADE
);
CREATE INDEX hoglake_program_run_by_program ON hoglake_program_run (catalog_id, schema_name, view_name, operation, version);
