"""A corpus of records, whose filters are judged by the reference evaluator and never by the engine.

Most such engines have no snapshot, so it watches for change instead.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from asktwice import filters
from asktwice.filters import tree
from asktwice.filters.evaluate import MISSING, look_up
from asktwice.filters.masks import Masks
from asktwice.model.cells import as_text
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.groups import keys_of
from asktwice.model.vectors import Block
from asktwice.model.verdict import Finding
from asktwice.stores.collection.agreement import disagreement, to_count
from asktwice.stores.collection.changes import Stamped, StampedChanges
from asktwice.stores.collection.groups import FieldGroups
from asktwice.stores.collection.keys import KeyBook, ids_of, lots
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Collection, Key, Records, RowSource
from asktwice.stores.collection.server_truth import ServerTruth
from asktwice.stores.corpus import Census, Changes, Corpus, Cost, Export, Exported, InDoubt, Labelled
from asktwice.stores.fingerprints import fingerprint, least_holders
from asktwice.stores.given import admit_vectors
from asktwice.stores.protocol import Context, Question, Row, Scope, Value, groups_of

if TYPE_CHECKING:
    from asktwice.files import QueryTable

_ROWS_WATCHED = 500
# A change to more than this share of the rows could move the figure by as much.
_MOST_CHANGE = 0.005
_EXPORT = (
    "export the rows with their fields, give file:PATH as TARGET, and name the application's filtered search with "
    "`search=`."
)
_BYTES = "The store keeps bytes. If it was sent other numbers, this leaves out what that lost: give them with `base=`."

Page = tuple[Records, Sequence[int], list[str | None]]  # with the positions that are in scope, and their groups


class RecordCorpus(Corpus):
    carried: Sequence[str] = ()  # the fields that a drawn row takes along as parameters

    def __init__(self, source: RowSource, scope: Scope, book: KeyBook) -> None:
        if not source.has_payloads:
            cause = "An index file holds no fields to filter by."
            if not scope.is_bare:
                raise InputError(f"{cause} Leave `where=` and `per=` out; or {_EXPORT}")
            self.no_own_filters = f"{cause} Leave the column out; or {_EXPORT}"
        if source.lossy and not (scope.base or scope.is_compared):
            raise _needs_base(source.lossy)
        if scope.metric and scope.metric.on_bits != source.metric.on_bits:
            raise ArgumentError("metric", f"these vectors have no {scope.metric} distance. Leave it out.")
        self._source, self._scope, self.book = source, scope, book
        self.metric, self.reads_base = scope.metric or source.metric, source.reads_base
        self.is_lossy, self.has_parts = source.lossy is not None, source.has_parts
        if self.has_parts and scope.base:
            raise ArgumentError("base", "it gives one vector for a row, and these rows have several. Leave it out.")
        self._where = None if scope.where is None else filters.parse(scope.where)
        self._per = FieldGroups([key.path for key in keys_of(scope.per)])
        self._matching: int | None = None  # rows that `where` keeps, once a whole pass has counted them
        self._count = self._count_rows()
        has_one = isinstance(source, Collection) and type(source).exact is not Collection.exact
        self.has_exact_search = has_one and self.metric is source.metric and scope.statement is None
        if scope.server_truth:
            if not (isinstance(source, Collection) and self.has_exact_search):
                lacks = f"searches exactly only by {source.metric}" if has_one else "has no exact search"
                raise ArgumentError("truth", f"this store {lacks}. Leave it out.")
            self.reference = ServerTruth(source, self)
        self._watched: dict[Key, Value] = {}
        if not source.has_snapshot and (first := self._first_page) and first.vectors is not None:
            self._watched = dict(zip(first.keys[:_ROWS_WATCHED], first.vectors, strict=False))

    def _count_rows(self) -> int:
        if not (count := self._source.count()):
            raise _no_rows()
        return count

    def _learn(self, groups: Iterable[str]) -> None:
        if self._matching is None and not all(map(self._per.knows, groups)):
            for _ in self._pass(with_vectors=False):
                pass

    def group_values(self, group: str) -> list[Any]:
        self._learn([group])
        return self._per.values(group)

    def spell_groups(self, groups: Sequence[str]) -> list[str]:
        self._learn(groups)
        return list(map(self._per.spell, groups))

    def group_of(self, question: Question) -> dict[tree.Key, Any]:
        values = () if question.group is None else self.group_values(question.group)
        return dict(zip(self._per.paths, values, strict=False))

    def filter_for(self, question: Question) -> filters.Filter | None:
        parts = [part for part in (self._where, question.filter) if part]
        parts += [tree.Compare(path, "=", value) for path, value in self.group_of(question).items()]
        return tree.And(tuple(parts)) if len(parts) > 1 else next(iter(parts), None)

    def _fields(self, questions: Sequence[Question]) -> list[str]:
        keys = [key for one in (self._where, *(q.filter for q in questions)) if one for key in filters.fields(one)]
        return list(dict.fromkeys([*(key[0] for key in (*keys, *self._per.paths)), *self.carried]))

    def _kept(self, records: Records) -> tuple[Sequence[int], list[str | None], int]:
        """The positions in scope, their groups, and how many `where` keeps."""
        payloads = records.payloads or [None] * len(records.keys)
        kept: Sequence[int] = range(len(payloads))
        if self._where:
            kept = [at for at, payload in enumerate(payloads) if filters.matches(self._where, payload)]
        if not self._per.paths:
            return kept, [None] * len(kept), len(kept)
        grouped = [(at, group) for at in kept if (group := self._per.of(payloads[at])) is not None]
        return [at for at, _ in grouped], [group for _, group in grouped], len(kept)

    def _pass(self, with_vectors: bool, questions: Sequence[Question] = ()) -> Iterator[Page]:
        matching = 0
        for records in self._source.read(self._fields(questions), with_vectors):
            kept, groups, count = self._kept(records)
            matching += count
            yield records, kept, groups
        self._matching = matching

    def _pages(self, keys: Sequence[Key], questions: Sequence[Question] = ()) -> Iterator[Page]:
        for start in range(0, len(keys), ROWS_A_PAGE):
            records = self._source.get(keys[start : start + ROWS_A_PAGE], self._fields(questions))
            yield records, *self._kept(records)[:2]

    def cost(self) -> Cost:
        """The server's own truth copies the rows that are found, and a first page, which an engine may read too."""
        if self.reference:
            return Cost(self._count, 2 * self._width * min(self._count, ROWS_A_PAGE), found_row=self._width)
        return Cost(self._count, self._width * self._count)

    @cached_property
    def _first_page(self) -> Records | None:
        return next((records for records in self._source.read((), True) if records.keys), None)

    @cached_property
    def _width(self) -> int:
        first = self._first_page
        if first is None or first.vectors is None:
            return 0
        size = sum(part.nbytes for part in first.parts) if first.parts else first.vectors.nbytes
        return size // len(first.keys) // (8 if first.vectors.dtype == bool else 1)

    @cached_property
    def _example(self) -> Value:
        """A filter may keep only a late row, so that is sought without copying the vectors before it."""
        firsts = (self._pages([page.keys[kept[0]]]) for page, kept, _ in self._pass(with_vectors=False) if kept)
        try:
            for _, vector in _vectors(chain.from_iterable(firsts) if self.reference else self._pass(with_vectors=True)):
                return vector
        except InputError:  # a store with a schema has no such field
            self._require_fields()
            raise
        self._require_fields()
        self._require_the_same_filter()
        asked = " and ".join(filter(None, (self._scope.where, self._scope.per and f"has {self._scope.per}")))
        if not asked:
            raise _no_rows()
        raise Refusal("no-rows", f"No row with a vector meets: {asked}.", "Check the fields' names and types.")

    def _require_fields(self) -> None:
        for key in keys_of(self._scope.per):
            key.require_a_field()

    def example(self) -> Value:
        return self._example

    def admit(self, table: "QueryTable") -> list[Question]:
        questions = admit_vectors(table, self._example)
        if self._is_cut_to_bytes and not np.array_equal([q.value for q in questions], np.asarray(table.vectors)):
            limits = np.iinfo(self._example.dtype)
            raise _needs_base(f"whole numbers from {limits.min} to {limits.max}, unlike these queries")
        return questions

    @property
    def _is_cut_to_bytes(self) -> bool:
        """Bytes are all of a model that gives bytes, and a ruin of one that gives floats."""
        return isinstance(self._source, Collection) and not self._scope.base and self._example.dtype.kind in "iu"

    def scan(self, questions: Sequence[Question]) -> Iterator[Block]:
        own = {} if self._scope.search else to_count(questions) | self._doubtful(questions)
        masks, counts = Masks(list(own.values())), np.zeros(len(own), np.int64)

        def counted() -> Iterator[Page]:
            for page in self._pass(True, questions):
                if own and (records := page[0]).keys:
                    counts[:] += masks.over(records.payloads or [None] * len(records.keys)).sum(axis=1)[masks.of_query]
                yield page

        for block, keys in _blocks(counted(), questions):
            self.book.spill(block.ids, keys)
            yield block
        self._require_the_same_filter()
        for (name, filter), ours in zip(own.items(), counts.tolist(), strict=True):
            self._require_as_many(filter, ours, f"the filter of {name}, {filters.to_text(filter)}")

    def _doubtful(self, questions: Sequence[Question]) -> dict[str, filters.Filter]:
        whole = ((q.name, self.filter_for(q)) for q in reversed(questions) if q.filter or q.group is not None)
        return dict({repr(f): (name, f) for name, f in whole if f and self._source.misreading(f)}.values())

    def _require_the_same_filter(self) -> None:
        if self._where and not self._scope.search:
            self._require_as_many(self._where, self._matching or 0, "the filter")

    def _require_as_many(self, filter: filters.Filter, ours: int, what: str) -> None:
        if abs(ours - (theirs := self._source.count(filter))) > abs(self._source.count() - self._count):
            raise disagreement(filter, what, ours, theirs, self._source.misreading(filter))

    def fetch(self, ids: Sequence[int], questions: Sequence[Question]) -> Iterator[Block]:
        return (block for block, _ in _blocks(self._pages(self.book.keys_of(ids), questions), questions))

    def changes(self, questions: Sequence[Question]) -> Changes:
        if self.reach:
            raise InDoubt("the store itself reads a statement's filters, which may follow the clock")

        def pages() -> Iterator[Stamped]:
            matching = 0
            for records, stamps in self._source.stamped(self._fields(())):
                _, groups, count = self._kept(records)
                matching += count
                yield records, stamps, groups
            self._matching = matching
            self._require_the_same_filter()

        return StampedChanges(pages, str(self.metric), self._width, self.book)

    def names(self, ids: Sequence[int]) -> list[str]:
        return [f"{self._source.key_name}={key}" for key in self.book.names(ids)]

    def cells(self, ids: Sequence[int], column: str) -> list[object]:
        if not self._source.has_payloads:
            raise ArgumentError("text_column", "an index file holds no text. Leave it out.")
        return self._source.cells(self.book.keys_of_scanned(ids), column)

    def _key_field(self, spare: str = "id") -> tuple[str, tree.Key | None]:
        """What names a row, with its path unless it is the store's own key."""
        source = self._source
        (name,) = self._scope.key or [source.key_name if source.keys_last else spare]
        if name == source.key_name:
            return name, None
        try:
            next(source.read([name.partition(".")[0]], False), None)
        except InputError as error:
            raise ArgumentError("key", f"name the column that holds the ids, or {source.key_name}. {error}") from None
        return name, tuple(name.split("."))

    def labels(self) -> tuple[Sequence[str], Iterator[Labelled]]:
        name, field = self._key_field()
        return [name], self._labelled(field)

    def export(self, spare_key: Sequence[str] = ()) -> Export:
        name, field = self._key_field(*spare_key[:1])
        if self._scope.key and not field and self._source.has_payloads:  # a field may be called as the key is
            first = next((records.payloads[0] for records in self._source.whole() if records.payloads), None)
            field = (name,) if name in (first or ()) else None
        return Export([name], self.cost().scan, self._exported(field))

    def _exported(self, field: tree.Key | None) -> Iterator[Exported]:
        for records in self._source.whole():
            keys, fields = records.keys, records.payloads or [None] * len(records.keys)
            labels = [look_up(field, one) for one in fields] if field else map(self._source.label, keys)
            vectors = [part.tobytes() for part in records.parts] if records.parts else records.vectors
            named = [None if label is MISSING else label for label in labels]
            yield Exported(named, ids_of(keys).tolist(), keys, vectors, fields)

    def _labelled(self, field: tree.Key | None) -> Iterator[Labelled]:
        found = False
        for records in self._source.read(list(dict.fromkeys([*self._fields(()), *(field or ())[:1]])), False):
            groups = {at: group or "" for at, group in zip(*self._kept(records)[:2], strict=True)}
            labels = [look_up(field, payload) for payload in records.payloads or ()] if field else records.keys
            for at, (label, row) in enumerate(zip(labels, ids_of(records.keys).tolist(), strict=False)):
                if label is not None and label is not MISSING:
                    found = True
                    yield Labelled(str(as_text(label)), row, records.keys[at], groups.get(at))
        if not found:
            raise ArgumentError("key", f"no row has a field {'.'.join(field or ())}. Name the one that holds the ids.")

    def remember(self, keys: Sequence[Key]) -> None:
        self.book.remember(keys)

    def rows(self, ids: Sequence[int]) -> list[Row]:
        return self._rows(self.book.keys_of(ids))

    def rows_by_key(self, keys: Sequence[tuple[str, ...]]) -> list[Row]:
        return self._rows([int(text) if kind == "int" else text for kind, text in keys])

    def twins(self, marks: Set[str], most: int) -> dict[str, list[Row]]:
        # Keys may be of mixed types, so they are ordered as text.
        every = ((fingerprint(vector), (repr(key), key)) for key, vector in _vectors(self._pass(with_vectors=True)))
        keys = [key for holders in least_holders(every, marks, most).values() for _, key in holders]
        found: dict[str, list[Row]] = {}
        for row in sorted(self._rows(keys), key=lambda row: row.name):
            found.setdefault(fingerprint(row.value), []).append(row)
        return found

    def _rows(self, keys: Sequence[Key]) -> list[Row]:
        rows = {}
        for records, kept, groups in self._pages(keys):
            for at, group in zip(kept, groups, strict=True):
                assert records.vectors is not None
                key = records.keys[at]
                lasting = (type(key).__name__, str(key)) if self._source.keys_last else None
                name = f"{self._source.key_name}={key}"
                payload, row = (records.payloads and records.payloads[at]) or {}, self.book.remember([key])[0]
                carried = {field: payload[field] for field in self.carried if field in payload}
                rows[key] = Row(row, name, records.vectors[at].copy(), lasting, group, carried)
        return [rows[key] for key in keys if key in rows]

    def draw(self, count: int, seed: int) -> list[Row]:
        rows = self._draw(count, seed)
        if not self._source.has_snapshot:
            keys = self.book.keys_of([row.id for row in rows[:_ROWS_WATCHED]])
            self._watched = {key: row.value for key, row in zip(keys, rows, strict=False)} | self._watched
        return rows

    def _draw(self, counts: Mapping[str, int] | int, seed: int) -> list[Row]:
        """The rows with the lowest lots: so many in all, or so many of each group."""
        total = counts if isinstance(counts, int) else sum(counts.values())
        drawn: list[tuple[int, Key, str | None]] = []
        for records, kept, groups in self._pass(with_vectors=False):
            keys = [records.keys[at] for at in kept]
            drawn += zip(lots(ids_of(keys), seed).tolist(), keys, groups, strict=True)
            if len(drawn) > 4 * total:
                drawn = _lowest(drawn, counts)
        return self._rows([key for _, key, _ in _lowest(drawn, counts)])

    draw_within = _draw

    def context(self, census: Census | None) -> Context:
        findings, doubts = list(self._source.findings_of_rows()), list[Finding]()
        findings += self.reference.findings if self.reference else ()
        if self._scope.search and self._where and self._matching == self._source.count():
            message = "`where=` keeps every row, so the truth is that of an unfiltered search."
            findings.append(Finding("filter-keeps-all", message, "If it should not, check its names and values."))
        if changed := self._changed():
            message = (
                f"This store has no snapshots, and about {changed:.2%} of its rows changed during the measurement."
            )
            found = Finding("rows-changed", message, "Measure while writes are paused, or on a copy.")
            (doubts if changed > _MOST_CHANGE else findings).append(found)
        return Context(findings=tuple(findings), doubts=tuple(doubts), notes=(_BYTES,) * self._is_cut_to_bytes)

    def _changed(self) -> float:
        """The share of rows added or removed, or of watched rows that no longer have their vector."""
        if self._source.has_snapshot:
            return 0.0
        now = self._source.get(list(self._watched), ())
        vectors = () if now.vectors is None else now.vectors
        # Qdrant's local mode normalises its vectors again at each search, which moves their last bits.
        pairs = ((self._watched[key], vector) for key, vector in zip(now.keys, vectors, strict=True))
        same = sum(np.allclose(*pair, rtol=1e-5, atol=0, equal_nan=True) for pair in pairs)
        rewritten = 1 - same / len(self._watched) if self._watched else 0.0
        return max(abs(self._source.count() - self._count) / self._count, rewritten)


