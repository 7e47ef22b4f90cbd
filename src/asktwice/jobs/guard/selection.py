"""Which baselines a command means."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from asktwice.jobs.guard.baseline import Baseline
from asktwice.jobs.guard.state import State
from asktwice.measure.request import Source
from asktwice.model.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Whatever is left out matches every baseline."""

    indexes: Sequence[str] = ()
    k: int | None = None
    source: Source | None = None
    where: str | None = None
    per: str | None = None
    statement: str | None = None
    operator: str | None = None

    def matches(self, baseline: Baseline) -> bool:
        question = json.loads(baseline.question)
        texts = {"where": self.where, "per": self.per, "statement": self.statement, "operator": self.operator}
        return (
            (not self.indexes or any(names_index(name, own) for name in self.indexes for own in baseline.names))
            and self.k in (None, question["k"])
            and self.source in (None, baseline.source)
            and all(text is None or " ".join(text.split()) == question.get(name) for name, text in texts.items())
        )


def of_search(baselines: Sequence[Baseline], name: str) -> list[Baseline]:
    """Those of that search; or else of the only one, for which it then stands in."""
    searches = [baseline for baseline in baselines if baseline.scope.search]
    named = [baseline for baseline in searches if baseline.index == name]
    return named or (searches if len({baseline.index for baseline in searches}) == 1 else [])


def names_index(name: str, index: str) -> bool:
    """The index may be gone, so this cannot ask the store."""
    plain = index.replace('"', "")
    return index.startswith(f"{name}/") or any(
        plain == spelling or plain.endswith(f".{spelling}") for spelling in (name.replace('"', ""), name.lower())
    )


def retire(state: State, selection: Selection, note: str) -> list[Baseline]:
    """Stop watching, as when an index was dropped on purpose. History keeps the note."""
    if not note.strip():
        raise InputError("`note=` is empty. Say why the baseline is retired; history keeps it.")
    active = state.active()
    chosen = [baseline for baseline in active if selection.matches(baseline)]
    if not chosen:
        known = ", ".join(dict.fromkeys(baseline.index for baseline in active)) or "none"
        raise InputError(f"No baseline of {state.target} matches. Indexes with one: {known}.")
    state.retire(chosen, note)
    return chosen
