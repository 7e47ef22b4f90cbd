"""The indexes that pgvector can build for a column, and the order in which they are worth trying."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from asktwice.model.metric import Metric
from asktwice.stores.advising import Candidate, Change, Reduction
from asktwice.stores.postgres.advice.forms import BITS, CAST, LEADING, Form
from asktwice.stores.postgres.advice.today import Server, Today

_MOST_DIMENSIONS = {"vector": 2000, "halfvec": 4000, "bit": 64_000, "sparsevec": 10**9}
_BYTES_A_DIMENSION = {"vector": 4, "halfvec": 2, "bit": 1 / 8, "sparsevec": 0}
_DEFAULTS = {"hnsw": {"m": 16, "ef_construction": 64}, "ivfflat": {"lists": 100}, "": {}}
_STEPS = {"m": (6, 8, 12, 16, 24, 32, 48), "ef_construction": (64, 128, 256, 512)}
_LONGEST_SHORTLIST = 1000  # the most that hnsw.ef_search may be
_FEWEST_LEADING, _FEWEST_A_LIST = 16, 50


@dataclass(frozen=True)
class Recipe:
    method: str  # none, where the filters' indexes stand alone
    form: Form
    options: Mapping[str, int] = field(default_factory=dict)
    has_keys: bool = False  # the filters' own indexes
    is_partial: bool = False


def plain_forms(plain: Form, server: Server, is_declared: bool) -> list[Form]:
    """The whole vectors first. An index needs to know their size, so a column that does not say must be cast."""
    forms, size = [plain if is_declared else replace(plain, through=CAST)], plain.dimensions
    if plain.type in ("vector", "halfvec") and server.has(0, 7):
        forms += [Form("halfvec", size, CAST)] * (plain.type == "vector") + [Form("bit", size, BITS)]
        for leading in (size // 2, size // 4):
            kind = plain.type if leading <= _MOST_DIMENSIONS[plain.type] else "halfvec"
            forms += [Form(kind, leading, LEADING)] * (leading >= _FEWEST_LEADING)
    return [form for form in forms if form.dimensions <= _MOST_DIMENSIONS[form.type]]


@dataclass(frozen=True, kw_only=True)
class Menu:
    today: Today
    plain: Form
    rows: int
    forms: Sequence[Form]  # that the searches can be written for
    todays_form: Form
    is_rewritten: Callable[[Form], bool]
    keys: Sequence[str]
    predicates: Sequence[str]
    is_always_filtered: bool

    @property
    def metric(self) -> Metric:
        assert self.today.column.index.metric is not None
        return self.today.column.index.metric

    def first(self) -> list[Candidate]:
        recipes = [Recipe("", self.plain, has_keys=True)] * bool(self.keys and self.is_always_filtered)
        for form in self.forms[:1]:
            graph = self._usual("hnsw", form)
            recipes += [graph, *self._for_filters(graph)]
        recipes += [self._usual("hnsw", form) for form in self.forms[1:]]
        recipes += [self._usual("ivfflat", form) for form in self.forms[:1]]
        return [self._control(), *self._candidates(recipes)]

    def variations(self, recipe: Recipe) -> list[Candidate]:
        if not recipe.method or recipe.method not in _DEFAULTS:
            return []
        recipes = [replace(recipe, options={**recipe.options, **step}) for step in self._steps(recipe)]
        recipes += [*(replace(recipe, form=form) for form in self.forms), *self._for_filters(recipe)]
        if not recipe.is_partial:
            recipes += [replace(self._usual(one, recipe.form), has_keys=recipe.has_keys) for one in ("hnsw", "ivfflat")]
        return self._candidates(recipes)

    def _usual(self, method: str, form: Form) -> Recipe:
        lists = min(
            max(self.rows // 1000, math.isqrt(self.rows)), 4 * math.isqrt(self.rows), self.rows // _FEWEST_A_LIST
        )
        return Recipe(method, form, {"lists": max(lists, 1)} if method == "ivfflat" else _DEFAULTS[method])

    def _for_filters(self, recipe: Recipe) -> list[Recipe]:
        keyed = replace(recipe, has_keys=bool(self.keys))
        may_be_partial = bool(self.predicates) and self.is_always_filtered and recipe.method == "hnsw"
        return [keyed, *[replace(keyed, is_partial=True)] * may_be_partial]

    def _steps(self, recipe: Recipe) -> Iterator[dict[str, int]]:
        if recipe.method == "ivfflat":
            lists = recipe.options["lists"]
            yield from (
                {"lists": n} for n in (3 * lists, lists // 3) if 1 <= n <= min(self.rows // _FEWEST_A_LIST, 32_768)
            )
            return
        links, effort = recipe.options["m"], recipe.options["ef_construction"]
        more = [{"ef_construction": n} for n in _STEPS["ef_construction"] if n > effort][:1]
        more += [{"m": n, "ef_construction": max(effort, 4 * n)} for n in _STEPS["m"] if n >= 1.5 * links][:1]
        yield from more + [{"m": n} for n in _STEPS["m"] if n <= links / 1.5][-1:]

    def _todays(self) -> Recipe:
        if not self.today.replaced:
            return Recipe("", self.plain)
        first = self.today.replaced[0]
        method = first.catalog.index.access_method
        options = {name: int(first.options.get(name, usual)) for name, usual in _DEFAULTS.get(method, {}).items()}
        return Recipe(method, self.todays_form, options, is_partial=first.catalog.index.partial)

    def _control(self) -> Candidate:
        recipe, names = self._todays(), [one.catalog.index.bare_name for one in self.today.replaced]
        own = self._candidate(recipe)
        name = f"today's {own.name}" if names else "today, with no new index"
        build = {**own.build, "name": ", ".join(names)} if names else {}
        return replace(
            own, name=name, build=build, change=Change.REBUILD, may_scan=not names or recipe.is_partial, least_bytes=0
        )

    def _candidates(self, recipes: Sequence[Recipe]) -> list[Candidate]:
        def exists(recipe: Recipe) -> bool:
            if recipe.method == "ivfflat":
                return recipe.form.type != "sparsevec" and self.metric not in (Metric.L1, Metric.JACCARD)
            return recipe.method != "hnsw" or self.today.server.has(0, 5)

        def is_offered(recipe: Recipe) -> bool:
            is_todays = recipe == self._todays() and len(self.today.replaced) == 1 and not recipe.is_partial
            is_whole = not recipe.is_partial or (bool(self.predicates) and self.is_always_filtered)
            return exists(recipe) and not is_todays and is_whole and (not recipe.method or recipe.form in self.forms)

        return list(dict.fromkeys(self._candidate(recipe) for recipe in recipes if is_offered(recipe)))

    def _candidate(self, recipe: Recipe) -> Candidate:
        form, options = recipe.form, recipe.options
        words = ["partial"] * recipe.is_partial + [recipe.method, *(f"{name}={n}" for name, n in options.items())]
        keys = " and ".join(self.keys) if recipe.has_keys else ""
        build = {"index": recipe.method, **{name: str(n) for name, n in options.items()}, "vectors": str(form)}
        build |= {"filters": keys, "partial": str(len(self.predicates)) if recipe.is_partial else ""}
        kinds = " and ".join(dict.fromkeys(key.partition(" ")[0] for key in self.keys)) if keys else ""
        name = ", ".join(filter(None, [" ".join(words).strip(), str(form), kinds and f"{kinds} for the filter"]))
        is_whole = recipe.method and not recipe.is_partial
        return Candidate(
            name,
            {name: value for name, value in build.items() if value},
            family=recipe.method,
            change=Change.QUERY if recipe.method and self.is_rewritten(form) else Change.INDEX,
            reduction=self._reduction(form),
            effort=math.sqrt(math.prod(options.values()) * form.dimensions * (_BYTES_A_DIMENSION[form.type] or 1)),
            least_bytes=int(self.rows * form.dimensions * _BYTES_A_DIMENSION[form.type]) if is_whole else 0,
            may_scan=recipe.has_keys or recipe.is_partial,
            recipe=recipe,
        )

    def _reduction(self, form: Form) -> Reduction | None:
        if form.through == BITS:
            return Reduction("the vectors' signs", Metric.HAMMING, lambda vectors: vectors > 0, _LONGEST_SHORTLIST)
        if form.through == LEADING:
            name = f"the first {form.dimensions} dimensions"
            return Reduction(
                name, self.metric, lambda vectors: vectors[..., : form.dimensions].copy(), _LONGEST_SHORTLIST
            )
        if form.type != self.plain.type:
            largest = np.finfo(np.float16).max
            return Reduction(
                "the vectors as halfvec", self.metric, lambda v: v.clip(-largest, largest).astype(np.float16)
            )
        return None
