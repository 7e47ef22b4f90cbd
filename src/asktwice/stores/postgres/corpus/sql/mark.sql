-- This snapshot, and what must be the same in a later one for tables $1 to be read by transaction id.
-- A crash can undo commits and reuse their ids. It leaves the start time as it was, but resets the statistics.
SELECT pg_catalog.txid_snapshot_xmin(pg_catalog.txid_current_snapshot()) AS oldest,
       pg_catalog.txid_snapshot_xmax(pg_catalog.txid_current_snapshot()) AS next,
       pg_catalog.concat_ws(' ', extract(epoch FROM pg_catalog.pg_postmaster_start_time()),
                            extract(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time()),
                            (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())) AS server,
       pg_catalog.encode(pg_catalog.sha256(pg_catalog.convert_to(pg_catalog.concat_ws(' ',
           ARRAY(SELECT (attrelid, attnum, attname, atttypid, atttypmod, attcollation)::text
                 FROM pg_catalog.pg_attribute WHERE attrelid = ANY ($1::int8[]::oid[]) AND attnum > 0 ORDER BY 1),
           ARRAY(SELECT (oid, enumlabel)::text FROM pg_catalog.pg_enum ORDER BY 1),
           ARRAY(SELECT (extname, extversion)::text FROM pg_catalog.pg_extension ORDER BY 1)), 'UTF8')), 'hex')
           AS definitions,
       ARRAY(SELECT setting FROM pg_catalog.pg_settings
             WHERE name IN ('TimeZone', 'IntervalStyle', 'bytea_output', 'default_text_search_config', 'lc_monetary',
                            'lc_numeric', 'lc_time', 'search_path', 'timezone_abbreviations', 'DateStyle')
                OR name LIKE 'pg\_trgm.%'
             ORDER BY name) || current_user::text AS settings,
       EXISTS (SELECT FROM pg_catalog.pg_class LEFT JOIN pg_catalog.pg_am ON pg_am.oid = relam
               WHERE pg_class.oid = ANY ($1::int8[]::oid[]) AND relkind <> 'p'
                 AND amname IS DISTINCT FROM 'heap') AS has_other_storage
