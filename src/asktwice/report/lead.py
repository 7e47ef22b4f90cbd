"""Which result is the worst, and what to say of it first."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from asktwice.model.verdict import Finding, Verdict
from asktwice.report.blocks import Lead
from asktwice.report.words import asked, figure, source, span, title, verdict_word
from asktwice.scoring.result import Result

Kind = TypeVar("Kind", bound=Result)

_SOUND = 0.9  # where nothing is promised
_LONGEST_STATEMENT = 130
# Why a result has its verdict, where its figure does not say so.
_REASONS = (
    *("lower-baseline", "baseline-cannot-alarm", "no-setting-is-enough", "part-of-the-table", "truth-corrected"),
    *("too-few-queries", "drift-unproven", "sources-disagree", "tie-sensitive", "queries-are-stored-rows", "k-changed"),
)
# What a figure should not be read without, where no cause is known.
_QUALIFIERS = (
    *("exact-plan", "queries-are-stored-rows", "store-scanned", "index-use-unproven"),
    *("poor-groups", "unknown-ids", "repeated-ids", "short-results", "not-diagnosed"),
)
_CHANGES = {
    "definition-changed": "its definition has changed",
    "index-rebuilt": "it was rebuilt",
    "role-changed": "the role has changed",
    "row-count-changed": "the number of rows has changed",
}


def is_healthy(result: Result) -> bool:
    if result.verdict is not Verdict.OK or not result.judged_recall:
        return False
    if hasattr(result, "baseline"):  # whatever else ails it was approved
        return True
    ails = any(f.role == "cause" or f.code in ("poor-groups", "search-errors") for f in result.findings)
    return not ails and (result.at_least is not None or result.judged_recall.value >= _SOUND)


def worst_first(results: Iterable[Kind]) -> list[Kind]:
    """By verdict, then by drift, then by the neighbours lost: for traffic, by a shape's part of all that are."""

    def rank(result: Result) -> tuple[int, bool, float, float]:
        lost = (1 - result.judged_recall.value if result.judged_recall else 1) * (getattr(result, "share", 1) or 1)
        return list(Verdict).index(result.verdict), is_healthy(result), getattr(result, "drift", 0) or 0, -lost

    return sorted(results, key=rank)


def lead_of(result: Result, every: Sequence[Result] = (), name: str = "") -> Lead:
    subject = (name or title(result)) + f", the worst of {len(every)} results" * (len(every) > 1)
    lines = [_figure(result)] if result.judged_recall else []
    if result.query_source == "traffic" and (statement := getattr(result, "statement", None)):
        share = getattr(result, "share", None)
        lines.insert(0, f"{f'{share:.1%} of the searches are' if share else 'The search is'}: {_gist(statement)}")
    return Lead(verdict_word(result), subject, lines, _leading(result, every))


def _gist(statement: str) -> str:
    """A framework's statements differ in their conditions, which follow a long list of columns and tables."""
    text = " ".join(statement.split())
    if len(text) > _LONGEST_STATEMENT and " WHERE " in text:
        text = "... WHERE " + re.sub(
            r'(?<![\w"])(?:[A-Za-z_]\w*|"\w+")\.(?=[A-Za-z_"])', "", text.partition(" WHERE ")[2]
        )
    return textwrap.shorten(text, _LONGEST_STATEMENT, placeholder=" ...")


def _figure(result: Result) -> str:
    codes, baseline = {finding.code for finding in result.findings}, getattr(result, "baseline", None)
    text = f"Recall@{result.k} is {span(result.judged_recall)} on {asked(result)}"
    if getattr(result, "drift", None) is not None:
        text += f", {'down from' if 'drift' in codes else 'against'} a baseline of {figure(baseline)}"
    if "contract-broken" in codes:
        text += f", which breaks the contract of {result.at_least:g}"
    elif result.at_least is not None and result.verdict is Verdict.OK:
        text += f", which keeps the contract of {result.at_least:g}"
    changes = ", and ".join(words for code, words in _CHANGES.items() if code in codes)
    return f"{text}." + f" Since the approval {changes}." * bool(changes)


def _leading(result: Result, every: Sequence[Result]) -> list[Finding]:
    findings = result.findings
    if not result.judged_recall:
        return list(findings[:1])
    reasons = [f for f in findings if result.verdict is not Verdict.OK and (f.role == "doubt" or f.code in _REASONS)]
    reasons.sort(key=lambda finding: finding.role != "doubt")
    errors = [finding for finding in findings if finding.code == "search-errors"]  # experiments leave those out
    causes = [finding for finding in findings if finding.role == "cause"]
    if not causes and result.verdict.exit_code == 1:  # they are sought on only one of an index's sources
        causes = [
            replace(finding, message=f"On {source(other)}: {finding.message}")
            for other in every
            if (title(other), other.k) == (title(result), result.k) and other.verdict.exit_code == 1
            for finding in other.findings
            if finding.role == "cause"
        ]
    return [*reasons[:1], *errors, *causes[:1]] or [f for f in findings if f.code in _QUALIFIERS][:1]
