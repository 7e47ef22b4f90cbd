-- The relations and functions that the words $1 may name. Dynamic SQL may name anything, so each word is tried.
SELECT 'pg_catalog.pg_class'::regclass::int8 AS class, class.oid::int8 AS oid
FROM pg_catalog.pg_class class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = ANY ($1::name[]) AND relkind IN ('r', 'p', 'm', 'v', 'f') AND relpersistence <> 't'
  AND (pg_catalog.pg_table_is_visible(class.oid) OR nspname = ANY ($1::name[]))
  AND pg_catalog.has_table_privilege(class.oid, 'SELECT')
UNION ALL
SELECT 'pg_catalog.pg_proc'::regclass::int8, oid::int8 FROM pg_catalog.pg_proc WHERE proname = ANY ($1::name[])
UNION ALL
SELECT 'pg_catalog.pg_type'::regclass::int8, oid::int8 FROM pg_catalog.pg_type
WHERE typname = ANY ($1::name[]) AND typrelid = 0
