"""A column that a benchmark publishes in a file beside its vectors: big-ann's tags and VectorDBBench's labels."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from asktwice.files.chunk import UNNAMED, WHOLE, Chunk, Part, Role, reading
from asktwice.files.objects import File
from asktwice.files.sparse import read_csr
from asktwice.model.errors import InputError

TAGS, LABELS, ID = "tags", "labels", "id"
TRAIN = re.compile(r"(shuffle_)?train(?:-\d+-of-(\d+))?\.parquet")
LABELS_FILE = "scalar_labels.parquet"
# The filter track has 100,000 filters, and a mask takes a byte for each of them and each row of a chunk.
_TAGGED_ROWS = 2048


def tags_file(vectors: Path) -> Path:
    """base.10M.u8bin has base.metadata.10M.spmat."""
    return vectors.with_name(
        re.sub(
            r"\b(base|query)\.",
            r"\1.metadata.",
            re.sub(r"\.[^.]*(\.crop_nb_\d+)?$", ".spmat", vectors.name, count=1),
            count=1,
        )
    )


def sidecar_of(path: File) -> Path | None:
    if not isinstance(path, Path):
        return None
    if TRAIN.fullmatch(path.name):
        return labels if (labels := path.with_name(LABELS_FILE)).is_file() else None
    return tags if ".metadata." in (tags := tags_file(path)).name and tags != path and tags.is_file() else None


def with_sidecar(sidecar: Path, read: Callable[[Part], Iterator[Chunk]], part: Part) -> Iterator[Chunk]:
    """The chunks that `read` gives, with the sidecar's column if that is wanted."""
    name = LABELS if sidecar.name == LABELS_FILE else TAGS
    if part.only is not None and name not in part.only:
        yield from read(part)
    elif name == LABELS:
        for chunk in read(replace(part, only=part.only and (*part.only, ID))):
            yield replace(chunk, columns=chunk.columns | {LABELS: _labels(sidecar, chunk)})
    else:
        for chunk in read(part):
            for at in range(0, chunk.rows, _TAGGED_ROWS):
                rows = Part(chunk.first + at, chunk.first + min(at + _TAGGED_ROWS, chunk.rows))
                tags = read_tags(sidecar, chunk.path, chunk.edges[-1], rows)
                columns = {column: cells[at : at + _TAGGED_ROWS] for column, cells in chunk.columns.items()}
                yield replace(chunk, first=rows.start, rows=len(tags), columns=columns | {TAGS: tags})


def read_tags(path: Path, vectors: File, rows: int, part: Part = WHOLE) -> list[list[int]]:
    """A row's tags are the columns in which it has an entry."""
    tags = []
    for chunk in read_csr(path, Role.BASE, None, part):
        if chunk.edges[-1] != rows:
            cause = f"{path} has tags for {chunk.edges[-1]:,} rows, but {vectors} has {rows:,}."
            raise InputError(f"{cause} Keep the files of one edition together.")
        columns = (block := chunk.columns[UNNAMED]).indices.tolist()
        tags += [columns[start:stop] for start, stop in pairwise(block.indptr.tolist())]
    return tags


def _labels(path: Path, chunk: Chunk) -> list[Any]:
    """The label of the row with id n is the file's nth, however the rows are shuffled."""
    with reading(path):
        labels = _all_labels(path, path.stat().st_ctime_ns)
    ids = np.asarray(chunk.columns.get(ID, [None]))
    if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(labels):
        raise InputError(
            f"{path} labels the ids 0 to {len(labels) - 1:,}, and {chunk.path} has a row with no such id. "
            "Keep the files of one set together."
        )
    return list(labels.take(ids).dictionary_decode().to_pylist())


@lru_cache(1)
def _all_labels(path: Path, edition: int) -> Any:
    import pyarrow as pa
    from pyarrow import parquet

    with reading(path, pa.ArrowException):
        table = parquet.read_table(path, read_dictionary=[LABELS])
    if LABELS not in table.column_names:
        raise InputError(f"{path} has no column {LABELS!r}. Rename the column, or move the file away.")
    if ID in table.column_names and not np.array_equal(table[ID], np.arange(len(table))):
        raise InputError(f"{path} is not in the order of its ids, by which VectorDBBench looks a label up. Sort it.")
    return table[LABELS].combine_chunks().dictionary_encode()
