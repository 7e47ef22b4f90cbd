"""The settings that tune an index, and the statements that we print and never run."""

import re

from asktwice.model.errors import ArgumentError
from asktwice.stores.experiments import FARTHEST, PROBES, STARVED, Knob, Lever
from asktwice.stores.postgres.catalog.index_options import THE_INDEX, VCHORDRQ_PROBES, IndexOptions, probes_knob
from asktwice.stores.postgres.catalog.indexes import quote_name
from asktwice.stores.postgres.catalog.roles import row_security
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.protocol import GIVEN, Setting, Settings
from asktwice.stores.subject import UNTRIED, Subject

_BUILD_DEFAULTS = {"lists": 100, "m": 16, "ef_construction": 64}
_KNOBS = {"hnsw": "hnsw.ef_search", "ivfflat": "ivfflat.probes", "vchordg": "vchordg.ef_search"}
_FURTHER, _MOST_MEMORY = 10, 1000
_RANGE = "SELECT vartype, min_val, max_val FROM pg_catalog.pg_settings WHERE lower(name) = lower($1::text)"


class Tunable(Subject):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.transaction, self.catalog, self.settings = table.transaction, table.catalog, table.settings
        self.options = IndexOptions(table.transaction, table.catalog, table.settings)
        self.is_filtered = not table.scope.is_bare or row_security(table.transaction, table.catalog.index.table_oid)[1]

    def build_option(self, name: str) -> int:
        options = self.transaction.value(
            "SELECT reloptions FROM pg_catalog.pg_class WHERE oid = $1::int8::oid", self.catalog.index.oid
        )
        return int(dict(option.split("=", 1) for option in options or ()).get(name, _BUILD_DEFAULTS[name]))

    def knob(self, name: str | None = None) -> Knob | None:
        method = self.catalog.index.access_method
        if method == "vchordrq" and name in (None, VCHORDRQ_PROBES):
            probes = probes_knob(self.options.build, self.current(VCHORDRQ_PROBES) or "")
            if probes:
                return probes
        own = _KNOBS.get(method)
        name = name or own
        if name is None:
            return None
        self.settings.check_name(name.lower(), "knob")
        described = self.transaction.records(_RANGE, name)
        if not described or described[0]["vartype"] != "integer":
            raise ArgumentError(
                "knob", f"{name} has no range of whole numbers. List its values, cheapest first: {name}=a,b,c"
            )
        least, most = int(described[0]["min_val"]), int(described[0]["max_val"])
        current = int(re.sub(r"\D+$", "", self.current(name) or "0"))
        if name.lower() != own or method == "vchordg":
            return Knob(name, current, least, min(most, FARTHEST * max(current, 1)))
        levers = self._going_on(method) if self.is_filtered else []
        if method == "hnsw":
            return Knob(name, current, least, most, bounds_results=True, levers=levers)
        return Knob(name, current, least, self.build_option("lists"), too_low=PROBES, levers=levers)

    def _going_on(self, method: str) -> list[Lever]:
        """The ways of iterative scanning that go further than the one in force."""
        if not self.settings.knows(name := f"{method}.iterative_scan"):
            return []
        orders = ["off", *["strict_order"] * (method == "hnsw"), "relaxed_order"]  # ivfflat cannot keep the order
        now = str(self.current(name)).lower()
        steps = [{name: order} for order in orders[orders.index(now) + 1 if now in orders else 1 :]]
        if method == "hnsw":  # it gives up after so many rows, or so much memory
            limits = ("hnsw.max_scan_tuples", "hnsw.scan_mem_multiplier")
            further = {limit: f"{_FURTHER * float(self.current(limit) or 1):.0f}" for limit in limits}
            steps += [{name: orders[-1], **further}] * (float(further[limits[1]]) <= _MOST_MEMORY)
        elif now != "off" and int(self.current("ivfflat.max_probes") or 0) < (lists := self.build_option("lists")):
            steps.append({"ivfflat.max_probes": str(lists)})
        return [Lever(STARVED, steps)] if steps else []

    def in_force(self) -> tuple[Setting, ...]:
        return self.options.laid_over(self.settings.in_force(self.catalog.index.access_method))

    def current(self, name: str) -> str | None:
        shown = (setting.value for setting in self.in_force() if setting.name == name.lower())
        return next(shown, None) or self.settings.current(name)

    def how_to_apply(self, settings: Settings) -> str:
        literals = {n: v if re.fullmatch(r"\w+", v) else "'" + v.replace("'", "''") + "'" for n, v in settings.items()}
        return "\n".join(line for name, value in literals.items() for line in self.statements_that_set(name, value))

    def statements_that_set(self, name: str, literal: str) -> list[str]:
        """At the level that wins for whoever was measured."""
        in_force = self.options.laid_over(self.settings.in_force(name.partition(".")[0]))
        source = next((setting.source for setting in in_force if setting.name == name), "")
        if source == THE_INDEX:
            return [f"ALTER INDEX {part} SET ({name.partition('.')[2]} = {literal});" for part in self._parts()]
        if source == GIVEN:
            return [f"SET {name} = {literal};  -- where the application sets it now"]
        is_a_roles = self.table.scope.settings_of or source.startswith("ALTER ROLE")
        return [
            self.default_for((self.settings.borrowed_from or self.settings.role) if is_a_roles else None, name, literal)
        ]

    def default_for(self, role: str | None, name: str, literal: str) -> str:
        database = self.transaction.value("SELECT quote_ident(current_database())")
        whose = f"ROLE {quote_name(role)} IN DATABASE" if role else "DATABASE"
        return f"ALTER {whose} {database} SET {name} = {literal};"

    def reindex(self) -> str:
        return f"REINDEX INDEX CONCURRENTLY {self.catalog.index.name};"

    def _parts(self) -> list[str]:
        """The indexes that take options: of a partitioned one, only the partitions' own."""
        if not self.catalog.index.partitioned:
            return [self.catalog.index.name]
        parts = self.catalog.index_parts
        return [f"{quote_name(part.schema)}.{quote_name(part.name)}" for part in parts if part.heap_bytes]

    def how_to_rebuild(self) -> str:
        if self.catalog.index.access_method != "hnsw":
            return f"Rebuild it. {UNTRIED}\n{self.reindex()}"
        links = min(max(2 * self.build_option("m"), _BUILD_DEFAULTS["m"]), 100)
        effort = min(max(2 * self.build_option("ef_construction"), 4 * links), 1000)
        alter = "".join(
            f"ALTER INDEX {name} SET (m = {links}, ef_construction = {effort});\n" for name in self._parts()
        )
        return f"Rebuild it with more links. {UNTRIED}\n{alter}{self.reindex()}"
