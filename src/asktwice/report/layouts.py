"""Each command's report. Its module is imported only when it is needed, as its job is."""

from pkgutil import resolve_name
from typing import Any

from asktwice.report.blocks import Blocks
from asktwice.report.outline import estimates
from asktwice.report.run import Run
from asktwice.report.terminal import show

_LAYOUTS = {
    "recall": "recall:of_recall",
    "approve": "guard:of_approval",
    "check": "guard:of_check",
    "history": "guard:of_history",
    "tune": "tune:of_tuning",
    "advise": "advise:of_advice",
    "diff": "diff:of_diff",
    "bench": "bench:of_bench",
}


def blocks_of(run: Run[Any]) -> Blocks:
    if len(run.measured) < len(run.results) and run.command != "bench":  # whose dry run lists its statements
        return estimates(run)
    blocks: Blocks = resolve_name(f"{__package__}.{_LAYOUTS[run.command]}")(run)
    return blocks


def print_run(run: Run[Any]) -> None:
    show(blocks_of(run))
