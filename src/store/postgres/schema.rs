//! Which schemas hold a lake's tables.
//!
//! The role's search path only finds `hog_catalog`. From then on hoglake sets the path itself, so that every role uses
//! the `hoglake_*` tables beside it. The first release created those in each role's own schema, where it had one. Such
//! stray tables are recognized by their foreign keys, and a writable attach moves them: see `gather.sql`.

use super::session::Session;
use crate::bail;
use crate::error::{ErrorKind, Result};
use crate::store::{Statement, WriteTx, quote_identifier};

/// Each schema with a set of our tables for this lake: its name, whether it is the home, and whether the role may use it.
const SETS: &str = "
    SELECT DISTINCT n.nspname, n.oid = home.relnamespace, pg_catalog.has_schema_privilege(n.oid, 'USAGE')
    FROM pg_catalog.pg_class home
    JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid = home.oid
        AND d.classid = 'pg_catalog.pg_constraint'::regclass
    JOIN pg_catalog.pg_constraint k ON k.oid = d.objid
    JOIN pg_catalog.pg_class t ON t.oid = k.conrelid AND t.relname = 'hoglake_catalog'
    JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
    WHERE home.oid = pg_catalog.to_regclass('hog_catalog')";

const HOME: &str = "
    SELECT n.nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = pg_catalog.to_regclass('hog_catalog')";

/// Lists the schemas other than `hog_catalog`'s that hold tables of this lake.
pub fn list_strays() -> Statement {
    Statement::new(format!("{SETS} AND n.oid <> home.relnamespace"), [])
}

/// Moves or merges all strays into `hog_catalog`'s schema.
pub fn gather_strays(transaction: &mut WriteTx) -> Result<()> {
    let strays = transaction.query(list_strays())?.column::<String>(0)?;
    if !strays.is_empty() {
        transaction.query(Statement::script(include_str!("gather.sql"))).map_err(|cause| match cause.kind {
            ErrorKind::Permission => cause.context(format_args!(
                "an earlier version of hoglake left tables in the schemas {}, and only a role that owns them can move \
                 them",
                strays.join(", ")
            )),
            _ => cause,
        })?;
    }
    Ok(())
}

/// The value for `search_path`, or `None` while there is no lake.
pub fn find_search_path(session: &mut Session, read_only: bool) -> Result<Option<String>> {
    let results = session.inquire(&[Statement::new(HOME, []), Statement::new(SETS, [])])?;
    let [home, sets] = results.as_slice() else { return Ok(None) };
    let Some(home) = home.column::<String>(0)?.pop() else { return Ok(None) };
    let (mut path, mut readable) = (vec![quote_identifier(&home)], sets.len() <= 1);
    for set in sets {
        if !set.get::<bool>(1)? {
            path.push(quote_identifier(&set.get::<String>(0)?));
            readable &= set.get::<bool>(2)?;
        }
    }
    if read_only && !readable {
        bail!(
            Permission,
            "an earlier version of hoglake spread this lake's tables over the schemas {}. To move them all to the \
             first schema, attach the lake once without READ_ONLY, as a role that owns them",
            path.join(", ")
        );
    }
    Ok(Some(path.join(", ")))
}

/// The last step of a migration: grants access to its new tables to the roles that use the lake.
pub fn share_new_tables() -> Statement {
    Statement::script(include_str!("share.sql"))
}
