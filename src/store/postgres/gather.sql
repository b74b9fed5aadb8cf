-- Brings the hoglake_* tables that the first release left in other schemas to the schema of hog_catalog.
-- A table that is there already gets the stray's rows. Rows that contradict each other stop the whole transaction.
DO $$
DECLARE
    home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'hog_catalog'::regclass);
    stray regnamespace;
    tab name;
    merged text[];
    advice CONSTANT text := 'Delete the rows that are wrong from one of them, and attach again';
BEGIN
    FOR stray IN
        SELECT DISTINCT t.relnamespace FROM pg_constraint k JOIN pg_class t ON t.oid = k.conrelid
        WHERE k.confrelid = 'hog_catalog'::regclass AND t.relname = 'hoglake_catalog' AND t.relnamespace <> home
    LOOP
        merged := '{}';
        -- By name, a table comes before those that refer to it.
        FOR tab IN
            SELECT relname FROM pg_class WHERE relnamespace = stray AND relkind = 'r' AND relname IN (
                'hoglake_added_file', 'hoglake_catalog', 'hoglake_column', 'hoglake_deduped_file', 'hoglake_feature',
                'hoglake_kept_file', 'hoglake_materialized_view', 'hoglake_migration', 'hoglake_program',
                'hoglake_program_run', 'hoglake_program_statement', 'hoglake_retention', 'hoglake_table_extra',
                'hoglake_view')
            ORDER BY relname
        LOOP
            IF to_regclass(format('%s.%I', home, tab)) IS NULL THEN
                EXECUTE format('ALTER TABLE %s.%I SET SCHEMA %s', stray, tab, home);
                CONTINUE;
            END IF;
            merged := merged || format('%s.%I', stray, tab);
            EXECUTE format('LOCK TABLE %s.%I', stray, tab);
            BEGIN
                EXECUTE format(
                    'INSERT INTO %1$s.%3$I AS kept (TABLE %2$s.%3$I EXCEPT TABLE %1$s.%3$I) %4$s', home, stray, tab,
                    CASE tab
                        WHEN 'hoglake_migration' THEN 'ON CONFLICT DO NOTHING'
                        -- Of two owners, the one that last removed orphans is the one that the data path names.
                        WHEN 'hoglake_catalog' THEN
                            'ON CONFLICT (catalog_id) DO UPDATE SET owner = excluded.owner, orphan_cutoff = excluded.orphan_cutoff
                             WHERE excluded.orphan_cutoff > coalesce(kept.orphan_cutoff, ''-infinity'')'
                    END);
            EXCEPTION WHEN unique_violation THEN
                RAISE 'the tables % in two schemas (% and another) contradict each other. %', tab, stray, advice;
            END;
        END LOOP;
        IF merged <> '{}' THEN
            EXECUTE 'DROP TABLE ' || array_to_string(merged, ', ');
            IF EXISTS (
                SELECT FROM hoglake_column a JOIN hoglake_column b USING (catalog_id, table_id, field_id)
                WHERE a.begin_snapshot < b.begin_snapshot AND coalesce(a.end_snapshot > b.begin_snapshot, true)
            ) OR EXISTS (
                SELECT FROM hoglake_table_extra a JOIN hoglake_table_extra b USING (catalog_id, table_id, name)
                WHERE a.begin_snapshot < b.begin_snapshot AND coalesce(a.end_snapshot > b.begin_snapshot, true)
            ) THEN
                RAISE 'the tables hoglake_column or hoglake_table_extra in two schemas (% and another) define one thing in two ways. %',
                    stray, advice;
            END IF;
        END IF;
    END LOOP;
END
$$
