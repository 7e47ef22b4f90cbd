"""The encoding that the user declared for text files that are not Unicode. It holds for one command."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from asktwice.model.errors import ArgumentError

Command = TypeVar("Command", bound=Callable[..., Any])

declared: ContextVar[str | None] = ContextVar("encoding", default=None)


def takes_encoding(command: Command) -> Command:
    """Let the command's argument `encoding` reach every file that it reads."""

    @wraps(command)
    def declaring(*arguments: Any, **options: Any) -> Any:
        name = options.get("encoding")
        try:
            "".encode("utf-8" if name is None else name)
        except (LookupError, TypeError, ValueError):
            raise ArgumentError("encoding", f"{name!r} is no encoding. Give one such as cp1251 or shift_jis.") from None
        token = declared.set(name or declared.get())
        try:
            return command(*arguments, **options)
        finally:
            declared.reset(token)

    return cast(Command, declaring)
