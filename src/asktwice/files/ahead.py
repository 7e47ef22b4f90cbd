"""Read the next block while the caller works on this one."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

_T = TypeVar("_T")


def ahead(items: Iterable[_T]) -> Iterator[_T]:
    """The same items and the same error, in the same order, made one step early on another thread."""
    source, context = ((item,) for item in items), copy_context()

    def step() -> tuple[_T] | None:
        return context.run(lambda: next(source, None))

    try:
        with ThreadPoolExecutor(1, thread_name_prefix="asktwice-reader") as reader:
            coming = reader.submit(step)
            while made := coming.result():
                coming = reader.submit(step)
                yield made[0]
    finally:
        if isinstance(items, Generator) and not items.gi_running:  # type: ignore[attr-defined]
            items.close()
