"""From today's indexes to a candidate's, in an order that at no step leaves searches worse off."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asktwice.model.verdict import Finding
from asktwice.stores.advising import Candidate, Change, Migration, Rewrite
from asktwice.stores.postgres.advice.candidates import Menu
from asktwice.stores.postgres.advice.indexes import Builder, indexes_of
from asktwice.stores.postgres.advice.schema import Table
from asktwice.stores.postgres.statements.search import StatementSearch
from asktwice.stores.protocol import Settings

_DEFAULTS = ("ALTER DATABASE", "ALTER ROLE")
_RECONNECT = "Have the application reconnect before the build."
_TAKEN = "SELECT relname::text AS name FROM pg_catalog.pg_class"


@dataclass(frozen=True, kw_only=True)
class Migrating:
    menu: Menu
    tables: Sequence[Table]
    subjects: Sequence[StatementSearch]  # on the source, where they know who sets each setting
    candidate: Candidate
    settings: Settings
    rewrites: Sequence[Rewrite]
    declaration: str | None  # that gives the column its size

    def migration(self) -> Migration:
        """A higher setting comes before the new index can be chosen, and a lower one after the old is gone."""
        lower = {name: value for name, value in self.settings.items() if self._is_lower(name, value)}
        higher = {name: value for name, value in self.settings.items() if name not in lower}
        first, last = [*self._set(higher), *self._raise_for_roles()], list(self._set(lower))
        findings = list(self._findings())
        work = [*first, *self._build(), *self._drop(), *last]
        if any(line.startswith(_DEFAULTS) for line in first):
            findings.append(Finding("new-connections", "A default reaches only new connections.", _RECONNECT))
        if any(line.startswith(_DEFAULTS) for line in last) and not self.subjects[0].table.scope.shape:
            message = f"This lowers {', '.join(lower)} for searches that were not measured too, which may need more."
            findings.append(Finding("lowers-a-default", message, "If there are any, leave that last step out."))
        return Migration([*(self._prepare() if work else ()), *work], self.rewrites, findings)

    def _current(self, name: str) -> str:
        return self.subjects[0].settings.current(name) or ""

    def _is_lower(self, name: str, value: str) -> bool:
        return value.isdigit() and self._current(name).isdigit() and int(value) < int(self._current(name))

    def _prepare(self) -> Iterator[str]:
        if self._current("statement_timeout") != "0":
            yield "SET statement_timeout = 0;"
        if self.settings and self._current("is_superuser") != "on":
            yield f"SELECT '[1]'::{self.menu.today.server.prefix}vector;  -- loads pgvector's settings"

    def _others(self) -> list[str]:
        """The indexes that the same settings reach."""
        replaced = {one.catalog.index.oid for one in self.menu.today.replaced}
        return [
            index.name
            for index in self.menu.today.column.orderings
            if index.access_method == self.candidate.family and index.oid not in replaced and not index.is_partition
        ]

    def _set(self, settings: Settings) -> Iterator[str]:
        for name, value in settings.items():
            lines = (line for one in self.subjects for line in one.how_to_apply({name: value}).split("\n"))
            for line in dict.fromkeys(lines):
                if line.startswith(_DEFAULTS) and self._is_lower(name, value) and self._others():
                    line = f"SET LOCAL {name} = {value};  -- in the application, since other indexes share the default"
                yield line

    def _raise_for_roles(self) -> Iterator[str]:
        """A role's own default wins over the database's, and the application may be that role."""
        subject = self.subjects[0]
        for name, value in self.settings.items():
            if subject.how_to_apply({name: value}).startswith("ALTER DATABASE"):
                for role, own in subject.settings.by_role(name).items():
                    if role and (int(own) < int(value) if (own + value).isdigit() else own != value):
                        yield f"{subject.default_for(role, name, value)}  -- its own default wins over the database's"

    def _build(self) -> Iterator[str]:
        today = self.menu.today
        if self.candidate.change is Change.REBUILD:
            yield from (f"REINDEX INDEX CONCURRENTLY {one.catalog.index.name};" for one in today.replaced)
        else:
            yield from [f"{self.declaration};"] * bool(self.declaration and self.candidate.family)
            builder = Builder(self.tables, [record["name"] for record in self.subjects[0].transaction.records(_TAKEN)])
            table = next(table for table in self.tables if table.oid == today.column.index.table_oid)
            for index in indexes_of(self.candidate.recipe, self.menu):
                yield from builder.concurrently(index, table)
        is_built = today.replaced or self.candidate.change is not Change.REBUILD
        if is_built and any(subject.is_filtered for subject in self.subjects):
            yield f"ANALYZE {today.column.index.table_name};"

    def _drop(self) -> Iterator[str]:
        when = "  -- once the application sends the new statement" * (self.candidate.change is Change.QUERY)
        for one in self.menu.today.replaced if self.candidate.change is not Change.REBUILD else ():
            index = one.catalog.index
            yield f"DROP INDEX {'CONCURRENTLY ' * (not index.partitioned)}{index.name};{when}"

    def _findings(self) -> Iterator[Finding]:
        recipe, today, is_new = self.candidate.recipe, self.menu.today, self.candidate.change is not Change.REBUILD
        if is_new and today.replaced and (recipe.is_partial or not recipe.method):
            message = "Once today's index is dropped, a search with no filter, or with another, may scan the table."
            yield Finding("serves-these-filters-only", message, "If there are any, ask again with `traffic=`.")
        if is_new and recipe.is_partial:
            message = "A partial index serves only a plan that is made for its filter's own values, and no generic one."
            yield Finding("needs-custom-plans", message, "Write the values into the SQL, or do not prepare it.")
        if is_new and self.declaration and recipe.method:
            message = "The column declares no size, and giving it one rewrites the table under a lock that stops reads."
            yield Finding("rewrites-the-table", message, "Run it at a quiet time.")
        if is_new and any(one.catalog.index.partitioned for one in today.replaced):
            message = "A partitioned index cannot be dropped concurrently, so the drop waits for, and holds up, reads."
            yield Finding("locks-the-table", message, "Set a lock_timeout first, and try again if it is hit.")
        if "relaxed_order" in self.settings.values() and not recipe.form.is_ranked_again:
            yield Finding("relaxed-order", "Under relaxed_order the rows may come slightly out of order.")
        if self.settings and not self.subjects[0].table.scope.shape:
            yield from self.subjects[0].settings.findings(self.candidate.family)