def _vectors(pages: Iterable[Page]) -> Iterator[tuple[Key, Value]]:
    for records, kept, _ in pages:
        yield from ((records.keys[at], records.vectors[at]) for at in kept if records.vectors is not None)


def _no_rows() -> Refusal:
    return Refusal("no-rows", "The collection has no row with a vector.", "Measure again once it is loaded.")


def _needs_base(kept: str) -> Refusal:
    message = f"The store keeps its vectors only as {kept}, and a truth made from those would flatter."
    return Refusal("needs-base", message, "Give the original vectors with `base=FILE`.")


def _lowest(
    drawn: Iterable[tuple[int, Key, str | None]], counts: Mapping[str, int] | int
) -> list[tuple[int, Key, str | None]]:
    ordered = sorted(drawn, key=lambda entry: entry[0])
    if isinstance(counts, int):
        return ordered[:counts]
    taken: Counter[str | None] = Counter()
    kept = []
    for entry in ordered:
        taken[entry[2]] += 1
        if taken[entry[2]] <= counts.get(str(entry[2]), 0):
            kept.append(entry)
    return kept


def _blocks(pages: Iterable[Page], questions: Sequence[Question]) -> Iterator[tuple[Block, Sequence[Key]]]:
    codes = {group: code for code, group in enumerate(groups_of(questions))}
    filtered = any(question.filter is not None for question in questions)
    for records, kept, found in pages:
        groups = np.array([codes[group] for group in found if group in codes], np.int64) if codes else None
        wanted = records.take([at for at, group in zip(kept, found, strict=True) if group in codes] if codes else kept)
        if wanted.keys and wanted.vectors is not None:
            vectors = np.concatenate(wanted.parts) if wanted.parts else wanted.vectors
            counts = np.array([len(part) for part in wanted.parts]) if wanted.parts else None
            packed = np.packbits(vectors, axis=1) if vectors.dtype == bool else vectors
            payloads = (wanted.payloads or [None] * len(wanted.keys)) if filtered else ()
            yield Block(ids_of(wanted.keys), packed, groups, payloads=payloads, parts=counts), wanted.keys
