"""What a function answered, and whether two answers are the same."""

import copy
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import islice
from typing import Any

import numpy as np

from asktwice.model.errors import InputError

_LONGEST_ITERATOR = 1_000_000


@dataclass(frozen=True)
class Raised:
    """An exception, as an answer. Two are equal if their types are."""

    type: type[BaseException]
    message: str = field(compare=False)
    origin: tuple[str, int] = field(compare=False)  # the file and line that raised it

    def __repr__(self) -> str:
        return f"raised {self.type.__name__}({self.message!r})"


def own_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise InputError(
            f"An input of type {type(value).__name__} cannot be copied ({error}), so one side could spoil it "
            "for the other. Give plain data, and build the object inside each function."
        ) from error


def ask(function: Callable[[Any], Any], question: Any) -> Any:
    try:
        answer = function(question)
        if isinstance(answer, Iterator):
            answer = list(islice(answer, _LONGEST_ITERATOR))
    except (Exception, SystemExit) as error:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        return Raised(type(error), str(error), (frame.f_code.co_filename, line))
    if inspect.iscoroutine(answer):
        answer.close()
        raise InputError("A function to compare is async. Wrap it, as in lambda x: asyncio.run(function(x)).")
    # A later call may change what this one returned. An object that equals only itself stays as it is.
    with suppress(Exception):
        if same(snapshot := copy.deepcopy(answer), answer):
            return snapshot
    return answer


def was_changed(given: Any, original: Any) -> bool:
    """False where we cannot tell, as for an object that equals only itself."""
    with suppress(Exception):
        return not same(given, original) and same(own_copy(original), original)
    return False


def _plain(value: Any) -> Any:
    """Whatever compares element by element, as nested lists. A pandas table keeps its labels."""
    kind = type(value)
    if hasattr(kind, "toarray"):
        return value.toarray().tolist()
    if not hasattr(kind, "__array__") or isinstance(value, np.generic):
        return value
    items = np.asanyarray(value).tolist()
    return ([list(axis) for axis in value.axes], items) if hasattr(kind, "axes") else items


def same(one: Any, other: Any) -> bool:
    """`==`, except that NaN equals NaN, a bool is not a number, and arrays compare as wholes."""
    if one is other:
        return True
    one, other = _plain(one), _plain(other)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if any(isinstance(one, kind) and isinstance(other, kind) for kind in (list, tuple)):
        return len(one) == len(other) and all(map(same, one, other))
    if is_dataclass(one) and type(one) is type(other):
        return all(same(getattr(one, part.name), getattr(other, part.name)) for part in fields(one) if part.compare)
    if isinstance(one, bool | np.bool_) != isinstance(other, bool | np.bool_):
        return False
    try:
        return bool(one == other or (one != one and other != other))
    except (TypeError, ValueError, ArithmeticError) as error:
        if type(one) is not type(other):  # pandas' NA against a number, say
            return False
        raise InputError(f"`==` cannot compare two of {type(one).__name__} ({error}). Say how, with `equal`.") from None
