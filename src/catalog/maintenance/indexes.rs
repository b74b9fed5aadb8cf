//! The indexes of a Postgres catalog.

use crate::catalog::record::{record, sql};
use crate::catalog::{Catalog, Query};
use crate::error::Result;
use crate::store::{Dialect, Statement};

record! {
    pub struct Index in i {
        pub name: String = "CAST(i.relname AS text)",
        pub table: String = "CAST(t.relname AS text)",
        /// The two names as SQL, quoted by the server.
        sql_name: String = "format('%I.%I', n.nspname, i.relname)",
        sql_table: String = "format('%I.%I', n.nspname, t.relname)",
        pub size: i64 = "coalesce(pg_relation_size(i.oid), 0)",
        /// The estimated size after a rebuild: per row a pointer and an aligned tuple, on pages that are nine tenths
        /// full.
        pub expected: i64 = "CAST(block.size * (2 + ceil(greatest(i.reltuples, 0) * (4 + 8 * ceil((8 + tuple.width) / 8.0))
            / (0.9 * (block.size - 40)))) AS bigint)",
        pub valid: bool = "x.indisvalid",
        /// The invalid copy that an interrupted rebuild made.
        pub leftover: bool = "NOT x.indisvalid AND i.relname ~ '_cc(new|old)[0-9]*$'",
        pub owned: bool = "pg_has_role(t.relowner, 'USAGE')",
    }
}

/// SQLite merges sparse index pages by itself. The other functions here work only on Postgres.
pub fn can_bloat(catalog: Catalog) -> bool {
    catalog.store.dialect() == Dialect::Postgres
}

/// The b-trees of the catalog's tables.
pub fn all() -> Query<Vec<Index>> {
    let text = format!(
        "SELECT {} FROM pg_catalog.pg_index x
         JOIN pg_catalog.pg_class i ON i.oid = x.indexrelid
         JOIN pg_catalog.pg_class t ON t.oid = x.indrelid
         JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
         JOIN pg_catalog.pg_am am ON am.oid = i.relam AND am.amname = 'btree'
         CROSS JOIN (SELECT CAST(current_setting('block_size') AS bigint) AS size) AS block
         CROSS JOIN LATERAL (
             SELECT coalesce(sum(coalesce(s.avg_width, greatest(a.attlen, 8))), 8) AS width FROM pg_catalog.pg_attribute a
             LEFT JOIN pg_catalog.pg_stats s ON s.schemaname = n.nspname AND s.tablename = t.relname AND s.attname = a.attname
             WHERE a.attrelid = t.oid AND a.attnum = ANY (x.indkey)) AS tuple
         WHERE t.relname ~ '^hog(lake)?_'
           AND n.oid = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = to_regclass('hog_catalog'))",
        Index::COLUMNS
    );
    Query::all(sql!(text))
}

/// Whether a migration or a retirement holds its lock. A key's high half is the lock's `classid`.
pub fn is_database_busy() -> Query<bool> {
    Query::exists(sql!(
        "SELECT 1 FROM pg_catalog.pg_locks
         WHERE locktype = 'advisory' AND objsubid = 1 AND CAST(classid AS bigint) IN (1215260492, 4740872)
           AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
    ))
}

/// These run immediately, as they cannot run inside a transaction.
impl Index {
    pub fn drop_concurrently(&self, catalog: Catalog) -> Result<()> {
        run(catalog, format!("DROP INDEX CONCURRENTLY IF EXISTS {}", self.sql_name))
    }

    pub fn rebuild_concurrently(&self, catalog: Catalog) -> Result<()> {
        run(catalog, format!("REINDEX INDEX CONCURRENTLY {}", self.sql_name))
    }

    pub fn analyze_table(&self, catalog: Catalog) -> Result<()> {
        run(catalog, format!("ANALYZE {}", self.sql_table))
    }
}

fn run(catalog: Catalog, text: String) -> Result<()> {
    catalog.store.run_outside_transaction(&Statement::script(text)).map(drop)
}
