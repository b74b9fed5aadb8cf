-- What a hog_view row cannot hold. A view that another writer made has no row here until it is revalidated.
CREATE TABLE hoglake_view (
    catalog_id     bigint NOT NULL,
    view_id        bigint NOT NULL,
    -- Column aliases and comments. They never change: a new comment makes a new hog_view row.
    details        jsonb NOT NULL,
    -- The columns and dependencies that binding the view gave, or its error.
    derived        jsonb,
    -- The tables among the dependencies.
    table_ids      bigint[],
    -- The state of the lake that `derived` describes.
    snapshot_id    bigint,
    schema_version bigint,
    PRIMARY KEY (catalog_id, view_id),
    FOREIGN KEY (catalog_id, view_id) REFERENCES hog_view ON DELETE CASCADE
);
