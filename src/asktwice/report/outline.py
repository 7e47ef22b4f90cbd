"""The order of every report of results: the worst, the table, what ails, what is healthy, and the caveats once."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from asktwice.measure.results import RecallResult
from asktwice.model.sizes import format_size
from asktwice.model.verdict import Finding, Verdict
from asktwice.report.blocks import Blocks, Findings, Items, Lead, Prose, Section, Table
from asktwice.report.details import details
from asktwice.report.lead import is_healthy, lead_of, worst_first
from asktwice.report.run import Run
from asktwice.report.words import RECALL_KEY, counted, some_of, source, span, title, verdict_word
from asktwice.scoring.result import Result

Kind = TypeVar("Kind", bound=RecallResult)
Said = TypeVar("Said", bound=Hashable)


def summary(results: Sequence[Result], subject: str = "index") -> Table:
    def row(result: Result) -> Sequence[str]:
        poor = f"{result.distribution.share_below_half:.1%}" if result.distribution else "-"
        return result.index, counted(result), str(result.k), span(result.judged_recall), poor, verdict_word(result)

    header = (subject, "queries", "k", "recall [95% interval]", "poor queries", "verdict")
    return Table(header, list(map(row, results)), key=f"{RECALL_KEY} A poor query gets under half of them.")


def opening(run: Run[Any], lead: Lead | None = None) -> Lead:
    """`lead` stands in for the usual one of the worst result."""
    if not run.results:
        return Lead(run.verdict, "Nothing was measured", findings=run.findings[:1])
    if lead is None:
        lead = lead_of(worst := worst_first(run.results)[0], run.results)
        if (
            worst.judged_recall
            and hasattr(worst, "settings")
            and not (worst.at_least or lead.findings or is_healthy(worst))
        ):
            lead = replace(lead, lines=[*lead.lines, run.remedy])
    if not (traffic := run.traffic):
        return lead
    whole = "all traffic" if traffic.is_of_all else "the measured part of the traffic"
    is_said = traffic.recall is not None and run.command in ("recall", "approve", "check")
    lines = [f"Recall of {whole}: {span(traffic.recall)}."] * is_said
    if traffic.is_unsettled:
        lines.append("Too much is unmeasured for a pass, so the run is at best inconclusive.")
    verdict = run.verdict if run.verdict is not Verdict.OK else lead.verdict
    return replace(lead, verdict=verdict, lines=[*lead.lines[:2], *lines, *lead.lines[2:]])


def of_the_run(run: Run[Any], lead: Lead) -> Blocks:
    if (traffic := run.traffic) and traffic.searches:
        left_out = ", ".join(f"{count:,} ({reason})" for reason, count in traffic.left_out.items())
        yield Prose(
            f"The logs hold {traffic.searches:,} searches, and {traffic.measured:,} were measured. "
            f"The sample has {traffic.distinct:,} different ones." + f" Left out: {left_out}." * bool(left_out)
        )
    yield Findings([finding for finding in run.findings if finding not in lead.findings])


def sections(
    results: Sequence[Kind],
    lead: Lead,
    already: Collection[Finding] = (),
    is_news: Callable[[Finding], bool] | None = None,
) -> Blocks:
    """A healthy result is folded, and its findings stand outside the fold: with `is_news`, only those that are.

    Without `is_news`, the worst is open even if healthy. A finding that several have is said once.
    """
    ranked = worst_first(results)
    folded = [result for result in ranked[is_news is None :] if is_healthy(result)]

    def stands_out(result: RecallResult) -> list[Finding]:
        return [f for f in result.findings if not (is_news and result in folded) or is_news(f)]

    holders = _holders(ranked, stands_out)
    apart = {
        finding: own
        for finding, own in holders.items()
        if finding not in already and (len(own) > 1 or own[0] in folded)
        if finding not in lead.findings or {title(one) for one in own} != {title(ranked[0])}
    }
    said = {*already, *apart}
    for result in ranked:
        own = [f for f in result.findings if f not in said and (f not in lead.findings or result in folded)]
        if result not in folded and (result.recall or own):
            yield Section(_name(result), details(result, own), verdict_word(result))
    if apart:
        named = [replace(f, message=_of(own, results) + f.message) for f, own in apart.items()]
        yield Section("Other findings", [Findings(named)])
    for result in folded:
        inside = details(result, [finding for finding in result.findings if finding not in said])
        yield Section(_name(result), inside, verdict_word(result), is_folded=True, in_terminal=False)


def caveats(results: Sequence[RecallResult]) -> Items:
    measured = [result for result in results if result.recall]
    notes = [_of(own, measured) + note for note, own in _holders(measured, lambda result: result.notes).items()]
    if seeds := dict.fromkeys(str(result.seed) for result in measured):
        notes.append(f"Seed {', '.join(seeds)}.")
    return Items("About these figures", [(note, ()) for note in notes])


def estimates(run: Run[Any]) -> Blocks:
    """Of a dry run, in which only a refusal is a result."""
    for result in run.measured:
        yield lead_of(result)
    sizes = {title(result): result.scan_bytes or 0 for result in run.results}
    yield Prose(f"A dry run: nothing was measured. It would read about {format_size(sum(sizes.values()))} in all.")


def _name(result: RecallResult) -> str:
    return f"{title(result)}, on {source(result)}" if result.share is None else title(result)


def _holders(results: Sequence[Kind], read: Callable[[Kind], Sequence[Said]]) -> dict[Said, list[Kind]]:
    holders: dict[Said, list[Kind]] = {}
    for result in results:
        for one in dict.fromkeys(read(result)):
            holders.setdefault(one, []).append(result)
    return holders


def _of(some: Sequence[RecallResult], every: Sequence[RecallResult]) -> str:
    """Whom something is about, unless that is all."""
    if len(some) == len(every):
        return ""
    names = (title(one) if all(r in some for r in every if title(r) == title(one)) else _name(one) for one in some)
    return f"For {some_of(list(dict.fromkeys(names)))}: "
