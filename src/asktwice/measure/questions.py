"""Where queries come from: the user, the stored rows, or displaced rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asktwice.measure import budget
from asktwice.measure.request import MOST_GIVEN, Request, Source
from asktwice.measure.setup import Setup
from asktwice.model.cells import as_text, typed
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.groups import group_of, keys_of
from asktwice.model.limits import MOST_EMPTY, require_k
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import is_sparse
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.fingerprints import fingerprint
from asktwice.stores.protocol import Question, Row, Value

# Give up looking for rows with a direction after drawing this many times the number wanted.
_MOST_OVERDRAW = 16
_MOST_REPEATS = 10


@dataclass(frozen=True)
class Sample:
    source: Source
    questions: Sequence[Question]
    findings: tuple[Finding, ...] = ()  # if there are no questions, the first says why


def gather(setup: Setup, first: int, most: int) -> tuple[list[Sample], int]:
    """`first` questions of each source must be affordable; up to `most` are drawn if they are too. With the bytes."""
    request = setup.request
    counted_late = request.queries_sql is not None and setup.corpus.reference is not None
    size = budget.afford(setup, budget.bytes_expected(setup, first), announce=not counted_late)
    setup.corpus.example()
    setup.progress.start("Drawing queries")
    count = most if most > first and budget.bytes_expected(setup, most) <= request.scan_limit else first
    allowed = budget.questions_allowed(setup)
    drawn = draw_samples(setup.corpus, request, allowed if request.scope.shape else min(count, allowed), setup.progress)
    samples = [replace(sample, questions=sample.questions[:allowed]) for sample in drawn]
    if counted_late:
        size = budget.afford(setup, budget.bytes_to_read(setup, len(samples[0].questions)))
    return samples, size


def draw_samples(corpus: Corpus, request: Request, count: int, progress: Progress | None = None) -> list[Sample]:
    """For each source, up to `count` questions in random order."""
    if request.k > MOST_EMPTY:
        require_k(request.k, corpus.cost().rows)
    random = np.random.default_rng(seed := request.seed)
    if shape := request.scope.shape:
        asked = list(filter(None, corpus.replayed(shape.searches[:count])))
        failed = Finding("search-failed", "None of these searches can be run now.", "Check that the log is recent.")
        return [Sample(Source.TRAFFIC, asked, () if asked else (failed,))]
    if request.sources == (Source.GIVEN,):
        return [_given(corpus, request, seed, random, progress or Progress())]
    example = corpus.example()
    addable = isinstance(example, np.ndarray) and example.dtype.kind == "f"
    displacing = addable and Source.DISPLACED in request.sources
    rows = _draw_rows(corpus, count * (3 if displacing and request.scope.per is None else 1), seed)
    displaced = _displace(corpus, rows, count, request.k, random) if displacing else []
    why = "There are too few rows to displace one" if addable else "Values of this type cannot be displaced"
    samples = []
    if Source.ROWS in request.sources:
        message = f"{why}, so only stored rows were asked. They are usually easier than real queries."
        alone = [Finding("rows-only", message, "Give real queries with `queries=`.")]
        queries = [_from_rows(row.name, row.value, request.k, row) for row in rows[:count]]
        samples.append(Sample(Source.ROWS, queries, () if displaced or request.source else tuple(alone)))
    if displaced:
        samples.append(Sample(Source.DISPLACED, displaced))
    elif request.source is Source.DISPLACED:
        remedy = "Use `source='rows'`, or give real queries with `queries=`."
        samples.append(Sample(Source.DISPLACED, [], (Finding("cannot-displace", f"{why}.", remedy),)))
    return samples


def _from_rows(name: str, value: Value, k: int, *rows: Row) -> Question:
    return Question(name, value, k, rows[0].group, excluded=rows, parameters=rows[0].parameters)


def _has_distance(value: Value, metric: Metric | None) -> bool:
    return metric is not Metric.COSINE or bool((value.data if is_sparse(value) else value).any())


def _draw_rows(corpus: Corpus, count: int, seed: int) -> list[Row]:
    asked = count
    while True:
        drawn = corpus.draw(asked, seed)
        rows = [row for row in drawn if _has_distance(row.value, corpus.metric)]
        if len(rows) >= count or len(drawn) < asked or asked >= _MOST_OVERDRAW * count:
            break
        asked *= 2
    if not rows:
        message = "Every row drawn is a zero vector, which has no cosine distance."
        raise Refusal("no-rows", message, "Fill in the embeddings, or set the missing ones to NULL.")
    return _with_one_spelling(corpus, rows[:count])


def _with_one_spelling(corpus: Corpus, rows: list[Row]) -> list[Row]:
    if rows[0].group is None:
        return rows
    spellings = corpus.spell_groups([str(row.group) for row in rows])
    return [replace(row, group=group) for row, group in zip(rows, spellings, strict=True)]


def _displace(corpus: Corpus, rows: list[Row], count: int, k: int, random: np.random.Generator) -> list[Question]:
    """a + (b - c)/√2: as far from a as rows are from their mean, in a direction that the data takes."""
    if len(rows) >= 3 * count and rows[0].group is None:
        triples = list(zip(rows[:count], rows[count : 2 * count], rows[2 * count :], strict=False))
    else:
        starts, others = rows[:count], rows
        if rows[0].group is not None:
            wanted = {str(group): 2 * n + 1 for group, n in Counter(row.group for row in starts).items()}
            drawn = corpus.draw_within(wanted, int(random.integers(2**63)))
            others = [row for row in drawn if _has_distance(row.value, corpus.metric)]
            spelt = _with_one_spelling(corpus, starts + others)
            others = spelt[len(starts) :]
        pools = defaultdict(list)
        for row in others:
            pools[row.group].append(row)
        triples = []
        for a in starts:
            pool = pools[a.group]
            picks = (pool[at] for at in random.choice(len(pool), min(3, len(pool)), replace=False))
            if len(pair := [row for row in picks if row.id != a.id][:2]) == 2:
                triples.append((a, pair[0], pair[1]))
    queries = (
        _from_rows(f"displaced {a.name}", _displaced(a.value, b.value, c.value), k, a, b)
        for a, b, c in triples
        if a.value.shape == b.value.shape == c.value.shape
    )
    return [query for query in queries if _has_distance(query.value, corpus.metric)]


def _displaced(a: Value, b: Value, c: Value) -> Value:
    largest = float(np.finfo(a.dtype).max)
    return np.clip(a + (b.astype(np.float64) - c) / math.sqrt(2), -largest, largest).astype(a.dtype)


def _given(corpus: Corpus, request: Request, seed: int, random: np.random.Generator, progress: Progress) -> Sample:
    from asktwice.measure.own import with_own  # drawn queries do not pay for importing the readers of files

    most = request.sample or MOST_GIVEN
    findings: list[Finding] = []
    if request.queries is not None and request.queries.text_column and request.embedder:
        from asktwice.measure.embedding import embedded

        rows = sorted(random.permutation(len(request.queries))[:most].tolist())
        queries, findings = embedded(corpus, request.embedder, request.queries, rows, seed, progress)
    elif request.queries is not None:
        queries = corpus.admit(request.queries)
        findings += [Finding("queries-left-out", note) for note in request.queries.notes]
    else:
        queries = corpus.select_queries(request.queries_sql or "", most, seed)
    queries, unread = with_own(corpus, request, queries)
    findings += unread
    usable = [query for query in queries if _has_distance(query.value, corpus.metric)]
    if not usable:
        raise InputError("Every query is a zero vector, which has no cosine distance. Give real embeddings.")
    if len(usable) < len(queries):
        message = f"{len(queries) - len(usable):,} queries are zero vectors, which have no cosine distance."
        findings.append(Finding("queries-left-out", message))
    queries = [usable[at] for at in random.permutation(len(usable))[:most]]
    if (distinct := len({(fingerprint(q.value), q.filter) for q in queries})) * _MOST_REPEATS < len(queries):
        message = f"Only {distinct:,} of the {len(queries):,} queries differ, so the interval speaks for those alone."
        findings.append(Finding("few-distinct-queries", message))
    if request.scope.per is not None:
        queries, of_groups = _grouped(corpus, queries, request.scope.per, seed)
        findings += of_groups
    if request.scope.search and (request.queries is None or request.queries.untyped):
        queries = _with_typed_parameters(queries)
    return Sample(Source.GIVEN, queries, tuple(findings))


def _with_typed_parameters(queries: list[Question]) -> list[Question]:
    """CSV and SQL give text, and a function takes values."""
    columns = {name: typed([query.parameters[name] for query in queries]) for name in queries[0].parameters}
    return [replace(q, parameters={name: cells[at] for name, cells in columns.items()}) for at, q in enumerate(queries)]


def _grouped(corpus: Corpus, queries: list[Question], per: str, seed: int) -> tuple[list[Question], list[Finding]]:
    columns = {key.name: key.among(queries[0].parameters) for key in keys_of(per)}
    absent, findings = ", ".join(name for name, column in columns.items() if column is None), []
    if absent and any(columns.values()):
        raise ArgumentError("per", f"the queries have no column {absent}. Give them one for each key, or for none.")
    if absent:
        rows = corpus.draw(len(queries), seed)
        groups = [rows[at % len(rows)].group for at in range(len(queries))]
        findings.append(
            Finding(
                "groups-assigned",
                f"The queries have no column {absent}, so each took the value of a random row. "
                "Real queries may lie nearer their own group's rows, and fare better.",
                f"Add a column {absent} to the queries.",
            )
        )
    else:
        groups = [group_of([as_text(q.parameters[str(column)]) for column in columns.values()]) for q in queries]
    paired = [(query, group) for query, group in zip(queries, groups, strict=True) if group is not None]
    if not paired:
        raise ArgumentError("per", f"the queries' column {per} is empty. Fill it in, or leave it out.")
    if len(paired) < len(queries):
        findings.append(Finding("queries-left-out", f"{len(queries) - len(paired):,} queries have no {per}."))
    spellings = corpus.spell_groups([group for _, group in paired])
    return [replace(query, group=group) for (query, _), group in zip(paired, spellings, strict=True)], findings
