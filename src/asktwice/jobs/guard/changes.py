"""What is no longer as it was at approval."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from asktwice.jobs.guard.baseline import Baseline
from asktwice.measure.request import Source
from asktwice.measure.trial import Graded, Trial
from asktwice.model.errors import InputError, Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Census, Reach
from asktwice.stores.protocol import Context, Index, Setting, behind

_QUERIES_TO_TRY = 200
_NOTABLE_SHARE = 0.1  # of the rows
_PARTS_TO_NAME = 3


def changes(
    trial: Trial, baseline: Baseline, role: str | None, graded: Graded, drop: float | None
) -> Iterator[Finding]:
    """`drop` is None unless it raised an alarm."""
    context, then, dropped = trial.subject.context(), baseline.conditions, drop is not None
    if changed := _differing(context, baseline):
        yield _settings_changed(trial, changed, graded, drop)
    if context.definition != then["definition"]:
        kind, old = "search" if baseline.scope.search else "index", then["definition"]
        remedy = f"To go back, replace it with the one approved:\n{_ended(old)}" if dropped and old else ""
        message = f"The {kind} is not the one approved. It is now: {context.definition or 'none at all'}."
        yield Finding("definition-changed", message, remedy)
    elif rebuilt := [
        part for part, build in context.builds.items() if then.get("builds", {}).get(part, build) != build
    ]:
        more = f" and {len(rebuilt) - _PARTS_TO_NAME} more" if len(rebuilt) > _PARTS_TO_NAME else ""
        message = f"Rebuilt since the approval: {', '.join(rebuilt[:_PARTS_TO_NAME])}{more}."
        yield Finding("index-rebuilt", message + " Two builds over the same rows can differ in recall." * dropped)
    if role != then["role"]:
        message = f"This was approved as {then['role']} and checked as {role}."
        yield Finding("role-changed", message, "Roles can have their own settings and rows, so keep to one.")


def gone(baseline: Baseline, on_its_table: Sequence[Index]) -> Finding:
    """What is gone may be only an alias, or the name of a field that the application no longer asks for."""
    table, then = baseline.index_as_approved.table, baseline.conditions
    message = f"The index was approved at {baseline.approved_at} and is gone."
    remedy = "If that was meant, `asktwice retire` stops watching it."
    if on_its_table:
        message += f" {table} now has {', '.join(index.index for index in on_its_table[:_PARTS_TO_NAME])}."
        remedy = "If that was meant, approve what the application now searches, and `asktwice retire` this baseline."
    if collection := then.get("builds", {}).get(behind(table)):
        remedy += f" Else see that the alias {table} points to {collection}, and that it has: {then['definition']}"
    elif then["definition"]:
        remedy += f" Else put back the one approved:\n{_ended(then['definition'])}"
    return Finding("index-dropped", message, remedy)


def _ended(definition: str) -> str:
    """Only some stores define an index by a statement."""
    return definition + ";" * definition.startswith("CREATE ")


def _differing(context: Context, baseline: Baseline) -> dict[Setting, str]:
    """Each setting that is not as approved, and the value that was."""
    approved = baseline.conditions["settings"]
    return {s: approved[s.name] for s in context.settings if approved.get(s.name, s.value) != s.value}


def _settings_changed(trial: Trial, changed: Mapping[Setting, str], graded: Graded, drop: float | None) -> Finding:
    """After a drop, the old settings are tried again. They are its cause if they make up half of it."""
    old = {setting.name: value for setting, value in changed.items()}
    message = "; ".join(f"{s.name} was {old[s.name]} and is {s.value} ({s.source})" for s in changed) + "."
    remedy = ""
    if drop is not None:
        some = graded.questions[:_QUERIES_TO_TRY]
        with suppress(Refusal, InputError), trial.subject.experiments():
            now, restored = (trial.grade(some, settings).hits.judged for settings in ({}, old))
            if len(now):
                message += f" On {len(now)} queries recall is {now.mean():.3f}, and {restored.mean():.3f} as approved."
                if restored.mean() - now.mean() > drop / 2:
                    remedy = f"Put it back:\n{trial.subject.how_to_apply(old)}"
    return Finding("setting-changed", message, remedy, tuple(old) if remedy else (), "cause" if remedy else None)


def group_sizes(graded: Graded, census: Census) -> list[int]:
    """Of each query that a baseline keeps, in order, so that no group's name is stored."""
    kept = zip(graded.questions, graded.hits.available, strict=True)
    return [census.groups[str(query.group)] for query, available in kept if available]


def row_count_changed(baseline: Baseline, census: Census) -> Iterator[Finding]:
    then, now, where = baseline.conditions["rows"], census.rows, ""
    if baseline.scope.per:  # a scan counts only the groups that it is asked about
        groups = (str(entry.query.group) for entry in baseline.remembered)
        sizes = dict(zip(groups, baseline.conditions.get("group_sizes", ()), strict=False))
        common = sizes.keys() & census.groups.keys()
        then, now = (sum(counts[group] for group in common) for counts in (sizes, census.groups))
        where = f" in {len(common):,} of the groups"
    # Under row-level security, newer searches bring more tenants' rows into view.
    if then and abs(now - then) >= _NOTABLE_SHARE * then and (now < then or baseline.source is not Source.TRAFFIC):
        yield Finding("row-count-changed", f"There were {then:,} rows{where} at approval, and there are {now:,}.")


def k_as_approved(trial: Trial, baseline: Baseline, graded: Graded) -> int:
    """A narrow search leaves no room for the rows that a query is made from, so a setting can change k."""
    changed = {setting.name: value for setting, value in _differing(trial.subject.context(), baseline).items()}
    if not changed or baseline.source.is_real:
        return graded.hits.k
    return trial.grade_answers(graded.questions, graded.answers, changed).hits.k


def truth_has_changed(trial: Trial, graded: Graded) -> bool:
    """Whether a statement's answers score otherwise against the table's nearest rows than against its own truth."""
    if trial.corpus.metric is None:
        return bool(trial.corpus.reach is None or any(trial.corpus.reach(q) != Reach() for q in graded.questions))
    table = copy(trial.corpus)
    table.reach = table.reference = None
    then = Trial(replace(trial.setup, corpus=table), graded.questions).grade_answers(graded.questions, graded.answers)
    return not all(np.array_equal(getattr(then.hits, n), getattr(graded.hits, n)) for n in ("hits", "available"))
