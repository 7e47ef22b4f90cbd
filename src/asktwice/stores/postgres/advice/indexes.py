"""A recipe's indexes as SQL: plainly for the copy, and for the source so that no write waits for a build."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from asktwice.model.metric import Metric
from asktwice.stores.postgres.advice.candidates import Menu, Recipe
from asktwice.stores.postgres.advice.forms import BITS
from asktwice.stores.postgres.advice.schema import Table
from asktwice.stores.postgres.catalog.indexes import name_parts
from asktwice.stores.postgres.statements import grammar

_LONGEST_STEM = 55  # bytes, which leaves a name room for a number


@dataclass(frozen=True)
class NewIndex:
    using: str
    suffix: str  # of its name
    is_for_filters: bool = False


def indexes_of(recipe: Recipe, menu: Menu) -> list[NewIndex]:
    indexes = [NewIndex(key, "filter", True) for key in menu.keys if recipe.has_keys]
    if not recipe.method:
        return indexes
    form, prefix, column = recipe.form, menu.today.server.prefix, str(menu.today.column.index.column_name)
    key = f"({form.of(spelt(column), prefix)})" if form.through else spelt(column)
    metric = Metric.HAMMING if form.through == BITS else menu.metric
    options = ", ".join(f"{name} = {value}" for name, value in recipe.options.items())
    using = f"{recipe.method} ({key} {prefix}{form.type}_{metric}_ops) WITH ({options})"
    wheres = [f" WHERE {predicate}" for predicate in menu.predicates] if recipe.is_partial else [""]
    return indexes + [NewIndex(using + where, f"{column}_{recipe.method}") for where in wheres]


def spelt(name: str) -> str:
    """With quotes only where it needs them."""
    return grammar.deparse(grammar.select_of([grammar.column(name)])).removeprefix("SELECT ")


class Builder:
    def __init__(self, tables: Sequence[Table], taken: Collection[str]) -> None:
        self._tables, self._taken = tables, set(taken)

    def concurrently(self, index: NewIndex, table: Table, parent: str | None = None) -> Iterator[str]:
        """A partitioned table's index cannot be built so, but its partitions' can."""
        *schema, bare = name_parts(table.name)
        stem = f"{bare}_{index.suffix}".encode()[:_LONGEST_STEM].decode(errors="ignore")
        name = next(name for n in count(1) if (name := f"{stem}_{n}" if n > 1 else stem) not in self._taken)
        self._taken.add(name)
        full = ".".join(map(spelt, [*schema, name]))
        if table.partitioned_by:
            yield f"CREATE INDEX {spelt(name)} ON ONLY {table.name} USING {index.using};"
            for partition in (one for one in self._tables if table.name in one.parents):
                yield from self.concurrently(index, partition, full)
        else:
            yield f"CREATE INDEX CONCURRENTLY {spelt(name)} ON {table.name} USING {index.using};"
        if parent:
            yield f"ALTER INDEX {parent} ATTACH PARTITION {full};"
