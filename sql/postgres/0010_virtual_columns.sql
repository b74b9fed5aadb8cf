-- The virtual columns `filename`, `file_row_number` and `snapshot_id` got other names. A stored query that has one of
-- these words, or a NATURAL JOIN, may now fail to bind or give other rows, and so may any query that reads it.
-- In a lake that has such a query, every view is bound again and every materialized view's next refresh is a full one.

UPDATE hoglake_view SET derived = NULL
WHERE catalog_id IN (
    SELECT catalog_id FROM (
        SELECT catalog_id, lower(sql) AS query FROM hog_view
        UNION ALL SELECT catalog_id, lower(value) FROM hoglake_table_extra WHERE name = 'materialized_view'
    ) AS stored
    WHERE query LIKE '%filename%' OR query LIKE '%file_row_number%' OR query LIKE '%snapshot_id%'
       OR query LIKE '%natural%'
);

UPDATE hoglake_materialized_view SET fingerprint = ''
WHERE catalog_id IN (
    SELECT catalog_id FROM (
        SELECT catalog_id, lower(sql) AS query FROM hog_view
        UNION ALL SELECT catalog_id, lower(value) FROM hoglake_table_extra WHERE name = 'materialized_view'
    ) AS stored
    WHERE query LIKE '%filename%' OR query LIKE '%file_row_number%' OR query LIKE '%snapshot_id%'
       OR query LIKE '%natural%'
);
