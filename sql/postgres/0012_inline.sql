-- Small data files and deletion vectors whose bytes are not at their path.
--
-- A row begins with its file's row in hog_data_file or hog_delete_file. It stays until the file is flushed to its path,
-- or until cleanup would have removed the file.
CREATE TABLE hoglake_inline_file (
    catalog_id  bigint NOT NULL,
    path        text NOT NULL,
    table_id    bigint NOT NULL,
    size_bytes  bigint NOT NULL,
    crc32       bigint NOT NULL,
    -- If set, this is a delta: it lacks the positions of the deletion vector at that path, which is no delta itself.
    base        text,
    -- Once only past snapshots need the bytes, they move from `content` to a pack: a file that holds many such.
    pack        text,
    pack_offset bigint,
    content     bytea,
    PRIMARY KEY (catalog_id, path)
);
CREATE INDEX hoglake_inline_file_pack ON hoglake_inline_file (catalog_id, pack);
CREATE INDEX hoglake_inline_file_base ON hoglake_inline_file (catalog_id, base) WHERE base IS NOT NULL;
-- Parquet is compressed already, and the smallest files fit in a page.
ALTER TABLE hoglake_inline_file ALTER COLUMN content SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
