"""Save an index, load it, and save it again."""

from collections.abc import Callable
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from asktwice.model.errors import InputError
from asktwice.testing.asking import ask, matrix, method, whole_number

_NAME = "index"


def assert_round_trip(
    index: Any, load: Callable[[str], Any], queries: Any, k: int = 10, *, batched: bool | None = None
) -> None:
    """Fail unless `load(path)` of `index.save(path)` gives the same answers, and saves the same bytes again.

    `save` may write a file, a folder, or several files beside the path.
    """
    __tracebackhide__ = True
    whole_number("k", k)
    queries = matrix(queries, "queries")
    before = ask(index, queries, k, batched)
    if not any(before):
        raise AssertionError("Nothing was checked: the index returned no rows even before it was saved.")
    with TemporaryDirectory(prefix="asktwice-") as scratch:
        first, copy, second = (Path(scratch, name) for name in ("first", "copy", "second"))
        saved = _save(index, first)
        if not any(saved.values()):
            raise AssertionError("save(path) wrote nothing at that path or beside it.")
        # Under another name, so that an engine that keeps open files by path has to read the bytes.
        loaded = load(str(copytree(first, copy) / _NAME))
        if loaded is index or loaded is None:
            given = "None" if loaded is None else "the index that was saved"
            raise InputError(f"load(path) returned {given}, so nothing would be checked. Return a new index.")
        for when, subject in (("after saving", index), ("once loaded", loaded)):
            after = ask(subject, queries, k, batched)
            if changed := [query for query, ids in enumerate(before) if ids != after[query]]:
                raise AssertionError(
                    f"The index answers {len(changed):,} of {len(before):,} queries differently {when}. Look for "
                    f"rows or search settings that are not saved.\nQuery {changed[0]}: {before[changed[0]]} became "
                    f"{after[changed[0]]}."
                )
        again = _save(loaded, second)
    for name in sorted(saved.keys() | again.keys()):
        if saved.get(name) != again.get(name):
            raise AssertionError(
                f"Saved again, {name} {_difference(saved.get(name), again.get(name))}. Look for timestamps, "
                "unordered containers, uninitialised padding, or state that loading drops."
            )


def _save(index: Any, folder: Path) -> dict[str, bytes]:
    folder.mkdir()
    method(index, "save", "path")(str(folder / _NAME))
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _difference(one: bytes | None, other: bytes | None) -> str:
    if one is None or other is None:
        return "is new" if one is None else "is missing"
    shared = min(len(one), len(other))
    unequal = np.frombuffer(one, np.uint8, shared) != np.frombuffer(other, np.uint8, shared)
    return (
        f"differs from byte {unequal.argmax() if unequal.any() else shared:,} ({len(one):,} bytes, then {len(other):,})"
    )
