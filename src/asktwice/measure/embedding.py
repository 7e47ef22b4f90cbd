"""Questions as text become queries, once the model is shown to be the one that embedded the rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from asktwice.files import QueryTable
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Floats, is_sparse, norms
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.embedders import open_embedder
from asktwice.stores.embedders.cache import BATCH, Rows, embed_cached
from asktwice.stores.protocol import Embedder, Question, Row

# Rows drawn for each that is embedded again, since some have no text.
_OVERDRAW = 4
# A row's two vectors are the same if their cosine distance is within this share of that between different rows. Some
# models put all texts close together, so no fixed cosine would do.
_SAME = 0.05
_ROUNDING = 1e-4
_SAME_LENGTH = 0.02
_ROWS_NAMED = 3


def embedded(
    corpus: Corpus, embedder: Embedder, table: QueryTable, rows: Sequence[int], seed: int, progress: Progress
) -> tuple[list[Question], list[Finding]]:
    """Of only these rows of the table."""
    if isinstance(corpus.example(), str):
        raise ArgumentError("embed", "this index is not searched by vectors. Leave it out.")
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    with open_embedder(embedder) as (identity, embed):
        findings = _check_model(corpus, embedder, embed, seed)
        vectors = embed_cached(identity, embed, texts := columns[str(table.text_column)], progress)
    _require_the_width(corpus, embedder, vectors)
    questions = corpus.admit(QueryTable(vectors, columns))
    return [
        replace(q, name=f"query {row}", text=text) for q, row, text in zip(questions, rows, texts, strict=True)
    ], findings


def _require_the_width(corpus: Corpus, embedder: Embedder, vectors: Rows) -> None:
    if (found := vectors.shape[1]) != (wanted := corpus.example().shape[-1]):
        cause = f"{embedder.name} gives {found:,} dimensions, and the stored vectors have {wanted:,}."
        raise ArgumentError("embed", f"{cause} Use the model that made them, or name the right index with `index=`.")


def _check_model(
    corpus: Corpus, embedder: Embedder, embed: Callable[[Sequence[str]], Rows], seed: int
) -> list[Finding]:
    if (column := embedder.text_column) is None:
        message = "The model was not checked. If another one embedded the rows, this figure is not what users get."
        return [Finding("model-not-checked", message, "Name the column with each row's text, with `text_column=`.")]
    drawn = corpus.draw(_OVERDRAW * BATCH, seed)
    pairs = with_text(corpus, [row for row in drawn if abs(row.value).sum()], column)[:BATCH]
    again = embed([text for _, text in pairs])
    _require_the_width(corpus, embedder, again)
    held = dense([row for row, _ in pairs])
    own = apart(held, again)
    unlike = own > surely_apart(held)
    if 2 * unlike.sum() >= len(pairs):
        raise Refusal(
            "wrong-model",
            f"{embedder.name} does not give the stored vectors: of {len(pairs)} rows embedded again from {column}, "
            f"{unlike.sum()} differ, and the median cosine to the stored vector is {1 - np.median(own):.2f}.",
            "Use the model that embedded the rows, and name the very text that it was given. If it treats questions "
            "and rows differently, as by a prefix, it cannot be checked: leave `text_column=` out.",
        )
    findings = of_lengths(corpus.metric, float(np.median(norms(again) / norms(held))))
    if not unlike.any():
        return findings
    names = ", ".join([row.name for (row, _), differs in zip(pairs, unlike, strict=True) if differs][:_ROWS_NAMED])
    message = f"{unlike.sum()} of {len(pairs)} rows embedded again from {column} do not match their vector ({names})."
    return [*findings, Finding("stale-embeddings", message, "Their text may have changed since. Embed them again.")]


def with_text(corpus: Corpus, drawn: Sequence[Row], column: str) -> list[tuple[Row, str]]:
    cells = zip(drawn, corpus.cells([row.id for row in drawn], column), strict=True)
    if not (pairs := [(row, text) for row, text in cells if isinstance(text, str) and text.strip()]):
        cause = f"none of {len(drawn)} rows drawn has text in {column}."
        raise ArgumentError("text_column", f"{cause} Name the column or field that was embedded.")
    return pairs


def dense(rows: Sequence[Row]) -> Rows:
    return np.array([row.value.toarray()[0] if is_sparse(row.value) else row.value for row in rows])


def apart(these: Rows, those: Rows) -> Floats:
    """The cosine distance of each pair."""
    return np.asarray(1 - np.einsum("ij,ij->i", _unit(these), _unit(those)))


def surely_apart(held: Rows) -> float:
    """The cosine distance beyond which two vectors are not of one text and model, judging by these few rows."""
    stored = _unit(held)
    between = (1 - stored @ stored.T)[np.triu_indices(len(held), 1)]
    return max(_ROUNDING, _SAME * float(np.median(between)) if len(between) else 0)


def of_lengths(metric: Metric | None, ratio: float) -> list[Finding]:
    """Cosine and the inner product rank alike whatever the query's length."""
    if metric not in (Metric.L2, Metric.L1) or abs(ratio - 1) <= _SAME_LENGTH:
        return []
    message = f"The model is the rows', but its vectors are {ratio:.2g} times as long, which matters under {metric}."
    return [Finding("lengths-differ", message, "If the application normalises its queries, have `embed=` do so too.")]


def _unit(vectors: Rows) -> Floats:
    return np.asarray(vectors / norms(vectors)[:, None].clip(1e-300))
