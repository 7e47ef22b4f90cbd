-- The objects of classes $1 and oids $2, with all that they need, and the statement that makes each.
-- Defaults, triggers and foreign keys play no part in a search. Tables are made from sql/tables.sql.
WITH RECURSIVE edge(class, oid, to_class, to_oid) AS (
    SELECT classid, objid, refclassid, refobjid FROM pg_depend WHERE refobjid >= 16384
    UNION ALL SELECT 'pg_class'::regclass, ev_class, 'pg_rewrite'::regclass, pg_rewrite.oid
              FROM pg_rewrite JOIN pg_class ON pg_class.oid = ev_class WHERE relkind = 'v' AND ev_type = '1'
    UNION ALL SELECT 'pg_class'::regclass, inhparent, 'pg_class'::regclass, inhrelid FROM pg_inherits
    UNION ALL SELECT 'pg_class'::regclass, indrelid, 'pg_class'::regclass, indexrelid FROM pg_index WHERE indisvalid
    UNION ALL SELECT 'pg_class'::regclass, polrelid, 'pg_policy'::regclass, oid FROM pg_policy
              WHERE polcmd IN ('r', '*') AND polqual IS NOT NULL
    UNION ALL SELECT 'pg_class'::regclass, stxrelid, 'pg_statistic_ext'::regclass, oid FROM pg_statistic_ext
    UNION ALL SELECT 'pg_type'::regclass, oid, 'pg_class'::regclass, typrelid FROM pg_type WHERE typrelid >= 16384
), reached(class, oid) AS (
    SELECT class::oid, oid::oid FROM unnest($1::int8[], $2::int8[]) AS named(class, oid) WHERE oid >= 16384
    UNION SELECT to_class, to_oid FROM edge JOIN reached USING (class, oid)
), needed AS (
    SELECT class::regclass::text AS catalog, oid FROM reached
    WHERE NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, reached.oid, 'e'))
), object(kind, oid, name, owner, statement) AS (
    SELECT 'schema', oid, quote_ident(nspname), 0::oid, format('CREATE SCHEMA IF NOT EXISTS %I', nspname)
    FROM needed JOIN pg_namespace USING (oid) WHERE catalog = 'pg_namespace'
    UNION ALL
    SELECT 'extension', oid, extname, 0,
           format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s', extname, extnamespace::regnamespace)
    FROM needed JOIN pg_extension USING (oid) WHERE catalog = 'pg_extension'
    UNION ALL
    SELECT 'type', oid, oid::regtype::text, 0, CASE typtype
        WHEN 'd' THEN format('CREATE DOMAIN %s AS %s', oid::regtype, format_type(typbasetype, typtypmod))
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', oid::regtype, (
            SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
            FROM pg_enum WHERE enumtypid = needed.oid))
        ELSE format('CREATE TYPE %s AS (%s)', oid::regtype, (
            SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped))
        END
    FROM needed JOIN pg_type USING (oid)
    WHERE catalog = 'pg_type' AND (typtype IN ('d', 'e') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))
    UNION ALL
    SELECT 'function', oid, oid::regprocedure::text, CASE WHEN prosecdef THEN proowner ELSE 0 END, pg_get_functiondef(oid)
    FROM needed JOIN pg_proc USING (oid) WHERE catalog = 'pg_proc' AND prokind = 'f'
    UNION ALL
    SELECT 'table', oid, oid::regclass::text, relowner, ''
    FROM needed JOIN pg_class USING (oid) WHERE catalog = 'pg_class' AND relkind IN ('r', 'p', 'm', 'f')
    UNION ALL
    SELECT 'view', oid, oid::regclass::text, relowner, format(
        'CREATE VIEW %s %s AS %s', oid::regclass, 'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid))
    FROM needed JOIN pg_class USING (oid) WHERE catalog = 'pg_class' AND relkind = 'v'
    UNION ALL
    SELECT 'index', oid, oid::regclass::text, 0, coalesce(
        (SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
         FROM pg_constraint WHERE conindid = needed.oid AND contype = 'p'),
        replace(pg_get_indexdef(oid), ' ON ONLY ', ' ON '))
    FROM needed JOIN pg_class USING (oid) WHERE catalog = 'pg_class' AND relkind IN ('i', 'I') AND NOT relispartition
    UNION ALL
    SELECT 'statistics', oid, stxname, 0, pg_get_statisticsobjdef(oid)
    FROM needed JOIN pg_statistic_ext USING (oid) WHERE catalog = 'pg_statistic_ext'
    UNION ALL
    SELECT 'policy', oid, polname, 0, format(
        'CREATE POLICY %I ON %s AS %s FOR SELECT TO %s USING (%s)', polname, polrelid::regclass,
        CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) role),
        pg_get_expr(polqual, polrelid))
    FROM needed JOIN pg_policy USING (oid) WHERE catalog = 'pg_policy'
)
SELECT kind, oid::int8, name::text, statement,
       (SELECT rolname::text FROM pg_roles WHERE pg_roles.oid = owner) AS owner
FROM object ORDER BY oid
