"""Put the same inputs to a subject and a reference."""

import functools
import inspect
import reprlib
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import hypothesis
import numpy as np
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from asktwice.differ.answers import Raised, ask, own_copy, same, was_changed
from asktwice.differ.smaller import smaller
from asktwice.model.errors import InputError

_MOST_KINDS = 5
_SHRINK_CALLS = 500
_SHOWN = 10
_EXHAUSTED = object()

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200
_brief.maxlist = _brief.maxtuple = _brief.maxdict = 20


@dataclass(frozen=True)
class Divergence:
    input: Any  # shrunk
    subject: Any  # its answer to `input`: a value, or Raised
    reference: Any
    original: Any  # the input as it was first met
    gap: float | None = None  # under a measure

    def __str__(self) -> str:
        lines = [f"{name:>11}: {_brief.repr(getattr(self, name))}" for name in ("input", "subject", "reference")]
        return "\n".join(lines if self.gap is None else [*lines, f"{'gap':>11}: {self.gap:g}"])


@dataclass(frozen=True, repr=False)
class Comparison:
    """True when the two sides agreed, so `assert compare(...)` means what it says."""

    divergences: list[Divergence]
    inputs: int  # how many were put to both sides
    seed: int | None  # None for examples

    def __bool__(self) -> bool:
        return not self.divergences

    def __repr__(self) -> str:
        seed = "" if self.seed is None else f" (seed {self.seed})"
        head = f"Divergences: {len(self.divergences):,} in {self.inputs:,} inputs{seed}."
        return "\n\n".join([head, *map(str, self.divergences[:_SHOWN])])


def compare(
    subject: Callable[[Any], Any],
    reference: Callable[[Any], Any],
    inputs: Iterable[Any] | SearchStrategy[Any],
    *,
    equal: Callable[[Any, Any], bool] | None = None,
    measure: Callable[[Any, Any], float] | None = None,
    tolerance: float = 0.0,
    max_examples: int = 500,
    shrink: bool = True,
    seed: int = 0,
) -> Comparison:
    """Call both functions on their own copy of each input, and return the inputs on which they differ.

    `inputs` is examples or a Hypothesis strategy, from which `max_examples` are drawn. Answers agree when
    they are equal, when `equal(subject's, reference's)` is true, or when the distance `measure` gives is at
    most `tolerance`. An exception is an answer, and agrees only with one of its own type.
    """
    if not (callable(subject) and callable(reference)):
        raise InputError("The subject and the reference must be functions of one input. Pass them uncalled.")
    if _one_function(subject, reference):
        raise InputError("The reference is the subject, so they cannot differ. Give an independent implementation.")
    if (equal and measure) or (tolerance and not measure) or not tolerance >= 0:
        raise InputError("Give either `equal`, or `measure` with a `tolerance` of 0 or more.")
    pair = _Pair(subject, reference, equal or same, measure, tolerance)
    if isinstance(inputs, SearchStrategy):
        found = _search(pair, inputs, max_examples, shrink, seed) if max_examples > 0 else []
        result = Comparison(found, pair.asked, seed)
    elif isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes):
        found = [divergence for example in inputs if (divergence := pair.ask(example))]
        result = Comparison(found, pair.asked, None)
        if shrink:
            found[:_SHOWN] = [_shrink(pair, divergence) for divergence in found[:_SHOWN]]
    else:
        raise InputError(f"The inputs are a {type(inputs).__name__}. Give a list of examples, or a strategy.")
    if not pair.asked:
        raise InputError("There were no inputs, so nothing was compared. Give at least one.")
    if not found and not pair.answered:
        raise InputError(
            f"On every input both sides {pair.last_error!r}, so no value was compared. "
            "Each is called with one argument; check that, and give some inputs that they accept."
        )
    if not found and pair.changed_input and not pair.returned_value:
        raise InputError(
            "Both sides return None and leave their work in the input, so no value was compared. "
            "Wrap each in a function that returns the input."
        )
    return result


