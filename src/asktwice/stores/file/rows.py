"""A file's rows as a collection's. It is read once, into temporary files, since few formats can fetch a row."""

import itertools
import json
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files.base import ID_COLUMNS
from asktwice.files.chunk import PANDAS_INDEX, Chunk
from asktwice.files.columns import as_list, named, vector_columns, vectors_of
from asktwice.files.fields import Fields, cells_at
from asktwice.files.formats import locate
from asktwice.files.memory import InMemory
from asktwice.files.shards import FileSet, head_of
from asktwice.filters import Filter
from asktwice.filters.evaluate import MISSING
from asktwice.model.cells import as_text, comparable
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import group_of, keys_of, values_of
from asktwice.model.metric import Metric
from asktwice.model.vectors import Vectors, is_sparse, norms
from asktwice.stores.collection.keys import ids_of
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Key, Records, RowSource
from asktwice.stores.corpus import Export, Exported

# Between rows whose lengths are this near 1, the three usual metrics agree to within rounding.
_UNIT = 1e-5
# The fields of a record: whether `where` keeps it, and under GROUP its text for each key of `per`.
# Beside them are those that the queries' own filters read.
KEPT, GROUP = "kept", "group"
_WHOLE = re.compile(r"0|[1-9][0-9]{0,17}")


class Head:
    """What the first rows say."""

    def __init__(self, source: str | InMemory) -> None:
        self.source, self.files = source, locate(source)
        if (chunk := next(filter(None, (head_of(file, None) for file in self.files)), None)) is None:
            raise InputError(f"{source} holds no rows. Give a file with a vector in each.")
        self.chunk, self.vector_columns = chunk, vector_columns(chunk)
        if not self.vector_columns:
            listed = ", ".join(map(repr, chunk.columns))
            raise InputError(f"{source} has no vectors in its columns ({listed}). Write each as [1,2,3].")

    def vectors(self, column: str) -> Vectors:
        if is_sparse(vectors := vectors_of(self.chunk, column, None)):
            raise InputError(f"{self.source} holds sparse vectors, which only Postgres can supply. Load them there.")
        return vectors

    def id_column(self, preferred: Sequence[str] = ()) -> str | None:
        """None leaves the rows their numbers."""
        found = named(self.chunk.columns, (*(name.lower() for name in preferred), *ID_COLUMNS))
        if found is None and PANDAS_INDEX in self.chunk.columns:
            raise InputError(
                f"{self.source} has no id column, and a pandas index that is not its row numbers, so an id could "
                "mean either. Add a column called id."
            )
        return found


def path_to(name: str, chunk: Chunk) -> tuple[str, ...]:
    return (name,) if name in chunk.columns else tuple(name.split("."))


def require_unit(vectors: Vectors) -> None:
    lengths = norms(vectors)
    if vectors.dtype.kind != "f" or (np.abs(lengths[lengths > 0] - 1) > _UNIT).any():
        raise ArgumentError(
            "metric",
            "the rows are not all of length 1, to within 0.00001, so the metrics disagree about what is nearest. "
            f"Give the one that the search ranks by: {', '.join(Metric)}.",
        )


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Cannot keep a working copy of the rows: {error}. Point TMPDIR at a disk with room."
        ) from None


def _key(label: str) -> Key:
    return int(label) if _WHOLE.fullmatch(label) else label


