"""Decide everything that can be decided before anything is created."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from asktwice.filters import Filter, Unsupported, fields, tree
from asktwice.filters.forms import key_text
from asktwice.jobs.bench.workload import Workload
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.stores.address import cause_of
from asktwice.stores.benching import BenchTarget, Layout, Question
from asktwice.stores.loading import Cargo
from asktwice.stores.protocol import Settings
from asktwice.stores.shapes import Shape, comparands, shape_of, word_of

_LONGEST_STEM = 24


@dataclass(frozen=True)
class ShapeCount:
    fingerprint: str
    shape: str
    queries: int
    columns: tuple[str, ...]
    statement: str | None  # None if the target cannot run it


@dataclass(frozen=True)
class Plan:
    workload: Workload
    target: BenchTarget
    layout: Layout
    questions: Sequence[Question]
    shapes: Sequence[ShapeCount]
    schema: Sequence[str]
    sweep: Sequence[Settings]
    varied: Settings  # what tells its build from the others on this target

    @property
    def cargo(self) -> Cargo:
        return Cargo(self.target, self.layout, self.workload.slices)


def for_target(given: Settings, target: BenchTarget, known: Sequence[str]) -> dict[str, str]:
    """A name goes to each target that knows it, and ENGINE:NAME only to that engine."""
    plain = {name: value for name, value in given.items() if name in known}
    prefix = f"{target.engine}:"
    own = {name.removeprefix(prefix): value for name, value in given.items() if name.startswith(prefix)}
    return plain | {name: value for name, value in own.items() if name in known}


def require_known(given: Settings, argument: str, known: Mapping[str, Sequence[str]]) -> None:
    """`known` gives each engine's names."""
    every = [spelling for engine, names in known.items() for name in names for spelling in (name, f"{engine}:{name}")]
    for name in given:
        if name not in every:
            plain = list(dict.fromkeys(spelling for spelling in every if ":" not in spelling))
            listed = ", ".join(get_close_matches(name, plain) or plain[-8:]) or "nothing"
            raise ArgumentError(argument, f"no target has {name}. There is {listed}.")


def make_plans(
    workload: Workload, target: BenchTarget, builds: Sequence[Settings], sweep: Sequence[Settings]
) -> list[Plan]:
    """One for each build that differs on this target, with the settings that apply to it."""
    own_builds = _builds(target, builds)
    own_sweep = _distinct(for_target(each, target, target.setting_names) for each in sweep)
    for settings in own_sweep:
        target.check_settings(settings)
    layouts = [_layout(workload, target, build) for build in own_builds]
    for name, value in (pair for settings in own_sweep for pair in settings.items()):
        if all(whys := [target.why_idle(layout, workload.k, name, value) for layout in layouts]):
            raise ArgumentError(
                "set",
                f"{name}={value} would do nothing on {target.name}, since {whys[0]}. "
                "Leave it out, or write ENGINE:NAME if it is for another target.",
            )
    differing = [name for name in target.build_defaults if len({build[name] for build in own_builds}) > 1]
    plans = []
    for layout in layouts:
        ignored = target.ignored(layout.build) if len(layouts) > 1 else ()
        applying = _distinct(
            {n: v for n, v in settings.items() if not (n in ignored or target.why_idle(layout, workload.k, n, v))}
            for settings in own_sweep
        )
        varied = {name: layout.build[name] for name in differing if name not in ignored}
        plans.append(_plan(workload, target, layout, applying, varied))
    return plans


def _distinct(several: Iterable[Settings]) -> list[Settings]:
    return list({repr(settings): settings for settings in several}.values())


def _builds(target: BenchTarget, given: Sequence[Settings]) -> list[Settings]:
    defaults = target.build_defaults
    builds = _distinct({**defaults, **for_target(build, target, list(defaults))} for build in given)
    if len(builds) > 1:  # a single build stays as it was given, since its load is named after all of it
        builds = _distinct(
            {name: defaults[name] if name in target.ignored(build) else value for name, value in build.items()}
            for build in builds
        )
    try:
        for build in builds:
            target.check_build(build)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise ArgumentError("build", f"{cause_of(error)}. Leave it out.") from None
    return builds


def _plan(workload: Workload, target: BenchTarget, layout: Layout, sweep: Sequence[Settings], varied: Settings) -> Plan:
    questions = []
    problems: dict[Shape, str] = {}
    statements: dict[Shape, str] = {}
    for vector, filter in zip(workload.queries, workload.filters, strict=True):
        shape = shape_of(filter)
        try:
            values = list(comparands(filter, layout.fields))
            questions.append(Question(vector, filter and _as_sent(filter, target, layout), shape, values))
            statements.setdefault(shape, target.statement(layout, questions[-1], workload.k))
        except Unsupported as error:
            problems.setdefault(shape, str(error))
    examples = {shape_of(filter): filter for filter in workload.filters}
    shapes = [
        ShapeCount(
            shape.fingerprint,
            shape.text or "no filter",
            count,
            tuple(map(key_text, fields(filter))) if (filter := examples[shape]) else (),
            None if shape in problems else statements[shape],
        )
        for shape, count in Counter(map(shape_of, workload.filters)).most_common()
    ]
    reasons = [f"{shape.text} ({why})" for shape, why in problems.items()]
    if workload.metric not in target.metrics:
        reasons.append(f"the {workload.metric} distance")
    if workload.k > target.most_k:
        reasons.append(f"a k above {target.most_k:,}")
    try:
        schema = target.schema(layout) if workload.metric in target.metrics else []
    except Unsupported as error:
        reasons.append(f"these records ({error})")
    if reasons:
        raise Refusal(
            "unsupported",
            f"{target.name} cannot run {workload.name}: {'; '.join(reasons)}. Nothing was created.",
            "Pick another profile or another target.",
        )
    return Plan(workload, target, layout, questions, shapes, schema, sweep, varied)


def _as_sent(filter: Filter, target: BenchTarget, layout: Layout) -> Filter:
    """On a list, = and HAS mean the same, so a target gets the one that its index serves."""

    def sent(test: tree.Condition) -> Filter:
        field = layout.fields[test.key]
        if field.is_nested and not target.nests:
            raise Unsupported("it cannot filter by a nested key")
        match test:
            case tree.Has(key, value) | tree.Compare(key, "=", value) if field.is_list and "HAS" in target.on_lists:
                return tree.Compare(key, "=", value) if target.has_as_equals else tree.Has(key, value)
        if field.is_list and word_of(test) not in target.on_lists:
            raise Unsupported(f"it has no {word_of(test)} for a list" if target.on_lists else "it holds no lists")
        return test

    return tree.rewrite(filter, sent)


def _layout(workload: Workload, target: BenchTarget, build: Settings) -> Layout:
    used = {key[0] for filter in workload.filters if filter for key in fields(filter)}
    indexed = [name for name in workload.columns if name in used]
    unnamed = [(name, target.build_defaults[name]) for name in target.unnamed_at_default]
    facts = (
        workload.identity,
        workload.rows,
        str(workload.metric),
        dict(workload.columns),
        indexed,
        sorted(pair for pair in build.items() if pair not in unnamed),
        *workload.compound,
    )
    stem = re.sub("[^a-z0-9]+", "_", workload.name.partition(":")[0].lower())[:_LONGEST_STEM].strip("_")
    name = f"asktwice_{stem}_{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}"
    return Layout(
        name, workload.rows, workload.queries.shape[1], workload.metric, workload.columns, indexed, build,
        compound=workload.compound,
    )  # fmt: skip