@dataclass
class _Pair:
    subject: Callable[[Any], Any]
    reference: Callable[[Any], Any]
    equal: Callable[[Any, Any], bool]
    measure: Callable[[Any, Any], float] | None
    tolerance: float
    asked: int = 0
    answered: bool = False
    returned_value: bool = False
    changed_input: bool = False
    last_error: Raised | None = None

    def ask(self, question: Any) -> Divergence | None:
        self.asked += 1
        copies = own_copy(question), own_copy(question)
        ours, theirs, gap = ask(self.subject, copies[0]), ask(self.reference, copies[1]), None
        self.returned_value |= any(not (answer is None or isinstance(answer, Raised)) for answer in (ours, theirs))
        if not (self.returned_value or self.changed_input):
            self.changed_input = any(was_changed(given, question) for given in copies)
        if isinstance(ours, Raised) or isinstance(theirs, Raised):
            agree = type(ours) is type(theirs) and ours == theirs
            self.last_error = ours if agree else self.last_error
        elif self.measure:
            gap = _distance(self.measure(ours, theirs))
            self.answered, agree = True, abs(gap) <= self.tolerance  # so NaN diverges
        else:
            self.answered, agree = True, _agreement(self.equal(ours, theirs))
        if agree:
            return None
        kept = own_copy(question)
        return Divergence(kept, ours, theirs, kept, gap)


def _distance(gap: Any) -> Any:
    if isinstance(gap, bool | np.bool_):
        raise InputError("`measure` returned a bool where a distance is due. Pass that function as `equal`.")
    if not hasattr(gap, "__abs__") or np.ndim(gap):
        raise InputError(f"`measure` returned a {type(gap).__name__}. Return one number, such as the largest gap.")
    return gap


def _agreement(said: Any) -> bool:
    """Taken for its truth, a distance would pass every wrong answer, and an assertion's None fail every right one."""
    if not (isinstance(said, bool) or (hasattr(said, "__array__") and np.asarray(said).dtype == bool)):
        raise InputError(
            f"`equal` returned a {type(said).__name__}. Return True or False, or pass a distance as `measure`."
        )
    return bool(np.asarray(said).all())


def _kind(divergence: Divergence) -> tuple[object, ...]:
    """Shrinking stays within a kind, so that a wrong value is never traded for some unrelated crash."""
    answers = divergence.subject, divergence.reference
    return tuple((answer.type, answer.origin) if isinstance(answer, Raised) else None for answer in answers)


def _shrink(pair: _Pair, divergence: Divergence) -> Divergence:
    limit = pair.asked + _SHRINK_CALLS
    candidates = smaller(divergence.input)
    while pair.asked < limit and (candidate := next(candidates, _EXHAUSTED)) is not _EXHAUSTED:
        with suppress(Exception):  # the caller's measure need not cope with inputs that we made up
            if (found := pair.ask(candidate)) and _kind(found) == _kind(divergence):
                divergence = replace(found, original=divergence.original)
                candidates = smaller(candidate)
    return divergence


class _DivergedError(Exception):
    pass


def _search(pair: _Pair, strategy: SearchStrategy[Any], examples: int, shrink: bool, seed: int) -> list[Divergence]:
    """One divergence of each kind: search again, ignoring the known kinds, until nothing new turns up."""
    found: dict[object, Divergence] = {}
    met: list[Divergence] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        phases=[hypothesis.Phase.generate, *([hypothesis.Phase.shrink] if shrink else [])],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def look(question: Any) -> None:
        divergence = pair.ask(question)
        if divergence and _kind(divergence) not in found and (not met or _kind(divergence) == _kind(met[0])):
            met.append(divergence)
            raise _DivergedError

    while len(found) < _MOST_KINDS:
        # A side with state may not diverge twice. What was seen once still happened.
        with suppress(_DivergedError, Flaky, Unsatisfiable):
            look()
        if not met:
            break
        found[_kind(met[0])] = replace(met[-1], original=met[0].original)
        met.clear()
    return list(found.values())


def _one_function(one: Any, other: Any) -> bool:
    """Whether both are the same code over the same state. A cache around a function is another function."""
    ours, theirs = _identity(one), _identity(other)
    return len(ours) == len(theirs) and all(a is b for a, b in zip(ours, theirs, strict=True))


def _identity(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        keywords = [part for item in sorted(function.keywords.items()) for part in item]
        return [*_identity(function.func), *function.args, *keywords]
    if inspect.ismethod(function):
        return [function.__func__, function.__self__]
    if inspect.isbuiltin(function):
        return [function.__self__, sys.intern(function.__name__)]
    if inspect.isfunction(function):
        state = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [function.__code__, function.__globals__, *state, *defaults]
    return [function]
