-- The unit costs that hog_calibrate has measured, as JSON. A lake shares them with its branches.
CREATE TABLE hoglake_calibration (
    catalog_id INTEGER PRIMARY KEY REFERENCES hog_catalog ON DELETE CASCADE,
    costs      TEXT NOT NULL
) STRICT;
