"""An application's logged searches, sorted into shapes; and the recall of them all."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from asktwice.measure.results import RecallResult
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.sent import Logged
from asktwice.model.verdict import Finding
from asktwice.scoring.interval import Interval, mean_interval
from asktwice.stores.protocol import Scope, Shape
from asktwice.stores.store import Store

DEFAULT_SEARCHES = 2000
# With more than this share of the searches unmeasured, the rest cannot keep a contract for them all.
_MOST_LEFT_OUT = 0.1
_NO_LOSS = ("not-a-search", "failed")  # leaving these out hides no answer that a user got
Kind = TypeVar("Kind", bound=RecallResult)


@dataclass(frozen=True)
class Traffic:
    logged: Logged
    shapes: Sequence[Shape]
    left_out: Mapping[str, int]  # of the whole log: estimated, where only the sample shows the reason
    findings: Sequence[Finding]

    def share(self, shape: Shape) -> float:
        own = sum(len(one.searches) for one in self.shapes if one.is_like(shape))
        return own / max(sum(len(one.searches) for one in self.shapes), 1)

    @property
    def is_partial(self) -> bool:
        harmless = sum(self.left_out.get(reason, 0) for reason in _NO_LOSS)
        return sum(self.left_out.values()) - harmless > _MOST_LEFT_OUT * (self.logged.searches - harmless)


@dataclass(frozen=True)
class TrafficSummary:
    """docs/traffic.md describes the fields."""

    searches: int
    measured: int
    distinct: int
    left_out: Mapping[str, int]
    recall: Interval | None
    is_of_all: bool = field(default=True, repr=False)  # or nearly
    is_unsettled: bool = field(default=False, repr=False)


def read_traffic(
    store: Store, paths: Sequence[str], scope: Scope, size: int, seed: int, progress: Progress, after: str = ""
) -> Traffic:
    logged = store.logged(paths, size, seed, after, progress)
    progress.start("Reading the searches")
    legible = [
        sent for sent in logged.sample if not any("\ufffd" in text for text in (sent.text, *sent.parameters) if text)
    ]
    shapes, reasons = store.shapes(legible, scope)
    if garbled := len(logged.sample) - len(legible):
        remedy = "Name the database's encoding, as in `encoding='latin1'`."
        reasons = [*reasons, (Finding("garbled", "hold text that is not in the log's encoding", remedy), garbled)]
    left_out, findings = Counter(logged.left_out), [*logged.doubts, *logged.findings]
    scale = (logged.searches - left_out.total()) / max(len(logged.sample), 1)
    for reason, count in reasons:
        left_out[reason.code] += (estimate := round(count * scale))
        message = f"{'About ' * (scale > 1)}{estimate:,} of the searches {reason.message}, so they are left out."
        findings.append(replace(reason, message=message))
    return Traffic(logged, shapes, dict(left_out), findings)


def shapes_to_replay(traffic: Traffic, names: Sequence[str], store: Store) -> Sequence[Shape]:
    """All, or those that search the named tables or columns, or the tables of the named indexes."""
    if not traffic.shapes:
        message = f"None of the {traffic.logged.searches:,} logged searches can be asked again."
        raise Refusal("nothing-to-replay", message, "The other findings say why.")
    if not names:
        return traffic.shapes
    indexes = {index.index: index.table for index in store.indexes()}

    def is_named(shape: Shape) -> bool:
        own = [
            shape.rows.table,
            shape.rows.index,
            *(index for index, table in indexes.items() if table == shape.rows.table),
        ]
        return any(f".{one}".replace('"', "").endswith(f".{name}".replace('"', "")) for one in own for name in names)

    if not (shapes := list(filter(is_named, traffic.shapes))):
        searched = ", ".join(dict.fromkeys(shape.rows.index for shape in traffic.shapes))
        raise ArgumentError("index", f"no logged search reads {', '.join(names)}. They read {searched}.")
    return shapes


def without_empty_shapes(results: list[Kind]) -> tuple[list[Kind], list[Finding]]:
    """A few searches whose filters match no row are ordinary traffic, and no reason to refuse the run."""
    empty = [one for one in results if not one.recall and [f.code for f in one.findings[:1]] == ["no-neighbours"]]
    if not 0 < (share := sum(one.share or 0 for one in empty)) <= _MOST_LEFT_OUT:
        return results, []
    message = f"{share:.1%} of the searches are of shapes whose filters match no row today, so they have no recall."
    return [one for one in results if not any(one is other for other in empty)], [Finding("no-neighbours", message)]


def summarise_traffic(traffic: Traffic, results: Sequence[RecallResult]) -> TrafficSummary:
    parts = [(one.share, one.queries, one._recalls) for one in results if one.share and one._recalls is not None]
    recall = None
    if judged := [(share * len(recalls) / asked, recalls) for share, asked, recalls in parts if len(recalls)]:
        weights = np.array([weight / len(recalls) for weight, recalls in judged])
        if np.allclose(weights, weights[0], atol=0):
            recall = mean_interval(np.concatenate([recalls for _, recalls in judged]))
        else:  # the budget cut some shape's sample, and it still counts for its share
            intervals = [list(vars(mean_interval(recalls, 0.05 / len(judged))).values()) for _, recalls in judged]
            recall = Interval(*np.average(intervals, axis=0, weights=[weight for weight, _ in judged]).tolist())
    return TrafficSummary(
        searches=traffic.logged.searches,
        measured=sum(asked for _, asked, _ in parts),
        distinct=len({sent for shape in traffic.shapes for sent in shape.searches}),
        left_out=traffic.left_out,
        recall=recall,
        is_of_all=not traffic.is_partial and sum(share for share, _, _ in parts) >= 1 - _MOST_LEFT_OUT,
        is_unsettled=any(result.at_least is not None for result in results) and traffic.is_partial,
    )
