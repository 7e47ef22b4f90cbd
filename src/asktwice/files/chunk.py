"""What every format's reader yields, and how its faults are worded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from asktwice.files.objects import File
from asktwice.model.errors import InputError

# The name of the column in a file that does not name its own.
UNNAMED = "vector"
# What Arrow calls a pandas index that has no name.
PANDAS_INDEX = "__index_level_0__"
CHUNK_BYTES = 16 << 20
# Parsed text takes several times its own size.
CHUNK_CHARACTERS = 2 << 20


class Role(Enum):
    """What a file is read for, with the names that it goes by in a file of several arrays."""

    BASE = ("train", "base", "xb")
    QUERIES = ("test", "queries", "query", "xq")
    NEIGHBOURS = (
        *("neighbors", "neighbours", "ids", "neighbor_ids", "neighbour_ids", "neighbors_id"),
        *("neighbor_indices", "indices", "labels", "results", "result_ids", "hits", "i"),
    )
    DISTANCES = ("distances", "neighbor_distances", "scores", "similarities", "dists", "d")

    @property
    def argument(self) -> str:
        """The argument that picks its column."""
        return "query_column" if self is Role.QUERIES else "column"


@dataclass(frozen=True)
class Part:
    """Which rows of a file are wanted, and which columns. A format that cannot seek may give more columns."""

    start: int = 0
    stop: int | None = None
    only: tuple[str, ...] | None = None

    def within(self, rows: int) -> tuple[int, int]:
        return min(self.start, rows), rows if self.stop is None else min(self.stop, rows)


WHOLE = Part()


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file. A column is a list of cells, or an array with an entry a row."""

    path: File
    first: int
    rows: int
    columns: dict[str, Any]
    lines: Sequence[int] | None = None
    # Set where the format itself says which column holds the vectors.
    main: str | None = None
    notes: tuple[str, ...] = ()
    # Where the format can seek: the rows that it can start from at no cost, ending with the file's length.
    edges: Sequence[int] = ()
    untyped: bool = False  # every cell is text, as in CSV
    gap: int | None = None  # the line of an empty row, with data below it, that was passed over

    def since(self, row: int) -> "Chunk":
        """Without the rows before that row of the file."""
        if (skipped := min(row - self.first, self.rows)) <= 0:
            return self
        columns = {name: cells[skipped:] for name, cells in self.columns.items()}
        lines = self.lines and self.lines[skipped:]
        return replace(self, first=self.first + skipped, rows=self.rows - skipped, columns=columns, lines=lines)

    def fault(self, offset: int, cause: str) -> InputError:
        return fault(self.path, self.first + offset, cause, self.lines[offset] if self.lines else None)


def fault(path: File, row: int, cause: str, line: int | None = None) -> InputError:
    """Rows count from 0, as ids do, and lines from 1, as editors do."""
    return InputError(f"{path}, row {row}{f' (line {line})' if line else ''}: {cause}")


def ambiguous_gap(path: object, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: the row is empty, and rows are known by their number, so those below it could be "
        "counted with it or without it. Remove it, or add a column called id."
    )


def queries_in_base(base: str, file: File) -> InputError:
    return InputError(
        f"The base {base} takes in the queries' file {file.name}. "
        "Pick the base's files with a quoted glob, such as 'base-*.parquet'."
    )


def truncated(path: File, row: int, promised: int | None = None) -> InputError:
    promise = "" if promised is None else f", though its header promises {promised:,} rows"
    return fault(path, row, f"the file is truncated here{promise}. Copy or export it again.")


def excerpt(cell: object) -> str:
    shown = repr(cell)
    return " ".join((shown if len(shown) <= 40 else f"{shown[:37]}...").split())


@contextmanager
def reading(path: File, *damage: type[Exception]) -> Iterator[None]:
    """Turn what the system, or a format's library, says of a file into one line."""
    faults: tuple[type[Exception], ...] = (OSError, *damage)
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except faults as error:
        said = " ".join(str(error).split()).rstrip(".")[:200]
        raise InputError(
            f"{path} is truncated, damaged or not of the format that its name says ({said}). Copy or export it again."
        ) from None
