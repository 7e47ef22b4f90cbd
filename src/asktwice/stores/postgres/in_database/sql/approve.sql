-- approve() and forget(): the only ways in which a baseline changes.

-- The smallest drop that a usual check() would see in a baseline of these recalls.
CREATE OR REPLACE FUNCTION recall_guard._visible_in_baseline(p_recalls float8[]) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT recall_guard._visible_drop(2 * var_pop(recall), count(recall)::int, 0.02, 0.01 / 8)
    FROM unnest(p_recalls) AS recall
$$;

-- Ask at least p_least queries of one source, and up to p_most if their variance calls for it.
CREATE OR REPLACE FUNCTION recall_guard._sample(
    t recall_guard._target, p_source text, p_given recall_guard._query[], p_k int, p_least int, p_most int, p_seed int8,
    OUT queries recall_guard._query[], OUT recalls float8[], OUT recall numeric
) LANGUAGE plpgsql AS $$
DECLARE
    most int := CASE p_source WHEN 'given' THEN cardinality(p_given) ELSE p_most END;
    without_tolerance float8[];
    batch recall_guard._query[];
    done int := 0;
    size int;
    asked record;
BEGIN
    LOOP
        size := least(least(most, greatest(p_least, recall_guard._sample_needed(recalls))) - done, 500);
        EXIT WHEN size <= 0;
        batch := CASE p_source WHEN 'given' THEN p_given[done + 1 : done + size]
                 ELSE recall_guard._draw(t, p_source, size,
                                         hashtextextended(concat('approve', p_source, done), p_seed)) END;
        asked := recall_guard._ask(t, p_k, batch);
        queries := queries || batch;
        recalls := recalls || asked.recalls;
        without_tolerance := without_tolerance || asked.without_tolerance;
        done := cardinality(recalls);
    END LOOP;
    recall := recall_guard._vouch(t, p_source, p_k, asked.k, recalls, without_tolerance, p_seed);
    IF recall_guard._visible_in_baseline(recalls) > 0.05 THEN
        RAISE WARNING '%: with % % queries, check() is sure to see %.', t.index_name, done, p_source,
            CASE WHEN recall_guard._visible_in_baseline(recalls) > recall THEN 'no drop of any size' ELSE
                format('only a drop of %s or more', round(recall_guard._visible_in_baseline(recalls)::numeric, 2)) END
            USING HINT = format('It takes about %s to be sure of seeing a drop of 0.04: raise p_max_sample_size%s.',
                                recall_guard._sample_needed(recalls),
                                CASE p_source WHEN 'given' THEN ', or give more queries' END);
    END IF;
END
$$;

-- Why these query_recalls would lower the bar, by the rules of guard.approve; NULL if they would not.
CREATE OR REPLACE FUNCTION recall_guard._why_lower(t recall_guard._target, p_k int, p_recalls jsonb, p_seed int8)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    last recall_guard.baselines;
    source text;
    asked float8[];
    why text;
BEGIN
    FOR source, asked IN SELECT key, translate(value, '[]', '{}') FROM jsonb_each_text(p_recalls) LOOP
        IF recall_guard._mean(asked) <= greatest(0.10, recall_guard._visible_in_baseline(asked)) THEN
            RETURN format('Recall of %s on %s %s queries is too low ever to raise a critical alarm.',
                          round(recall_guard._mean(asked)::numeric, 4), cardinality(asked), source);
        END IF;
        -- Against the last, and the best since the last accepted lowering, so that small steps do not add up.
        WITH earlier AS (
            SELECT id, recalls ->> source AS mean,
                   coalesce(translate(query_recalls ->> source, '[]', '{}')::float8[],
                            array_fill((recalls ->> source)::float8, ARRAY[sample_size])) AS approved
            FROM recall_guard.baselines
            WHERE index_name = t.index_name AND k = p_k AND recalls ? source
              AND id >= (SELECT coalesce(max(id), 0) FROM recall_guard.baselines
                         WHERE index_name = t.index_name AND accepted_lower)
        )
        SELECT format('Recall for %s queries is %s, and %s was approved.',
                      source, round(recall_guard._mean(asked)::numeric, 4), mean) INTO why
        FROM ((SELECT * FROM earlier ORDER BY recall_guard._lower_bound(approved, 0.025) DESC, id LIMIT 1)
              UNION ALL (SELECT * FROM earlier ORDER BY id DESC LIMIT 1)) AS bar,
             recall_guard._judge(approved, asked, 0.01, 0.02, 0.10)
        WHERE shown OR verdict <> 'ok';
        IF FOUND THEN
            RETURN why;
        END IF;
    END LOOP;
    -- Another k or other queries give figures that cannot be compared, so put the old question again.
    SELECT * INTO last FROM recall_guard.baselines
    WHERE index_name = t.index_name AND recall IS NOT NULL ORDER BY id DESC;
    IF last.k <> p_k OR last.query_source = 'given' OR NOT p_recalls ? last.query_source THEN
        BEGIN
            SELECT format('Recall@%s for the approved %s queries has fallen from %s to %s.',
                          last.k, query_source, baseline, current) INTO why
            FROM recall_guard._compare(t, last, 0.01 / 4, 0.02, 0.10, p_seed) WHERE verdict IN ('warning', 'critical');
        EXCEPTION WHEN raise_exception OR data_exception THEN
            why := format('The approved queries can no longer be asked (%s).', rtrim(SQLERRM, '.'));
        END;
    END IF;
    RETURN why;
END
$$;

