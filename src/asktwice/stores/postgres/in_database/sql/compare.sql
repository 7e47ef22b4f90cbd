-- Hold an index to one baseline: the approved queries again, and fresh ones.

-- Paired: each approved query against its own recall at approval. Fresh: each new query against an approved
-- one taken at random, so the differences are independent and their mean is the drop. Either way, ask
-- a few, and twice as many until the verdict is settled or the approved queries run out.
CREATE OR REPLACE FUNCTION recall_guard._compare_source(
    t recall_guard._target, b recall_guard.baselines, p_source text, p_comparison text,
    p_alpha float8, p_warning float8, p_critical float8, p_seed int8
) RETURNS SETOF recall_guard.checks LANGUAGE plpgsql AS $$
DECLARE
    approved recall_guard._query[];
    batch recall_guard._query[];
    before float8[];
    after float8[] := '{}';
    without_tolerance float8[] := '{}';
    surviving text[];
    at_approval int;
    done int := 0;
    size int;
    asked record;
    judged record;
    result recall_guard.checks;
BEGIN
    -- If the key is not what it was, find rows by their vectors alone.
    IF t.key_sql IS DISTINCT FROM b.key_sql AND p_comparison = 'paired' THEN
        t.key_sql := NULL;
    END IF;
    SELECT array_agg(ROW(vector, ARRAY(SELECT CASE WHEN t.key_sql IS NULL THEN left(name, 32) ELSE name END
                                       FROM unnest(excluded) AS name))::recall_guard._query ORDER BY lot)
               FILTER (WHERE p_comparison = 'paired'),
           array_agg(recall ORDER BY lot), count(*)
    INTO approved, before, at_approval
    FROM recall_guard.approved_queries, hashint4extended(number, p_seed) AS lot
    WHERE baseline_id = b.id AND query_source = p_source;
    IF at_approval = 0 THEN
        RAISE EXCEPTION 'Role % cannot see the approved queries.', current_user
            USING HINT = 'Grant it SELECT on the table that they came from, or approve again.';
    END IF;
    IF p_comparison = 'paired' AND p_source <> 'given' THEN
        surviving := recall_guard._surviving(t, ARRAY(SELECT unnest(excluded) FROM unnest(approved)));
        SELECT array_agg(ROW(vector, excluded)::recall_guard._query ORDER BY n), array_agg(recall ORDER BY n)
        INTO approved, before
        FROM unnest(approved, before) WITH ORDINALITY AS pair(vector, excluded, recall, n) WHERE excluded <@ surviving;
        IF approved IS NULL THEN
            RETURN;
        END IF;
    END IF;

    LOOP
        size := least(greatest(30, done), 500, cardinality(before) - done);
        batch := CASE p_comparison WHEN 'paired' THEN approved[done + 1 : done + size]
                 ELSE recall_guard._draw(t, p_source, size,
                                         hashtextextended(concat('check', p_source, done), p_seed)) END;
        asked := recall_guard._ask(t, b.k, batch);
        after := after || asked.recalls;
        without_tolerance := without_tolerance || asked.without_tolerance;
        done := cardinality(after);
        judged := recall_guard._judge(before[:done], after, p_alpha, p_warning, p_critical);
        EXIT WHEN judged.settled OR done >= cardinality(before);
    END LOOP;

    IF judged.pairs = 0 THEN
        RAISE EXCEPTION 'No query has a true neighbour, so there is nothing to find.'
            USING HINT = 'Check again once the table is loaded.';
    ELSIF judged.verdict = 'inconclusive' AND judged.loss <= p_warning AND cardinality(before) < at_approval THEN
        RETURN;  -- too many of its rows are gone, and the fresh queries speak for this source
    END IF;
    result.query_source := p_source;
    result.comparison := p_comparison;
    result.queries := judged.pairs;
    result.baseline := b.recalls ->> p_source;
    result.current := round(least(1, greatest(0, result.baseline - judged.loss::numeric)), 4);
    result.drift := result.current - result.baseline;
    result.detectable := round(judged.detectable::numeric, 4);
    result.verdict := judged.verdict;
    IF judged.verdict = 'inconclusive' THEN
        result.detail := format('%s queries can neither show a drop nor rule out one of %s. Approve again with %s.',
                                judged.pairs, 2 * p_warning,
                                CASE p_source WHEN 'given' THEN 'more queries' ELSE 'a larger p_sample_size' END);
    ELSIF judged.verdict = 'ok' AND recall_guard._tie_sensitive(after, without_tolerance) THEN
        result.verdict := 'inconclusive';
        result.detail := 'Float32 rounding decides the figure. '
                         || 'Remove near-duplicate rows, or centre and rescale the vectors.';
    END IF;
    RETURN NEXT result;
END
$$;

CREATE OR REPLACE FUNCTION recall_guard._compare(
    t recall_guard._target, b recall_guard.baselines, p_alpha float8, p_warning float8, p_critical float8, p_seed int8
) RETURNS SETOF recall_guard.checks LANGUAGE plpgsql AS $$
DECLARE
    step record;
    result recall_guard.checks;
BEGIN
    FOR step IN
        SELECT source, comparison, count(*) OVER () AS comparisons
        FROM jsonb_object_keys(b.recalls) AS source, unnest(ARRAY['paired', 'fresh']) AS comparison
        WHERE (source, comparison) <> ('given', 'fresh')
        ORDER BY source <> b.query_source, comparison <> 'paired'
    LOOP
        FOR result IN SELECT * FROM recall_guard._compare_source(
            t, b, step.source, step.comparison, p_alpha / step.comparisons, p_warning, p_critical, p_seed)
        LOOP
            RETURN NEXT result;
            IF result.verdict = 'critical' THEN
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
END
$$;

-- What differs from the approval, in words; NULL if nothing does.
CREATE OR REPLACE FUNCTION recall_guard._changes(t recall_guard._target, b recall_guard.baselines) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%s was %s and is now %s.', name, was, now), ' ' ORDER BY name)
    FROM (SELECT key, value, t.settings ->> key FROM jsonb_each_text(b.settings)
          UNION ALL
          SELECT 'The index', b.definition, pg_get_indexdef(t.index_oid)) AS change(name, was, now)
    WHERE was <> now
$$;
