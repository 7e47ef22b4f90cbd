"""Hold a target's vectors to its own text, by embedding a sample again."""

from collections.abc import Callable, Sequence

import numpy as np

from asktwice.jobs.diff.results import EXAMPLES, Example, Found, Stale
from asktwice.jobs.diff.sides import Side, choose
from asktwice.measure.embedding import apart, dense, of_lengths, surely_apart, with_text
from asktwice.measure.request import DEFAULT_SAMPLE
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.vectors import Floats, norms
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.interval import mean_interval
from asktwice.stores.embedders import open_embedder
from asktwice.stores.embedders.cache import BATCH, Rows

# A distance is beyond rounding if it is this many times the usual one, and more than float16 could cause.
_UNUSUAL, _ROUNDING = 20, 1e-5
_ROWS_FOR_SCALE = 256
Embed = Callable[[Sequence[str]], Rows]


def against_its_text(side: Side, progress: Progress) -> Found:
    request, has_metric = side.request, choose([side])
    assert request.embedder is not None
    embedder, column = request.embedder, str(request.embedder.text_column)
    with side.opened(), side.at_work(), open_embedder(embedder) as (_, embed):
        corpus = side.rows
        corpus.example()
        if corpus.is_lossy or corpus.has_parts:
            kept = "only quantised codes" if corpus.is_lossy else "several vectors for a row"
            raise Refusal("vectors-not-compared", f"The store keeps {kept}.", "Give the rows that it was built from.")
        drawn = corpus.draw(request.sample or DEFAULT_SAMPLE, request.seed)
        rows, texts = zip(*with_text(corpus, drawn, column), strict=True)
        held, again = dense(rows), _embedded(embed, texts, progress)
        if is_as_wide := held.shape == again.shape:
            distances = apart(held, again)
            differs = _differ(distances, held, again, texts, embed, progress)
            details = [f"the cosine of its two vectors is {1 - distance:.4f}" for distance in distances]
        else:
            differs = np.ones(len(rows), bool)
            details = [f"it has {held.shape[1]:,} dimensions, and the model gives {again.shape[1]:,}"] * len(rows)
        context = corpus.context(None)
    findings, count = [*context.doubts, *context.findings], int(differs.sum())
    if count:
        findings.insert(0, _cause(f"{count:,} of {len(rows):,} rows", embedder.name, column, 2 * count >= len(rows)))
    if is_as_wide and has_metric and not differs.all():
        findings += of_lengths(
            corpus.metric, float(np.median(norms(again[~differs]) / norms(held[~differs]).clip(1e-30)))
        )
    if len(rows) < len(drawn):
        message = f"{len(drawn) - len(rows):,} of the {len(drawn):,} rows drawn have no text, and are left out."
        findings.append(Finding("rows-without-text", message))
    stale = Stale(
        verdict=Verdict.INCONCLUSIVE if context.doubts else Verdict.CRITICAL if count else Verdict.OK,
        sampled=len(rows),
        differing=count,
        share=mean_interval(differs),
        seed=request.seed,
        examples=[Example("vector", rows[at].name, details[at]) for at in np.flatnonzero(differs)[:EXAMPLES]],
    )
    return Found([side.title], findings, stale=stale)


def _embedded(embed: Embed, texts: Sequence[str], progress: Progress, size: int = BATCH) -> Rows:
    """Never from the cache, since what the model gives today is the question."""
    progress.start("Embedding the rows again", len(texts))
    batches = []
    for start in range(0, len(texts), size):
        batches.append(embed(texts[start : start + size]))
        progress.advance(len(batches[-1]))
    if len({batch.shape[1] for batch in batches}) > 1:
        raise ArgumentError("embed", "its vectors differ in length. It must give them all of one length.")
    return np.concatenate(batches)


def _differ(
    distances: Floats, held: Rows, again: Rows, texts: Sequence[str], embed: Embed, progress: Progress
) -> np.typing.NDArray[np.bool_]:
    """A small edit to a long text moves its vector little. That counts if the model itself does not vary as much."""
    differs = ~(distances <= surely_apart(held[:_ROWS_FOR_SCALE]))
    usual = float(np.median(distances[~differs])) if not differs.all() else 0.0
    if len(doubtful := np.flatnonzero(~differs & (distances > max(_ROUNDING, _UNUSUAL * usual)))):
        once_more = _embedded(embed, [texts[at] for at in doubtful.tolist()], progress, BATCH - 1)
        differs[doubtful] = distances[doubtful] > _UNUSUAL * apart(again[doubtful], once_more).max()
    return differs


def _cause(rows: str, model: str, column: str, are_most: bool) -> Finding:
    message = f"{rows} do not have the vector that {model} gives their {column}."
    if are_most:
        remedy = "Check that this is the rows' model, and the very text that it was given. If so, embed them again."
        return Finding("wrong-model", f"{message} So many point to another model, or other text.", remedy)
    cause = "Their text changed after they were embedded, or another model embedded them."
    return Finding("stale-embeddings", f"{message} {cause}", "Embed them again.")
