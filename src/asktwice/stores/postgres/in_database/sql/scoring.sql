-- Recall and its interval. Pure functions, with the definitions of asktwice.scoring.

-- Tied rows fill only the places that nearer rows leave. NULL for a query that has no neighbour.
CREATE OR REPLACE FUNCTION recall_guard._recall(
    p_candidates recall_guard._candidate[], p_excluded text[], p_k int, p_terms int,
    OUT recall float8, OUT without_tolerance float8
) LANGUAGE plpgsql IMMUTABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH marked AS (
        -- Without a key, equal vectors share a name. Only as many go as the query was made from.
        SELECT *, row_number() OVER (PARTITION BY name COLLATE "C" ORDER BY place)
                  <= cardinality(array_positions(p_excluded, name)) AS excluded
        FROM unnest(p_candidates)
    ), kept AS (
        SELECT * FROM (SELECT *, place - count(*) FILTER (WHERE excluded) OVER (ORDER BY place) <= p_k AS returned
                       FROM marked) AS placed
        WHERE NOT excluded AND distance <> 'NaN'
    ), truth AS (
        SELECT distance, scale FROM kept ORDER BY distance LIMIT p_k
    ), edge AS (
        SELECT distance AS edge, greatest(4, sqrt(p_terms::float8)) * 2::float8 ^ -24 * scale AS tolerance
        FROM truth ORDER BY distance DESC LIMIT 1
    ), scored AS (
        SELECT tolerant, least(nearer + least(tied, places_for_ties), available)::float8 / available AS share
        FROM edge, LATERAL (VALUES (true, tolerance), (false, 0)) AS rule(tolerant, tau),
        LATERAL (SELECT count(*) FILTER (WHERE distance < edge - tau) AS nearer,
                        count(*) FILTER (WHERE distance BETWEEN edge - tau AND edge + tau) AS tied
                 FROM kept WHERE returned) AS got,
        LATERAL (SELECT count(*) FILTER (WHERE distance >= edge - tau) AS places_for_ties, count(*) AS available
                 FROM truth) AS wanted
    )
    SELECT max(share) FILTER (WHERE tolerant), max(share) FILTER (WHERE NOT tolerant)
    INTO recall, without_tolerance FROM scored;
END
$$;

CREATE OR REPLACE FUNCTION recall_guard._mean(p_values float8[]) RETURNS float8
LANGUAGE sql IMMUTABLE AS 'SELECT avg(value) FROM unnest(p_values) AS value';

-- Whether rounding, and not the search, decides the figure.
CREATE OR REPLACE FUNCTION recall_guard._tie_sensitive(p_recalls float8[], p_without_tolerance float8[])
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT recall_guard._mean(p_recalls) - recall_guard._mean(p_without_tolerance) > 0.01
$$;

-- The largest mean of values in [0, 1] that a ladder of bets rejects. By Ville's inequality the true mean
-- is ever rejected with probability at most p_alpha, however often we look.
CREATE OR REPLACE FUNCTION recall_guard._lower_bound(p_values float8[], p_alpha float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    stakes CONSTANT float8[] := '{0.005, 0.012, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 0.92, 0.999}';
    levels float8[];
    counts float8[];
    rejected float8 := 0;
    kept float8 := recall_guard._mean(p_values);
    candidate float8;
BEGIN
    IF kept <= 0 THEN
        RETURN 0;
    END IF;
    SELECT array_agg(value), array_agg(n) INTO levels, counts
    FROM (SELECT value, count(*) AS n FROM unnest(p_values) AS value WHERE value IS NOT NULL GROUP BY 1) AS tally;
    FOR bisection IN 1 .. 32 LOOP
        candidate := (rejected + kept) / 2;
        -- The clamp keeps exp() in range, and is far past any threshold.
        IF (SELECT avg(exp(least(greatest(log_wealth, -100), 100))) >= 1 / p_alpha
            FROM (SELECT sum(n * ln(1 + stake * (level / candidate - 1))) AS log_wealth
                  FROM unnest(stakes) AS stake, unnest(levels, counts) AS tally(level, n) GROUP BY stake) AS bets) THEN
            rejected := candidate;
        ELSE
            kept := candidate;
        END IF;
    END LOOP;
    RETURN rejected;
END
$$;

CREATE OR REPLACE FUNCTION recall_guard._upper_bound(p_values float8[], p_alpha float8) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT 1 - recall_guard._lower_bound(ARRAY(SELECT 1 - value FROM unnest(p_values) AS value), p_alpha)
$$;

-- Judge the drops from one list of recalls to another. `settled` says that more queries would not help.
-- `ok` needs a drop of twice p_warning to be ruled out, and an alarm needs a drop above 0 to be shown.
CREATE OR REPLACE FUNCTION recall_guard._judge(
    p_before float8[], p_after float8[], p_alpha float8, p_warning float8, p_critical float8,
    OUT verdict text, OUT settled boolean, OUT loss float8, OUT detectable float8, OUT pairs int
) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    -- A drop lies in [-1, 1], and the bets take [0, 1].
    halves float8[] := ARRAY(SELECT (1 + before - after) / 2 FROM unnest(p_before, p_after) AS pair(before, after)
                             WHERE before + after IS NOT NULL);
    low float8;
    high float8;
BEGIN
    pairs := cardinality(halves);
    verdict := 'inconclusive';
    settled := false;
    IF pairs = 0 THEN
        RETURN;
    END IF;
    loss := round((2 * recall_guard._mean(halves) - 1)::numeric, 12);
    low := 2 * recall_guard._lower_bound(halves, p_alpha) - 1;
    high := 2 * recall_guard._upper_bound(halves, 0.025) - 1;
    detectable := least(1, greatest(p_warning, loss - low));
    IF loss > p_warning AND low > 0 THEN
        verdict := CASE WHEN loss > p_critical THEN 'critical' ELSE 'warning' END;
        settled := low > p_critical OR (low > p_warning AND high < p_critical);
    ELSIF loss <= p_warning AND high < 2 * p_warning THEN
        verdict := 'ok';
        settled := true;
    END IF;
END
$$;

-- The pairs that catch a drop of 0.04 among fresh queries 95 times in 100. A difference has twice the
-- variance, and the drop must stand 6 standard errors clear: 4.3 for the bets, 1.7 for the power.
-- So 2 * (6 / 0.04)^2 = 45,000 times the variance, plus what the bets need when there is no variance at all.
CREATE OR REPLACE FUNCTION recall_guard._sample_needed(p_recalls float8[]) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 400 + ceil(45000 * coalesce(var_samp(recall), 0))::int FROM unnest(p_recalls) AS recall
$$;
