-- The real names of schemas, tables and views that the format's tables hold under a stand-in. A stand-in is derived from
-- its name, so a row never changes, and serves every catalog of the database.
CREATE TABLE hoglake_name (
    stored text PRIMARY KEY,
    name   text NOT NULL
);

-- How many values each sequence has given out. It belongs to no snapshot, and a lake shares it with its branches.
CREATE TABLE hoglake_sequence (
    catalog_id    bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    sequence_uuid uuid NOT NULL,
    drawn         bigint NOT NULL,
    -- Identifies the last reservation, whose holder may give back what it has not used.
    reservation   uuid NOT NULL,
    PRIMARY KEY (catalog_id, sequence_uuid)
);

-- The folders that an embedded lake was in when files outside it were added. Empty in Postgres.
CREATE TABLE hoglake_folder (
    folder text PRIMARY KEY
);
