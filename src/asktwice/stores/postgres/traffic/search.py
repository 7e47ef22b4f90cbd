"""One shape of traffic, asked as it was sent. Whichever index answers it is the one that is tuned and diagnosed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from asktwice.model.sent import Sent
from asktwice.model.verdict import Finding
from asktwice.stores.experiments import Knob
from asktwice.stores.postgres.catalog.indexes import Ordering, describe, read_catalog
from asktwice.stores.postgres.catalog.plans import CUSTOM, CUSTOM_RUNS, GENERIC, MODE, is_opaque
from asktwice.stores.postgres.statements.search import PLAN_EACH, StatementSearch
from asktwice.stores.postgres.statements.template import Call
from asktwice.stores.postgres.traffic.corpus import TrafficCorpus
from asktwice.stores.postgres.traffic.prepared import generic_plans
from asktwice.stores.postgres.traffic.replay import APPLICATION, without_values
from asktwice.stores.protocol import Answer, Context, Path, Question, Setting

_TO_FIND_THE_INDEX = 100
_FEW = 0.01  # of the searches
_PARENT = "SELECT coalesce(pg_catalog.pg_partition_root($1::int8::oid), $1::int8::oid)::oid::int8"


class ReplayedSearch(StatementSearch):
    def __init__(self, corpus: TrafficCorpus) -> None:
        super().__init__(corpus, corpus.replay.reader, self._call, corpus.identity)
        self._corpus, self._roots = corpus, dict[Ordering, Ordering]()
        self._settings = Counter(setting for one in corpus.searches for setting in one.settings)
        self.is_filtered = any(not one.reading.split or one.reading.split.eligible for one in corpus.searches)
        self.reading = next((one.reading for one in corpus.searches), self.reading)
        self._modes: dict[int, str] = {}  # by the id of a search, whose equals may have been planned otherwise
        alike = defaultdict(list)
        for sent, one in zip(corpus.sent, corpus.searches, strict=True):
            alike[one.call.text if one.call.to_send()[1] else one.call.template].append((sent, one.call))
        for searches in alike.values():
            self._follow_the_plan_cache(searches)

    def _follow_the_plan_cache(self, searches: Sequence[tuple[Sent, Call]]) -> None:
        call = searches[0][1]
        mode = self.reader.read(call).settings(call).get(MODE) or self.settings.current(MODE)
        with self.transaction.scoped(dict(call.settings)):
            is_a_function = is_opaque(self.transaction.explain(*call.to_send()), self.catalog)
        if is_a_function:  # it keeps plans of its own, in our session as in theirs, but never in a session's first runs
            early = (sent for sent, _ in searches if sent.earlier_searches in range(CUSTOM_RUNS) and mode == "auto")
            self._modes |= dict.fromkeys(map(id, early), CUSTOM)
            return
        is_reused = mode == "auto" and any((sent.earlier_runs or 0) >= CUSTOM_RUNS for sent, _ in searches)
        if not (call.to_send()[1] and (is_reused or mode == GENERIC)):
            return
        is_whole = float(self.settings.current("log_transaction_sample_rate") or 0) in (0, 1)
        found = generic_plans(self.transaction, self.catalog, searches, mode == GENERIC, is_whole)
        if found is None or not any(found.chances):
            return
        self._modes |= {id(sent): GENERIC for (sent, _), p in zip(searches, found.chances, strict=True) if p > 0.5}
        message = (
            f"Its generic plan goes by {found.through}, where a plan for its own values goes by {found.instead_of}."
        )
        if sum(min(chance, 1 - chance) for chance in found.chances) > _FEW * len(searches):
            message += " Which a session keeps depends on its first searches, and the sample does not hold them all."
            self.doubts.append(Finding("generic-plan", message, PLAN_EACH))
        elif count := sum(chance > 0.5 for chance in found.chances):
            message += f" Postgres gave {count:,} of these searches that plan, so they were replayed so."
            self.findings.append(Finding("generic-plan", message, PLAN_EACH))

    def _call(self, question: Question) -> Call:
        call, mode = self._corpus.call(question), self._modes.get(id(question.sent))
        return replace(call, settings=(*call.settings, (MODE, mode))) if mode else call

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        answers = super().search(questions, timed)
        if self.used and not self.catalog.index.access_method:
            self.catalog = read_catalog(
                self.transaction, self._root(self.used.most_common(1)[0][0]), self.catalog.orderings
            )
        return [replace(one, error=without_values(one.error)) if one.error else one for one in answers]

    def knob(self, name: str | None = None) -> Knob | None:
        if not self.has_searched:  # only that shows which index it is
            self.search([Question("", None, sent=sent) for sent in self._corpus.sent[:_TO_FIND_THE_INDEX]])
        return super().knob(name)

    def _root(self, index: Ordering) -> Ordering:
        if index not in self._roots:
            root = self.transaction.value(_PARENT, index.oid)
            self._roots[index] = next(other for other in self.catalog.orderings if other.oid == root)
        return self._roots[index]

    def path_through(self, used: Sequence[Ordering]) -> tuple[Path, str]:
        return Path.INDEX, ", ".join(dict.fromkeys(self._root(index).name for index in used))

    def in_force(self) -> tuple[Setting, ...]:
        """Where its searches differ in a setting, the commonest value. The application's own are not shown."""
        in_force = {setting.name: setting for setting in super().in_force()}
        for name in dict.fromkeys(setting.name for setting in self._settings if self.settings.knows(setting.name)):
            if name not in self.reading.own:
                ((setting, count),) = self._sources(name, in_force.get(name)).most_common(1)
                share = f", in {count / len(self._corpus.searches):.0%} of them" * (count < len(self._corpus.searches))
                in_force |= {name: replace(setting, source=setting.source + share)} if setting else {}
        return tuple(in_force.values())

    def _sources(self, name: str, ours: Setting | None) -> Counter[Setting | None]:
        sources = Counter[Setting | None]({setting: n for setting, n in self._settings.items() if setting.name == name})
        return sources + Counter({ours: len(self._corpus.searches) - sources.total()})

    def statements_that_set(self, name: str, literal: str) -> list[str]:
        """One for each party that sets it now. A default would not reach those that the application sets."""
        if name in self.reading.own or name in self.table.scope.settings:
            return super().statements_that_set(name, literal)
        lines = []
        for source in (setting.source if setting else "" for setting in self._sources(name, None)):
            if source == APPLICATION:
                lines.append(f"SET LOCAL {name} = {literal};  -- in the application, which sets it now")
            elif source.startswith("ALTER ROLE "):
                lines.append(self.default_for(source.removeprefix("ALTER ROLE "), name, literal))
            elif source:
                lines.append(self.default_for(None, name, literal))
            else:
                lines += super().statements_that_set(name, literal)
        return list(dict.fromkeys(lines))

    def context(self) -> Context:
        context, index = super().context(), self.catalog.index
        findings = [finding for finding in context.findings if finding.code != "role-setting-differs"]
        return replace(
            context,
            findings=tuple(findings),
            notes=(),
            index=describe(self.transaction, index),
        )