CREATE OR REPLACE FUNCTION recall_guard.approve(
    p_index regclass, p_k int DEFAULT 10, p_sample_size int DEFAULT 30, p_note text DEFAULT NULL,
    p_queries regclass DEFAULT NULL, p_query_column text DEFAULT NULL, p_accept_lower boolean DEFAULT false,
    p_max_sample_size int DEFAULT 3000, p_settings_of text DEFAULT NULL, p_seed int8 DEFAULT NULL
) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    t recall_guard._target := recall_guard._describe(p_index);
    role_name text := coalesce(p_settings_of, session_user);
    pinned jsonb := recall_guard._pinned_settings(t.access_method);
    server jsonb := recall_guard._server_settings(t.access_method, '{}');
    run_seed int8 := recall_guard._seed(p_seed);
    most int := greatest(p_sample_size, p_max_sample_size);
    sources text[] := ARRAY[CASE WHEN p_queries IS NULL THEN 'rows' ELSE 'given' END];
    source text;
    given recall_guard._query[];
    sample record;
    kept recall_guard.approved_queries[];
    means jsonb := '{}';
    each_recall jsonb := '{}';
    why_lower text;
    rows_hash numeric;
    new_id int8;
BEGIN
    PERFORM recall_guard._require_between('p_k', p_k, 1, 1000);
    PERFORM recall_guard._require_between('p_sample_size', p_sample_size, 1, 10000);
    PERFORM recall_guard._require_between('p_max_sample_size', p_max_sample_size, 1, 10000);
    IF NOT has_table_privilege('recall_guard.baselines', 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('Role %s may not approve.', current_user),
            HINT = 'Grant it INSERT on recall_guard.baselines and recall_guard.approved_queries.';
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role_name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('p_settings_of: there is no role %s.', role_name),
            HINT = 'Name the role that the application uses.';
    ELSIF p_accept_lower AND coalesce(p_note, '') !~ '\S' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'p_accept_lower needs a reason.', HINT = 'Give it as p_note.';
    END IF;
    t.settings := recall_guard._role_settings(recall_guard._with_index_settings(server, t), role_name) || pinned;
    rows_hash := recall_guard._rows_hash(t);

    IF p_queries IS NOT NULL THEN
        given := recall_guard._given(t, p_queries, p_query_column, most, run_seed);
    END IF;
    -- A second source sees what the first does not: a harder search, or the places where new rows lie.
    IF t.family = 'dense' THEN
        sources := array_append(sources, 'displaced');
    ELSIF p_queries IS NOT NULL AND t.value_type = t.query_type THEN
        sources := array_append(sources, 'rows');
    END IF;
    FOREACH source IN ARRAY sources LOOP
        sample := recall_guard._sample(t, source, given, p_k, p_sample_size, most, run_seed);
        means := means || jsonb_build_object(source, sample.recall);
        each_recall := each_recall || jsonb_build_object(source, array_remove(sample.recalls, NULL));
        kept := kept || ARRAY(
            SELECT ROW(NULL, source, n, vector, excluded, recall)::recall_guard.approved_queries
            FROM unnest(sample.queries, sample.recalls) WITH ORDINALITY AS asked(vector, excluded, recall, n)
            WHERE recall IS NOT NULL);
    END LOOP;

    why_lower := recall_guard._why_lower(t, p_k, each_recall, run_seed);
    IF why_lower IS NOT NULL AND p_accept_lower IS NOT TRUE THEN
        RAISE EXCEPTION '% was not approved. %', t.index_name, why_lower
            USING HINT = 'Fix the index; or accept this with p_accept_lower => true, and say why in p_note.';
    END IF;
    INSERT INTO recall_guard.baselines (
        index_name, table_name, note, accepted_lower, recall, k, query_source, recalls, sample_size, seed,
        queries_table, key_sql, definition, settings_of, pinned_settings, server_settings, settings,
        query_recalls, rows_hash, row_count, index_bytes, builds)
    VALUES (t.index_name, t.table_name, p_note, why_lower IS NOT NULL, (means ->> sources[1])::numeric, p_k, sources[1],
            means, (SELECT count(*) FROM unnest(kept) WHERE query_source = sources[1]), run_seed,
            recall_guard._qualified(p_queries), t.key_sql, pg_get_indexdef(t.index_oid), role_name, pinned, server,
            t.settings, each_recall, rows_hash, recall_guard._row_count(t), recall_guard._index_bytes(t.index_oid),
            recall_guard._builds(t.index_oid))
    RETURNING id INTO new_id;
    INSERT INTO recall_guard.approved_queries
    SELECT new_id, query_source, number, vector, excluded, recall FROM unnest(kept);
    DELETE FROM recall_guard.approved_queries
    WHERE baseline_id IN (SELECT id FROM recall_guard.baselines WHERE index_name = t.index_name AND id < new_id);
    IF pinned <> '{}' THEN
        RAISE NOTICE 'check() will replay what this session has set, and so miss a change in its default: %', pinned;
    END IF;
    RETURN means ->> sources[1];
END
$$;

-- Stop checking an index. It takes a name, because the index may be gone.
CREATE OR REPLACE FUNCTION recall_guard.forget(p_index text, p_note text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    named recall_guard.baselines[] := ARRAY(
        SELECT w FROM recall_guard._watched() AS w
        WHERE parse_ident(p_index) IN (parse_ident(index_name), (parse_ident(index_name))[2:]));
BEGIN
    IF cardinality(named) <> 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L names %s baselines.', p_index, cardinality(named)),
            HINT = 'Give one index_name from recall_guard.baselines.';
    ELSIF coalesce(p_note, '') !~ '\S' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'Forgetting a baseline needs a reason.', HINT = 'Give it as p_note.';
    END IF;
    INSERT INTO recall_guard.baselines (index_name, table_name, note)
    VALUES ((named[1]).index_name, (named[1]).table_name, p_note);
END
$$;
