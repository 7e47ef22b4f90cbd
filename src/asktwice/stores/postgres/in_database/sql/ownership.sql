-- Go on only if schema recall_guard is absent or ours. The mark is read from the catalog, never run.
DO $$
DECLARE
    found_schema record;
BEGIN
    IF current_setting('server_version_num')::int < 140000 THEN
        RAISE EXCEPTION 'The server is too old.' USING HINT = 'The SQL functions need Postgres 14 or later.';
    END IF;
    SELECT pg_get_userbyid(nspowner) AS owner,
           substring(prosrc FROM '^SELECT ([0-9]+) -- made by asktwice$')::int AS revision,
           EXISTS (SELECT FROM pg_depend
                   WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e') AS in_extension
    INTO found_schema
    FROM pg_namespace n
    LEFT JOIN pg_proc ON pronamespace = n.oid AND proname = '_revision'
    WHERE nspname = 'recall_guard';
    IF NOT FOUND THEN
        RETURN;
    ELSIF found_schema.revision IS NULL THEN
        RAISE EXCEPTION 'Schema recall_guard exists, and asktwice did not make it.'
            USING HINT = 'It was left alone. To use asktwice here, rename it or drop the extension that owns it.';
    ELSIF found_schema.in_extension AND NOT @as_extension@ THEN
        RAISE EXCEPTION 'Schema recall_guard belongs to the extension asktwice.'
            USING HINT = 'Use ALTER EXTENSION asktwice UPDATE, or DROP EXTENSION asktwice.';
    ELSIF @as_extension@ AND NOT found_schema.in_extension THEN
        RAISE EXCEPTION 'Schema recall_guard is already installed as plain SQL.'
            USING HINT = 'Keep it, or remove it first with asktwice sql uninstall.';
    ELSIF found_schema.owner <> current_user THEN
        RAISE EXCEPTION 'Schema recall_guard belongs to role %.', found_schema.owner
            USING HINT = 'Connect as that role.';
    ELSIF found_schema.revision > @revision@ THEN
        RAISE EXCEPTION 'Schema recall_guard is at revision %, and this asktwice knows only @revision@.',
            found_schema.revision USING HINT = 'Upgrade asktwice.';
    END IF;
END
$$;
