-- What expiry and cleanup keep beside the shared format.

-- The part of the retention policy that hog_catalog has no column for. Without a row the default holds.
CREATE TABLE hoglake_retention (
    catalog_id      INTEGER PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    receipt_seconds INTEGER NOT NULL CHECK (receipt_seconds > 0)
) STRICT;

-- Files in the data path that a user added and whose file rows have expired. Cleanup never removes them.
CREATE TABLE hoglake_kept_file (
    catalog_id INTEGER NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    path       TEXT NOT NULL,
    PRIMARY KEY (catalog_id, path)
) STRICT;