class FileRows(RowSource):
    has_snapshot = True

    def __init__(
        self,
        head: Head,
        column: str,
        key: str | None,
        metric: Metric | None,
        where: str | None = None,
        per: str | None = None,
    ) -> None:
        """With no `metric`, the rows must all have length 1."""
        self._files = FileSet(head.files, None if head.chunk.main else column, has_ids=bool(key))
        self._first = head.chunk
        self._key, self._where, self._per, self._must_be_unit = key, where, per, metric is None
        self.metric, self.key_name = metric or Metric.COSINE, key or "number"
        self.example = self._as_stored(head.vectors(column)[:1], head.chunk)[0]
        self.size = sum(stamp.size for stamp in self._files.stamps)
        self.rows_read = 0
        self.groups: dict[str, dict[str, Any]] = {key.name: {} for key in keys_of(per)}  # each key's values, by text
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()

    def _as_stored(self, vectors: Vectors, chunk: Chunk) -> NDArray[Any]:
        if is_sparse(vectors):
            raise chunk.fault(0, "sparse and dense vectors are mixed. Write them all one way.")
        if not self.metric.on_bits:
            with np.errstate(over="ignore"):
                stored: NDArray[Any] = vectors.astype(np.float32, copy=False)
            if vectors.itemsize > 4 and not (finite := np.isfinite(stored).all(axis=1)).all():
                raise chunk.fault(int(finite.argmin()), "the vector holds a number too large for float32. Rescale.")
            return stored
        if vectors.dtype == np.uint8:
            return np.unpackbits(vectors, axis=1) > 0
        if not np.isin(vectors, (0, 1)).all():
            raise ArgumentError("metric", f"{chunk.path} does not hold bits, so it has no {self.metric} distance.")
        return np.asarray(vectors, bool)

    @cached_property
    def _copy(self) -> tuple[sqlite3.Connection, IO[bytes]]:
        (shard,) = self._files.shards()
        fields = Fields(shard, self._where, self._per)
        with _room_on_disk():
            table = self._opened.enter_context(closing(sqlite3.connect("")))
            file = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            table.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, label TEXT UNIQUE, kept INT, grp TEXT, own)")
            for at, vectors, chunk in shard.vectors(None, others=True):
                file.write(self._as_stored(vectors, chunk).tobytes())
                if self._must_be_unit:
                    require_unit(vectors)
                self._insert(table, at.number, chunk, fields)
                self.rows_read = at.number + chunk.rows
        self._files.require_unchanged()
        return table, file

    def keep_fields(self, own: Sequence[tuple[str, Filter]]) -> None:
        """Read the file again, for what these queries' filters need of each row."""
        (shard,), table = self._files.shards(), self._copy[0]
        fields = Fields(shard, None, None, own)
        with _room_on_disk():
            for at, _, chunk in shard.vectors(None, others=True):
                payloads = zip(map(json.dumps, fields.payloads(chunk)), itertools.count(at.number))
                table.executemany("UPDATE rows SET own = ? WHERE number = ?", payloads)
        self._files.require_unchanged()

    def cells(self, keys: Sequence[Key], column: str) -> list[object]:
        """From the file, since the working copy has only what filters need."""
        (shard,), execute = self._files.shards(), self._copy[0].execute
        numbers = [execute("SELECT number FROM rows WHERE label = ?", (str(key),)).fetchone()[0] for key in keys]
        found: dict[int, object] = {}
        for at, _, chunk in shard.vectors(None, others=True):
            if wanted := [number for number in numbers if 0 <= number - at.number < chunk.rows]:
                cells = cells_at(chunk, path_to(column, chunk))
                found |= {number: cells[number - at.number] for number in wanted}
        return [found.get(number) for number in numbers]

    def export(self, spare_key: str | None) -> Export:
        """From the file, which may have keys that the working copy would refuse."""
        name = self._key or (spare_key if spare_key in self._first.columns else None)
        return Export([name] if name else [], self.size, self._exported(name), untyped=self._first.untyped)

    def _exported(self, name: str | None) -> Iterator[Exported]:
        (shard,) = self._files.shards()
        for at, vectors, chunk in shard.vectors(None, others=True):
            own = cells_at(chunk, path_to(self._key, chunk)) if self._key else range(at.number, at.number + chunk.rows)
            labels = cells_at(chunk, (name,)) if name and not self._key else own
            stored, columns = self._as_stored(vectors, chunk), chunk.columns
            for start in range(0, chunk.rows, ROWS_A_PAGE):
                page = slice(start, start + ROWS_A_PAGE)
                keys = [_key(str(as_text(cell))) for cell in own[page]]
                rows = zip(*(as_list(cells[page]) for cells in columns.values()), strict=True)
                fields = [dict(zip(columns, row, strict=True)) for row in rows] or [{}] * len(keys)
                named = [None if label is MISSING else label for label in labels[page]]
                yield Exported(named, ids_of(keys).tolist(), keys, stored[page], fields)
        self._files.require_unchanged()

    def _insert(self, table: sqlite3.Connection, first: int, chunk: Chunk, fields: Fields) -> None:
        numbers = range(first, first + chunk.rows)
        cells = cells_at(chunk, path_to(self._key, chunk)) if self._key else numbers
        labels = [None if cell is MISSING else as_text(cell) for cell in cells]
        if None in labels:
            raise chunk.fault(labels.index(None), f"it has no {self._key}. Give every row one.")
        kept, groups = fields.kept(chunk).tolist(), list(map(self._group, fields.groups(chunk)))
        try:
            rows = zip(numbers, labels, kept, groups, strict=True)
            table.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, NULL)", rows)
        except sqlite3.IntegrityError:
            offset = table.total_changes - first
            cause = (
                f"an earlier row has the {self._key} {labels[offset]!r} too, so an id would not say which row it is."
            )
            raise chunk.fault(offset, f"{cause} Keep one, or name a column of unique ids with `key=`.") from None

    def _group(self, values: Sequence[Any]) -> str | None:
        texts = [as_text(comparable(value)) for value in values]
        for seen, text, value in zip(self.groups.values(), texts, values, strict=True):
            if text is not None:
                seen[text] = value
        return group_of(texts)

    def count(self, filter: Filter | None = None) -> int:
        return int(self._copy[0].execute("SELECT max(number) + 1 FROM rows").fetchone()[0])

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        cursor = self._copy[0].execute("SELECT * FROM rows ORDER BY number")
        while rows := cursor.fetchmany(ROWS_A_PAGE):
            yield self._records(rows, fields, [(rows[0][0], len(rows))] if with_vectors else None)

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        execute = self._copy[0].execute
        rows = [row for key in keys for row in execute("SELECT * FROM rows WHERE label = ?", (str(key),))]
        return self._records(rows, fields, [(number, 1) for number, *_ in rows])

    def _records(self, rows: Sequence[Any], fields: Sequence[str], runs: Sequence[tuple[int, int]] | None) -> Records:
        """`runs` are the first row and the length of each run of vectors to read."""
        file, example, vectors = self._copy[1], self.example, None
        if runs is not None:
            data = bytearray()
            for first, length in runs:
                file.seek(first * example.nbytes)
                data += file.read(length * example.nbytes)
            vectors = np.frombuffer(data, example.dtype).reshape(-1, len(example))
        keys = [_key(label) for _, label, *_ in rows]
        return Records(keys, vectors, [self._payload(*row[2:]) for row in rows] if fields else None)

    def _payload(self, kept: int, group: str | None, own: str | None) -> dict[str, Any]:
        texts = () if group is None else values_of(group, len(self.groups))
        return {
            KEPT: bool(kept),
            GROUP: dict(zip(self.groups, texts, strict=False)),
            **(json.loads(own) if own else {}),
        }
