-- Checksums of files, and what a table remembers of the files that users added or dropped.

-- The CRC-32 of each data file that hoglake wrote. Other writers' files have none, and a deletion vector holds its own.
CREATE TABLE hoglake_file_checksum (
    catalog_id   INTEGER NOT NULL,
    data_file_id INTEGER NOT NULL,
    crc32        INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, data_file_id),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file ON DELETE CASCADE
) STRICT;

-- Each file that a user has added to a table. The row outlives the file's row in hog_data_file, so that the file is
-- not added a second time, and cleanup does not remove it.
CREATE TABLE hoglake_addition (
    catalog_id    INTEGER NOT NULL,
    table_id      INTEGER NOT NULL,
    -- The one spelling of its path, and the last segment of that.
    place         TEXT NOT NULL,
    file_name     TEXT NOT NULL,
    -- Whether it may lie in the data path. Other rows go when their table is retired.
    in_data_path  INTEGER NOT NULL CHECK (in_data_path IN (0, 1)),
    size_bytes    INTEGER NOT NULL,
    tail_checksum INTEGER,
    -- Its rows got ids below this one. Zero once none of them is left.
    row_id_end    INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, table_id, place),
    FOREIGN KEY (catalog_id, table_id) REFERENCES hog_table ON DELETE CASCADE
) STRICT;
CREATE INDEX hoglake_addition_name ON hoglake_addition (catalog_id, file_name);

-- The CRC-32 of the end of the file, with its footer, when it was added.
ALTER TABLE hoglake_added_file ADD COLUMN tail_checksum INTEGER;
-- False for a file that an earlier build added, until it has been entered in hoglake_addition.
ALTER TABLE hoglake_added_file ADD COLUMN recorded INTEGER NOT NULL DEFAULT 0 CHECK (recorded IN (0, 1));
CREATE INDEX hoglake_added_file_unrecorded ON hoglake_added_file (catalog_id, data_file_id) WHERE NOT recorded;

-- Files that hog_drop_files took out of their table. Which rows they held is no longer known.
CREATE TABLE hoglake_lost_file (
    catalog_id   INTEGER NOT NULL,
    data_file_id INTEGER NOT NULL,
    PRIMARY KEY (catalog_id, data_file_id),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file ON DELETE CASCADE
) STRICT;
