-- Tables $1, as plain ones: a generated column, a materialised view and a foreign table keep only their values.
SELECT oid::int8, oid::regclass::text AS name,
       pg_get_partkeydef(oid) AS partitioned_by,
       pg_get_expr(relpartbound, oid) AS bound,
       ARRAY(SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = class.oid) AS parents,
       relrowsecurity AS has_policies,
       relforcerowsecurity AS forces_policies,
       row_security_active(oid) AS is_hidden,
       pg_table_size(oid) AS bytes,
       (SELECT jsonb_agg(jsonb_build_object(
                   'name', quote_ident(attname),
                   'type', format_type(atttypid, atttypmod),
                   'collation', (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                                 WHERE pg_collation.oid = attcollation AND attcollation <> typcollation),
                   'not_null', attnotnull,
                   'storage', nullif(attstorage, typstorage),
                   -- In binary these hold the oids of their parts' types, which differ on the copy.
                   'nests', atttypid >= 16384 AND typcategory IN ('A', 'C')) ORDER BY attnum)
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped) AS columns
FROM pg_class class WHERE oid = ANY ($1::int8[]::oid[]) ORDER BY oid
