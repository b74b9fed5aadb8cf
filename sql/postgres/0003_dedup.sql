-- Files that dedup has been through. Within a partition, the live rows of all files with one rule have distinct keys.
CREATE TABLE hoglake_deduped_file (
    catalog_id   bigint NOT NULL,
    data_file_id bigint NOT NULL,
    table_id     bigint NOT NULL,
    -- The key's field ids and the partition spec that were in force. Under any other, the file is due again.
    rule         text NOT NULL,
    PRIMARY KEY (catalog_id, data_file_id),
    FOREIGN KEY (catalog_id, data_file_id) REFERENCES hog_data_file (catalog_id, data_file_id) ON DELETE CASCADE
);
CREATE INDEX hoglake_deduped_file_table ON hoglake_deduped_file (catalog_id, table_id);
