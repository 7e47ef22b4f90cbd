-- The functions named $2, in schema $1 or else on the search path.
SELECT function.oid::int8 AS oid,
       pg_catalog.format('%I.%I(%s)', nspname, proname,
                         pg_catalog.oidvectortypes(proargtypes)) AS name,
       lanname::text AS language,
       provolatile = 'v' AS is_volatile,
       provolatile = 'i' AS is_immutable,
       proisstrict AS is_strict,
       proretset OR prokind = 'a' AS changes_rows,
       prokind = 'a' AS is_aggregate,
       CASE WHEN prokind = 'a' THEN 0 ELSE pronargs - pronargdefaults END::int AS fewest_arguments,
       CASE WHEN provariadic = 0 THEN pronargs ELSE 1000000 END::int AS most_arguments,
       CASE WHEN prosecdef THEN pg_catalog.pg_get_userbyid(proowner)::text END AS runs_as,
       coalesce(proconfig, '{}') AS settings,
       ARRAY(SELECT name FROM unnest(proargnames, proargmodes) AS argument(name, mode) WHERE mode IN ('o', 'b', 't'))
       || ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns
FROM pg_catalog.pg_proc function
JOIN pg_catalog.pg_namespace schema ON schema.oid = pronamespace
JOIN pg_catalog.pg_language language ON language.oid = prolang
JOIN pg_catalog.pg_type result ON result.oid = prorettype
WHERE proname = $2::name AND coalesce(nspname = $1::name, pg_catalog.pg_function_is_visible(function.oid))
