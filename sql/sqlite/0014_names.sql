-- The real names of schemas, tables and views that the format's tables hold under a stand-in. A stand-in is derived from
-- its name, so a row never changes, and serves every catalog of the database.
CREATE TABLE hoglake_name (
    stored TEXT PRIMARY KEY,
    name   TEXT NOT NULL
) STRICT;

-- How many values each sequence has given out. It belongs to no snapshot, and a lake shares it with its branches.
CREATE TABLE hoglake_sequence (
    catalog_id    INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    sequence_uuid TEXT NOT NULL,
    drawn         INTEGER NOT NULL,
    -- Identifies the last reservation, whose holder may give back what it has not used.
    reservation   TEXT NOT NULL,
    PRIMARY KEY (catalog_id, sequence_uuid)
) STRICT;

-- The folders that an embedded lake was in when files outside it were added.
CREATE TABLE hoglake_folder (
    folder TEXT PRIMARY KEY
) STRICT;
