-- What a hog_view row cannot hold. A view that another writer made has no row here until it is revalidated.
CREATE TABLE hoglake_view (
    catalog_id     INTEGER NOT NULL,
    view_id        INTEGER NOT NULL,
    -- Column aliases and comments. They never change: a new comment makes a new hog_view row.
    details        TEXT NOT NULL,
    -- The columns and dependencies that binding the view gave, or its error.
    derived        TEXT,
    -- The tables among the dependencies.
    table_ids      TEXT,
    -- The state of the lake that `derived` describes.
    snapshot_id    INTEGER,
    schema_version INTEGER,
    PRIMARY KEY (catalog_id, view_id),
    FOREIGN KEY (catalog_id, view_id) REFERENCES hog_view (catalog_id, view_id) ON DELETE CASCADE
) STRICT;
