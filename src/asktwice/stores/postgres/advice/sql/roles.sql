-- The roles named $1 and those of policies $2, and whose rights each has among them.
WITH chosen AS (
    SELECT * FROM pg_roles
    WHERE rolname = ANY ($1::name[]) OR oid IN (SELECT unnest(polroles) FROM pg_policy WHERE oid = ANY ($2::int8[]::oid[]))
)
SELECT rolname::text AS name, rolsuper OR rolbypassrls AS bypasses,
       ARRAY(SELECT other.rolname::text FROM chosen other
             WHERE other.oid <> own.oid AND NOT own.rolsuper AND pg_has_role(own.oid, other.oid, 'USAGE')
             ORDER BY 1) AS member_of
FROM chosen own ORDER BY 1
