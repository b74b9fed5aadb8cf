-- Present once the marker file of the data path says where this catalog is. The marker must exist from then on.
CREATE TABLE hoglake_ownership (
    catalog_id bigint PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    -- Chosen by the last TAKE_OVER and repeated in the marker, so that no earlier copy of the catalog matches.
    takeover   uuid
);
