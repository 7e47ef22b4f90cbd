"""Results for Prometheus and for CI servers."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast
from xml.etree import ElementTree

from asktwice.model.verdict import Finding, Verdict
from asktwice.report.run import Run
from asktwice.report.words import span, title

# A result that has no such figure has no such series.
_GAUGES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "recall": ("Judged recall.", lambda r: r.judged_recall and r.judged_recall.value),
    "recall_low": ("The bottom of its 95% interval.", lambda r: r.judged_recall and r.judged_recall.low),
    "recall_high": ("The top of its 95% interval.", lambda r: r.judged_recall and r.judged_recall.high),
    "queries": ("Queries that it rests on.", lambda r: r.queries),
    "baseline_recall": ("The approved recall.", lambda r: getattr(r, "baseline", None)),
    "recall_drift": ("Current minus approved recall.", lambda r: getattr(r, "drift", None)),
    "smallest_visible_drop": (
        "The drop that a check would catch.",
        lambda r: getattr(r, "smallest_visible_drop", None),
    ),
}
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def to_prometheus(run: Run[Any]) -> str:
    from prometheus_client import generate_latest
    from prometheus_client.core import GaugeMetricFamily

    families, of_run = [], {"target": run.target, "command": run.command}

    def labels(r: Any) -> dict[str, object]:
        return {**of_run, "index": r.index, "source": r.query_source, "k": r.k, "variant": r.variant}

    def gauge(name: str, meaning: str, samples: Sequence[tuple[Mapping[str, object], float | None]]) -> None:
        """Not a Gauge, which writes files where the application has set PROMETHEUS_MULTIPROC_DIR."""
        if known := {tuple(map(str, own.values())): value for own, value in samples if value is not None}:
            families.append(family := GaugeMetricFamily(f"asktwice_{name}", meaning, labels=list(samples[0][0])))
            for own, value in known.items():
                family.add_metric(own, value)

    for name, (meaning, read) in _GAUGES.items():
        gauge(name, meaning, [(labels(result), read(result)) for result in run.measured])
    states = [({**labels(r), "verdict": v}, r.verdict is v) for r in run.measured for v in Verdict]
    gauge("verdict", "1 for the result's verdict, 0 for the others.", states)
    if run.traffic and run.traffic.recall:
        gauge("traffic_recall", "Judged recall of all measured searches.", [(of_run, run.traffic.recall.value)])
    if run.command == "check":
        gauge("unapproved_indexes", "Indexes with no baseline.", [(of_run, len(run.unapproved or ()))])
    gauge("exit_code", "The command's exit code.", [(of_run, run.exit_code)])
    gauge("last_run_timestamp_seconds", "When it finished.", [(of_run, int(run.at.timestamp()))])
    return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families))).decode()


def to_junit(run: Run[Any]) -> str:
    """A broken contract is a failure. What we cannot vouch for is an error, never a skip."""
    cases = [
        (
            f"{title(r)} [{r.query_source}, k={r.k}]",
            r.verdict,
            span(r.judged_recall),
            r.findings,
        )
        for r in run.measured
    ]
    cases += [(finding.code, Verdict.REFUSED, "-", (finding,)) for finding in run.findings if not run.results]
    codes = [verdict.exit_code for _, verdict, _, _ in cases]
    counts = {"tests": str(len(cases)), "failures": str(codes.count(1)), "errors": str(codes.count(3))}
    suites = ElementTree.Element("testsuites", counts)
    stamp = run.at.strftime("%Y-%m-%dT%H:%M:%S")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=f"asktwice {run.command}", timestamp=stamp)
    for name, verdict, recall, findings in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=run.target, name=name)
        if verdict is Verdict.OK:
            outcome = ElementTree.SubElement(case, "system-out")
        else:
            kind = "failure" if verdict.exit_code == 1 else "error"
            message = f"{verdict}: {findings[0].message}" if findings else verdict
            outcome = ElementTree.SubElement(case, kind, type=verdict, message=message)
        outcome.text = f"recall {recall}\n{_listed(findings)}"
    ElementTree.indent(suites)
    text = ElementTree.tostring(suites, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text) + "\n"


def _listed(findings: tuple[Finding, ...]) -> str:
    return "\n".join(f"{finding.code}: {finding.message} {finding.remedy}".rstrip() for finding in findings)
