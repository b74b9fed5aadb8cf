-- What hoglake keeps beside the shared format. Other writers may ignore these tables.

-- Present for catalogs that hoglake created, or whose data path it has marked or swept.
CREATE TABLE hoglake_catalog (
    catalog_id    bigint PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    -- Repeated in the marker file of the data path.
    owner         uuid NOT NULL,
    -- Unregistered files older than this may have been removed, so they can no longer be committed.
    orphan_cutoff timestamptz
);

-- What a binary must understand to read, or to write, this catalog.
CREATE TABLE hoglake_feature (
    catalog_id  bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    name        text NOT NULL,
    required_of text NOT NULL CHECK (required_of IN ('reader', 'writer')),
    PRIMARY KEY (catalog_id, name)
);

-- What a hog_column row cannot hold. Versioned on its own, so that it outlasts another writer's alter.
CREATE TABLE hoglake_column (
    catalog_id     bigint NOT NULL,
    table_id       bigint NOT NULL,
    field_id       bigint NOT NULL,
    begin_snapshot bigint NOT NULL,
    end_snapshot   bigint CHECK (end_snapshot > begin_snapshot),
    extension      jsonb NOT NULL,
    PRIMARY KEY (catalog_id, table_id, field_id, begin_snapshot),
    FOREIGN KEY (catalog_id, table_id) REFERENCES hog_table ON DELETE CASCADE
);

-- Versioned values that belong to a table and are too long, or too private, for its properties.
CREATE TABLE hoglake_table_extra (
    catalog_id     bigint NOT NULL,
    table_id       bigint NOT NULL,
    name           text NOT NULL,
    begin_snapshot bigint NOT NULL,
    end_snapshot   bigint CHECK (end_snapshot > begin_snapshot),
    value          text NOT NULL,
    PRIMARY KEY (catalog_id, table_id, name, begin_snapshot),
    FOREIGN KEY (catalog_id, table_id) REFERENCES hog_table ON DELETE CASCADE
);

-- Files that a user registered, as opposed to ones that the lake wrote.
CREATE TABLE hoglake_added_file (
    catalog_id   bigint NOT NULL,
    data_file_id bigint NOT NULL,
    -- For a file without field ids, the column names by field id when it was added. Expiry removes
    -- the hog_column rows that once said so.
    field_names  text,
    PRIMARY KEY (catalog_id, data_file_id),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file ON DELETE CASCADE
);
