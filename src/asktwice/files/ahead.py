"""Read the next block while the caller works on this one."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")


def ahead(items: Iterable[_T]) -> Iterator[_T]:
    """The same items and the same error, in the same order, made one step early on another thread."""
    source = ((item,) for item in items)
    try:
        with ThreadPoolExecutor(1, thread_name_prefix="asktwice-reader") as reader:
            coming = reader.submit(next, source, None)
            while made := coming.result():
                coming = reader.submit(next, source, None)
                yield made[0]
    finally:
        if isinstance(items, Generator) and not items.gi_running:  # type: ignore[attr-defined]
            items.close()
