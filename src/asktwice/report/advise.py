"""The advice first, then the candidates that it was chosen from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from asktwice.jobs.advise.result import AdviseResult, Tried
from asktwice.report import charts, outline
from asktwice.report.blocks import Blocks, Figure, Findings, Items, Lead, Prose, Section, Table
from asktwice.report.lead import lead_of, worst_first
from asktwice.report.run import Run
from asktwice.report.words import RECALL_KEY, asked, assignments, figure, size, span, title

_HEADER = ("candidate", "recall [95% interval]", "p50 ms", "p95 ms", "size", "build", "settings", "")
_LEADING = ("part-of-the-table", "provisional")


def of_advice(run: Run[AdviseResult]) -> Blocks:
    ranked = worst_first(run.results)
    leads = list(map(_lead, ranked))
    yield (first := outline.opening(run, leads[0] if leads else None))
    for result, lead in zip(ranked, leads, strict=True):
        if result is not ranked[0]:
            yield lead
        for rewrite in result.rewrites:
            yield Prose(f"In place of\n{rewrite.statement}")
            yield Prose(f"the application must send\n{rewrite.rewritten}")
        yield Findings([finding for finding in result.findings if finding not in lead.findings])
        if result.candidates:
            yield Section(f"The candidates for {title(result)}", _candidates(result))
    yield from outline.of_the_run(run, first)
    yield outline.caveats(run.results)


def _lead(result: AdviseResult) -> Lead:
    lead = lead_of(replace(result, share=None))
    if (chosen := next((one for one in result.candidates if one.chosen), None)) is None:
        why = [finding for finding in result.findings if finding.code == "no-candidate-is-enough"]
        return replace(lead, lines=["There is no advice."], findings=why or lead.findings)
    part = f" on {result.copied_rows:,} of the {result.source_rows:,} rows" * result.partial
    verb = "Build" if not chosen.control else "Rebuild" if chosen.index_bytes and chosen.used else "Keep"
    line = (
        f"{verb}: {chosen.name}. For a contract of {result.at_least:g}, a second build{part} has recall@{result.k} "
        f"{span(result.judged_recall)} on {asked(result)}: p50 {result.p50_ms:.2f} ms, p95 {result.p95_ms:.2f} ms, "
        f"{size(result.index_bytes)}."
    )
    control = next((one for one in result.candidates if one.control and one.index_bytes), None)
    if control and control.recall_as_set:
        line += f" Today's index, rebuilt and left at today's settings, finds {figure(control.recall_as_set.value)}."
    line += " The application's query must change too, as shown below." * bool(result.rewrites)
    findings = dict.fromkeys([*lead.findings, *(finding for finding in result.findings if finding.code in _LEADING)])
    return replace(lead, lines=["\n".join([line, *result.apply])], findings=list(findings))


def _candidates(result: AdviseResult) -> Blocks:
    if numbered := [(str(at), one) for at, one in enumerate((one for one in result.candidates if one.recall), 1)]:
        yield Figure(partial(charts.trade_offs, numbered))
        key = f"{RECALL_KEY} Unbeaten: no other that keeps the contract is both faster and smaller."
        key += " New query: the application's must change." * any(one.rewrites_query for _, one in numbered)
        yield Table(_HEADER, [_cells(*row) for row in numbered], key=key)
    remarks = [
        f"Shape {number} finds {span(one.judged_recall)} on {one.queries:,} searches: {one.statement}"
        for number, one in enumerate(result.shapes, 1)
    ]
    remarks += [
        f"{one.name}: {'' if one.recall else one.status.replace('-', ' ') + '. '}{one.why}".strip()
        for one in result.candidates
        if one.why or not one.recall
    ]
    yield Items("", [(remark, ()) for remark in remarks])


def _cells(number: str, one: Tried) -> Sequence[str]:
    marks = ["chosen"] * one.chosen + ["unbeaten"] * one.best_trade_off + ["new query"] * one.rewrites_query
    return (
        f"{number}. {one.name}",
        span(one.recall),
        f"{one.p50_ms:.2f}",
        f"{one.p95_ms:.2f}",
        size(one.index_bytes),
        f"{one.build_seconds:.1f} s",
        assignments(one.settings or {}),
        ", ".join(marks + [one.status.replace("-", " ")] * (one.status != "holds")),
    )
