-- A tour of hoglake. Run it with `make demo`.

-- Three million trips in an ordinary Parquet file.
COPY (
    SELECT i AS trip_id,
           TIMESTAMP '2026-01-01' + to_seconds(i * 2) AS started,
           ['Berlin', 'Lagos', 'Lima', 'Osaka'][1 + i % 4] AS city,
           (3 + hash(i) % 4000 / 100)::DECIMAL(6, 2) AS fare
    FROM range(3_000_000) AS numbers(i)
) TO 'build/demo/trips.parquet';

-- A lake is a folder: a SQLite catalog and Parquet files. Load the trips, split by month.
ATTACH 'hoglake:build/demo/lake' AS lake;
CREATE TABLE lake.trips PARTITIONED BY (month(started)) AS FROM 'build/demo/trips.parquet';
SET VARIABLE loaded = (SELECT snapshot_id FROM hog_current_snapshot('lake'));
FROM hog_partitions('lake.trips');

-- Query it like any table. This reads only February's files.
SELECT city, count(*) AS trips, sum(fare) AS fares
FROM lake.trips
WHERE started >= '2026-02-01' AND started < '2026-03-01'
GROUP BY city ORDER BY city;

-- Append, update and delete in one transaction.
BEGIN;
CALL hog_set_commit_info('lake', author := 'tour', message := 'Add Quito, refund trip 1, void trip 2');
INSERT INTO lake.trips VALUES (3_000_000, '2026-03-12 08:00', 'Quito', 12.50);
UPDATE lake.trips SET fare = 0 WHERE trip_id = 1;
DELETE FROM lake.trips WHERE trip_id = 2;
COMMIT;
SET VARIABLE corrected = (SELECT snapshot_id FROM hog_current_snapshot('lake'));

-- Every commit is a snapshot, and the earlier one is still there to read.
SELECT snapshot_id, author, message FROM hog_snapshots('lake');
FROM lake.trips WHERE trip_id NOT BETWEEN 3 AND 2_999_999 ORDER BY trip_id;
FROM lake.trips AT (VERSION => getvariable('loaded')) WHERE trip_id NOT BETWEEN 3 AND 2_999_999 ORDER BY trip_id;

-- What changed between the two?
FROM hog_changes('lake.trips', getvariable('loaded'), getvariable('corrected')) ORDER BY trip_id, change_type DESC;

-- Meters resend their readings, sometimes corrected. With a dedup key, the last one sent wins.
CREATE TABLE lake.readings (meter VARCHAR, taken TIMESTAMP, kwh DOUBLE) WITH (dedup_key = 'meter, taken');
INSERT INTO lake.readings VALUES ('north', '2026-03-01 10:00', 1.5), ('south', '2026-03-01 10:00', 99);
INSERT INTO lake.readings VALUES ('north', '2026-03-01 10:00', 1.5), ('north', '2026-03-01 11:00', 1.7);
INSERT INTO lake.readings VALUES ('south', '2026-03-01 10:00', 0.9);

-- The table shows one row for each key. Its files still hold the duplicates.
FROM lake.readings ORDER BY meter, taken;
FROM hog_scan('lake.readings', dedup := false) ORDER BY meter, taken, rowid;

-- Compaction merges the small files and removes the duplicates for good. A second run finds nothing to do.
SELECT files_in, files_out, rows_in, rows_out, duplicates_removed FROM hog_compact('lake.readings');
FROM lake.readings ORDER BY meter, taken;
SELECT count(*) AS groups FROM hog_compact('lake.readings');
