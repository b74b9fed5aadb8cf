-- What expiry and cleanup keep beside the shared format.

-- The part of the retention policy that hog_catalog has no column for. Without a row the default holds.
CREATE TABLE hoglake_retention (
    catalog_id      bigint PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    receipt_seconds bigint NOT NULL CHECK (receipt_seconds > 0)
);

-- Files in the data path that a user added and whose file rows have expired. Cleanup never removes them.
CREATE TABLE hoglake_kept_file (
    catalog_id bigint NOT NULL REFERENCES hog_catalog ON DELETE CASCADE,
    path       text NOT NULL,
    PRIMARY KEY (catalog_id, path)
);
