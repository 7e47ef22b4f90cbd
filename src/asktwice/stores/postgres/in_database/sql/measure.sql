-- measure() and evaluate_query(): recall under the session's own search settings. They write nothing.

-- The mean, with a NOTICE of what it stands for; or an error if it cannot be vouched for.
CREATE OR REPLACE FUNCTION recall_guard._vouch(
    t recall_guard._target, p_source text, p_k int, p_fitting_k int, p_recalls float8[], p_without_tolerance float8[],
    p_seed int8
) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    judged float8[] := array_remove(p_recalls, NULL);
    recall numeric := round(recall_guard._mean(judged)::numeric, 4);
BEGIN
    IF recall IS NULL THEN
        RAISE EXCEPTION 'No query has a true neighbour in %, so there is nothing to find.', t.index_name
            USING HINT = 'Check that the table is loaded. A zero vector has no cosine distance.';
    ELSIF recall_guard._tie_sensitive(p_recalls, p_without_tolerance) THEN
        RAISE EXCEPTION 'Rounding decides the recall of %: % if distances within float32 rounding tie, and % if not.',
            t.index_name, recall, round(recall_guard._mean(p_without_tolerance)::numeric, 4)
            USING HINT = 'Remove near-duplicate rows, or centre and rescale the vectors.';
    END IF;
    RAISE NOTICE '%', concat_ws(' ',
        format('%s: recall@%s is %s (95%%: %s to %s) over %s queries, seed %s. Query source: %s.',
               t.index_name, p_fitting_k, recall, trunc(recall_guard._lower_bound(judged, 0.025)::numeric, 3),
               round(ceil(1000 * recall_guard._upper_bound(judged, 0.025))::numeric / 1000, 3),
               cardinality(judged), p_seed, p_source),
        CASE WHEN p_source <> 'given' THEN
            'These are not real queries, whose recall may be far higher or lower: give those as p_queries.' END,
        CASE WHEN p_fitting_k < p_k THEN
            format('k is not %s, because the rows that a query is made from take places in hnsw.ef_search.', p_k) END,
        CASE WHEN cardinality(judged) < cardinality(p_recalls) THEN
            format('%s more have no neighbour, and are left out.', cardinality(p_recalls) - cardinality(judged)) END,
        CASE WHEN t.predicate <> 'true' THEN format('It covers only the rows where %s.', t.predicate) END,
        (SELECT 'It does not cover the tables that inherit from this one.' FROM pg_class
         WHERE oid = t.table_oid AND relkind = 'r' AND oid IN (SELECT inhparent FROM pg_inherits)),
        (SELECT 'Roles that row-level security filters may fare far worse.' FROM pg_class
         WHERE oid = t.table_oid AND relrowsecurity));
    RETURN recall;
END
$$;

CREATE OR REPLACE FUNCTION recall_guard.measure(
    p_index regclass, p_k int DEFAULT 10, p_sample_size int DEFAULT 30,
    p_queries regclass DEFAULT NULL, p_query_column text DEFAULT NULL, p_source text DEFAULT NULL,
    p_seed int8 DEFAULT NULL
) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    t recall_guard._target := recall_guard._describe(p_index);
    source text := coalesce(p_source, CASE WHEN p_queries IS NULL THEN 'rows' ELSE 'given' END);
    seed int8 := recall_guard._seed(p_seed);
    asked record;
BEGIN
    PERFORM recall_guard._require_between('p_k', p_k, 1, 1000);
    PERFORM recall_guard._require_between('p_sample_size', p_sample_size, 1, 10000);
    IF source NOT IN ('rows', 'displaced', 'given') OR (source = 'given') <> (p_queries IS NOT NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('p_source cannot be %L here.', source),
            HINT = 'Give rows or displaced; or leave it out, and give a table as p_queries.';
    END IF;
    asked := recall_guard._ask(t, p_k, CASE source
        WHEN 'given' THEN recall_guard._given(t, p_queries, p_query_column, p_sample_size, seed)
        ELSE recall_guard._draw(t, source, p_sample_size, seed) END);
    RETURN recall_guard._vouch(t, source, p_k, asked.k, asked.recalls, asked.without_tolerance, seed);
END
$$;

-- p_exclude is the ctid of the row that the vector was taken from, if it was.
CREATE OR REPLACE FUNCTION recall_guard.evaluate_query(
    p_index regclass, p_vector text, p_k int DEFAULT 10, p_exclude tid DEFAULT NULL
) RETURNS numeric LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
    t recall_guard._target := recall_guard._describe(p_index);
    excluded text[] := '{}';
    asked record;
BEGIN
    PERFORM recall_guard._require_between('p_k', p_k, 1, 1000);
    IF p_vector IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'p_vector is NULL.', HINT = 'Give a vector, such as ''[1,2,3]''.';
    END IF;
    IF p_exclude IS NOT NULL THEN
        -- A ctid repeats across partitions, so take the row nearest to the vector.
        EXECUTE format('SELECT ARRAY[%s] FROM (SELECT %s AS value, %s AS key %s AND ctid = $2) AS stored
                        ORDER BY format(''%%s'', value) <> format(''%%s'', $1::%s), (value %s $1::%5$s)::float8 + 0',
                       recall_guard._name_sql(t), t.value_sql, coalesce(t.key_sql, 'NULL'), recall_guard._scan_sql(t),
                       t.query_type, t.operator_sql)
        INTO excluded USING p_vector, p_exclude;
        IF excluded IS NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s covers no row at %s.', t.index_name, p_exclude),
                HINT = 'Read the ctid and the vector in the statement that calls this function.';
        END IF;
    END IF;
    asked := recall_guard._ask(t, p_k, ARRAY[ROW(p_vector, excluded)::recall_guard._query]);
    IF asked.recalls[1] IS NULL THEN
        RAISE EXCEPTION 'The query has no true neighbour in %, so there is nothing to find.', t.index_name
            USING HINT = 'Check that the table is loaded. A zero vector has no cosine distance.';
    ELSIF asked.recalls <> asked.without_tolerance THEN
        RAISE WARNING 'Recall is % if distances within float32 rounding do not count as ties.',
            asked.without_tolerance[1];
    END IF;
    IF asked.k < p_k THEN
        RAISE NOTICE 'k is %, because the excluded row takes a place in hnsw.ef_search.', asked.k;
    END IF;
    RETURN round(asked.recalls[1]::numeric, 4);
END
$$;
