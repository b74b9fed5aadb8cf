-- Gives each role the rights on the tables that this transaction created or moved that it has on hog_catalog, so that
-- one role's upgrade does not lock the others out.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('GRANT %s ON %s TO %s', held.privilege_type, t.oid::regclass,
                      CASE held.grantee WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END)
        FROM pg_class home
        CROSS JOIN aclexplode(coalesce(home.relacl, acldefault('r', home.relowner))) AS held
        JOIN pg_class t ON t.relnamespace = home.relnamespace AND t.relkind = 'r' AND starts_with(t.relname, 'hoglake_')
        WHERE home.oid = 'hog_catalog'::regclass AND t.xmin = pg_current_xact_id()::xid AND held.grantee <> t.relowner
          AND held.privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE command;
    END LOOP;
END
$$
