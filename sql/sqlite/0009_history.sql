-- What happened to a lake, where the format's own rows do not say.

-- What each snapshot did to the rows of each table. Commits by the service or an earlier release have no row here.
CREATE TABLE hoglake_table_operation (
    catalog_id  INTEGER NOT NULL,
    snapshot_id INTEGER NOT NULL,
    table_id    INTEGER NOT NULL,
    -- 'append', 'delete', 'update', 'dedup' or 'compaction'. Later releases may add others.
    operation   TEXT NOT NULL,
    PRIMARY KEY (catalog_id, snapshot_id, table_id),
    FOREIGN KEY (catalog_id, snapshot_id) REFERENCES hog_snapshot ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

-- The table that each name stood for when a consumer last committed an offset under it. Names are in lower case.
CREATE TABLE hoglake_consumed_name (
    catalog_id         INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    consumer_id        TEXT NOT NULL,
    schema_name        TEXT NOT NULL,
    table_name         TEXT NOT NULL,
    table_id           INTEGER NOT NULL,
    committed_snapshot INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, consumer_id, schema_name, table_name)
) STRICT, WITHOUT ROWID;

-- Existing offsets get the name that their table had at that snapshot. If several had one name, the latest wins.
INSERT INTO hoglake_consumed_name (catalog_id, consumer_id, schema_name, table_name, table_id, committed_snapshot)
SELECT o.catalog_id, o.consumer_id, lower(n.name), lower(v.name), t.table_id, o.committed_snapshot
FROM hog_consumer_offset o
JOIN hog_table t ON t.catalog_id = o.catalog_id AND t.table_uuid = o.table_uuid
JOIN hog_table_version v ON v.catalog_id = t.catalog_id AND v.table_id = t.table_id
JOIN hog_namespace n ON n.catalog_id = v.catalog_id AND n.namespace_id = v.namespace_id
WHERE v.begin_snapshot <= o.committed_snapshot AND (v.end_snapshot IS NULL OR v.end_snapshot > o.committed_snapshot)
  AND o.consumer_id NOT LIKE 'hoglake:view:%'
ORDER BY o.committed_snapshot DESC
ON CONFLICT DO NOTHING;

-- The last failure of each view's scheduled refresh.
CREATE TABLE hoglake_refresh_failure (
    catalog_id         INTEGER NOT NULL,
    view_uuid          TEXT NOT NULL,
    -- Where the view stood. The failure is over once either has moved.
    generation         INTEGER NOT NULL,
    refreshed_snapshot INTEGER NOT NULL,
    error              TEXT NOT NULL,
    PRIMARY KEY (catalog_id, view_uuid),
    FOREIGN KEY (catalog_id, view_uuid) REFERENCES hoglake_materialized_view ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
