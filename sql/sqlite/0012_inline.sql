-- Small data files and deletion vectors whose bytes are not at their path.
--
-- A row begins with its file's row in hog_data_file or hog_delete_file. It stays until the file is flushed to its path,
-- or until cleanup would have removed the file.
CREATE TABLE hoglake_inline_file (
    catalog_id  INTEGER NOT NULL,
    path        TEXT NOT NULL,
    table_id    INTEGER NOT NULL,
    size_bytes  INTEGER NOT NULL,
    crc32       INTEGER NOT NULL,
    -- If set, this is a delta: it lacks the positions of the deletion vector at that path, which is no delta itself.
    base        TEXT,
    -- Once only past snapshots need the bytes, they move from `content` to a pack: a file that holds many such.
    pack        TEXT,
    pack_offset INTEGER,
    content     BLOB,
    PRIMARY KEY (catalog_id, path)
) STRICT;
CREATE INDEX hoglake_inline_file_pack ON hoglake_inline_file (catalog_id, pack);
CREATE INDEX hoglake_inline_file_base ON hoglake_inline_file (catalog_id, base) WHERE base IS NOT NULL;
