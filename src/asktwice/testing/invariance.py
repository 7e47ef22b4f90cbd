"""Change the data in ways that leave every query's neighbours as they were."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats
from asktwice.testing.noise import Build, Experiment, Run, agreement, pairwise

Changed: TypeAlias = Iterator[tuple[str, Run]]

# Powers of two, which scale a float without rounding it.
_SCALES = (2.0**-10, 2.0**10)
# The shift is as long as a typical row, so squared lengths, and the rounding with them, grow by up to this.
_ROUNDING_AFTER_A_MOVE = 4
_ALONG_AXES = (
    "\nAn index that quantises along the axes changes with them by design. If so, leave rotation out of `under`."
)


def assert_invariant(
    build: Build,
    base: Any,
    queries: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    under: str | Iterable[str] | None = None,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """Fail if the answers change `under` "order", "scale", "translation", "rotation" or "sorting".

    The default is every change that the metric and the dtype allow, less sorting for an approximate index: a
    healthy graph suffers from it. `build(vectors)` returns a search function, or an object with a `search`
    method. An approximate index may change as much as its own rebuilds do.
    """
    __tracebackhide__ = True
    trial = Experiment(build, base, queries, k, metric, exact, batched, seed)
    movable = all(side.dtype in (np.float32, np.float64) for side in (trial.base, trial.queries))
    allowed = ("order", "sorting", *(_PRESERVING.get(trial.metric, ()) if movable else ()))
    if under is None:
        under = [change for change in allowed if exact or change != "sorting"]
    changes = [under] if isinstance(under, str) else list(under)
    if not changes or set(changes) - set(allowed):
        raise InputError(
            f"under={under!r} is not a change that preserves {trial.metric} neighbours of {trial.base.dtype} vectors. "
            f"Use one of: {', '.join(allowed)}."
        )
    usual = [trial.run(np.arange(len(trial.base)))] if exact else trial.rebuilds()
    noise = pairwise(usual)
    for change in changes:
        for name, run in _CHANGES[change](trial):
            claim = f"The answers stay the same when {name}"
            if exact:
                trial.hold_equal(claim, usual[0], run, ())
            else:
                scores = np.mean([agreement(run, other) for other in usual], axis=0)
                hint = _ALONG_AXES if change == "rotation" else ""
                trial.hold(claim, scores, noise, usual[0], run, hint)
                trial.demand_substance(claim, run)


def _order(trial: Experiment) -> Changed:
    given = np.arange(len(trial.base))
    if trial.exact:
        yield "the rows are shuffled", trial.run(trial.shuffled())
    else:
        yield "the rows come in the given order, not shuffled", trial.run(given)
    yield "the rows are reversed", trial.run(given[::-1])


def _sorting(trial: Experiment) -> Changed:
    """Real data drifts. This is what catches an index that trains on its first rows."""
    along = trial.base @ trial.random.standard_normal(trial.base.shape[1])
    yield "the rows are sorted along one direction", trial.run(np.argsort(along, kind="stable"))


def _scale(trial: Experiment) -> Changed:
    for factor in _SCALES:
        yield f"every vector is scaled by {factor:g}", _moved(trial, partial(np.multiply, factor))


def _translation(trial: Experiment) -> Changed:
    spread = np.median(np.abs(trial.base - np.median(trial.base, axis=0)))
    shift = trial.random.normal(0, spread or trial.base.std(), trial.base.shape[1])
    yield "every vector is translated", _moved(trial, lambda vectors: vectors + shift)


def _rotation(trial: Experiment) -> Changed:
    rotation, _ = np.linalg.qr(trial.random.standard_normal((trial.base.shape[1],) * 2))
    yield "every vector is rotated", _moved(trial, lambda vectors: vectors @ rotation)


def _moved(trial: Experiment, move: Callable[[Floats], Floats]) -> Run:
    base, queries = (move(side.astype(np.float64)).astype(side.dtype) for side in (trial.base, trial.queries))
    run = trial.run(np.arange(len(base)) if trial.exact else trial.shuffled(), base, queries)
    return replace(run, tolerance=run.tolerance * _ROUNDING_AFTER_A_MOVE)


_CHANGES = {"order": _order, "sorting": _sorting, "scale": _scale, "translation": _translation, "rotation": _rotation}
_PRESERVING: Mapping[Metric, tuple[str, ...]] = {
    Metric.L2: ("scale", "translation", "rotation"),
    Metric.L1: ("scale", "translation"),
    Metric.COSINE: ("scale", "rotation"),
    Metric.IP: ("scale", "rotation"),
}
