"""Shapes of traffic share the defaults of a role or a database, so the remedy for one must not undo another's."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from asktwice.measure.results import RecallResult
from asktwice.model.verdict import Finding

R = TypeVar("R", bound=RecallResult)

_A_DEFAULT = re.compile(r"^(?P<setter>ALTER .* SET (?P<name>\S+)) = (?P<value>\d+|\w+_order);$", re.MULTILINE)


def _effort(value: str) -> int:
    return int(value) if value.isdigit() else int(value == "relaxed_order")


def raising(statements: Iterable[str]) -> Callable[[str], str]:
    """What gives each default in a text the highest value that any of these gives it."""
    found = sorted((one for text in statements for one in _A_DEFAULT.finditer(text)), key=lambda m: _effort(m["value"]))
    highest = {one["setter"]: one[0] for one in found}
    return lambda text: _A_DEFAULT.sub(lambda one: highest.get(one["setter"], one[0]), text)


def with_shared_remedies(results: Sequence[R]) -> list[R]:
    raised = raising(finding.remedy for result in results for finding in result.findings)

    def shared(finding: Finding) -> Finding:
        if (remedy := raised(finding.remedy)) == finding.remedy:
            return finding
        return replace(finding, message=f"{finding.message} Another search needs more of this default.", remedy=remedy)

    return [replace(result, findings=tuple(map(shared, result.findings))) for result in results]


def lowering_none(statements: str, current: Mapping[str, int]) -> str:
    """With a SET LOCAL in place of each that would lower a default."""

    def rewritten(one: re.Match[str]) -> str:
        is_lower = one["value"].isdigit() and int(one["value"]) < current.get(one["name"], 0)
        local = f"SET LOCAL {one['name']} = {one['value']};  -- in the application, for this search alone"
        return local if is_lower else one[0]

    return _A_DEFAULT.sub(rewritten, statements)
