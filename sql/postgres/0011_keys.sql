-- What lets readers find the rows of a key.

-- Within a partition, and from the snapshot `since` on, the live rows of all files with one rule have distinct keys.
-- It takes the place of hoglake_deduped_file, which does not say since when.
CREATE TABLE hoglake_distinct_file (
    catalog_id   bigint NOT NULL,
    data_file_id bigint NOT NULL,
    table_id     bigint NOT NULL,
    -- The key's field ids and the partition spec that were in force.
    rule         text NOT NULL,
    since        bigint NOT NULL,
    PRIMARY KEY (catalog_id, data_file_id),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file ON DELETE CASCADE
);
CREATE INDEX hoglake_distinct_file_table ON hoglake_distinct_file (catalog_id, table_id);

INSERT INTO hoglake_distinct_file (catalog_id, data_file_id, table_id, rule, since)
SELECT d.catalog_id, d.data_file_id, d.table_id, d.rule,
       (SELECT max(s.snapshot_id) FROM hog_snapshot s WHERE s.catalog_id = d.catalog_id)
FROM hoglake_deduped_file d;

-- Offsets of consumers that have been given one row for each key. Any other offset was committed by a program that
-- passes duplicates on.
CREATE TABLE hoglake_distinct_offset (
    catalog_id         bigint NOT NULL,
    consumer_id        text NOT NULL,
    table_uuid         uuid NOT NULL,
    committed_snapshot bigint NOT NULL,
    PRIMARY KEY (catalog_id, consumer_id, table_uuid),
    FOREIGN KEY (catalog_id, consumer_id, table_uuid)
        REFERENCES hog_consumer_offset (catalog_id, consumer_id, table_uuid) ON DELETE CASCADE
);

-- The membership filter of one column of one file, in pieces. A filter is optional, and so is each piece.
CREATE TABLE hoglake_filter (
    catalog_id   bigint NOT NULL,
    data_file_id bigint NOT NULL,
    field_id     bigint NOT NULL,
    piece        bigint NOT NULL,
    entries      bytea NOT NULL,
    PRIMARY KEY (catalog_id, data_file_id, field_id, piece),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file ON DELETE CASCADE
);
-- Hashes do not compress, and a piece fits in a page.
ALTER TABLE hoglake_filter ALTER COLUMN entries SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
