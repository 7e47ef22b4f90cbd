"""What the functions return: the JSON's fields as attributes, shown as the command line shows them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from asktwice.model.errors import ArgumentError
from asktwice.report import data
from asktwice.report.layouts import print_run
from asktwice.report.run import Kind, Run
from asktwice.report.terminal import captured, print_findings

Row = TypeVar("Row")


class _Shown(ABC):
    schema = data.SCHEMA

    @abstractmethod
    def print_text(self) -> None: ...

    @abstractmethod
    def _forms(self) -> dict[str, Callable[[], str]]: ...

    def render(self, format: str = "text") -> str:
        """As the command line would write it: `text`, `json`, `html`, `prometheus` or `junit`."""
        forms = {"text": lambda: captured(self.print_text), **self._forms()}
        if format not in forms:
            raise ArgumentError("format", f"this report has no form {format!r}. Use one of: {', '.join(forms)}.")
        return forms[format]()

    def to_dict(self) -> dict[str, Any]:
        """The JSON, as dicts and lists."""
        return dict(json.loads(self.render("json")))

    def __repr__(self) -> str:
        return self.render().strip()

    def _repr_html_(self) -> str:
        from asktwice.report.page import to_fragment

        return to_fragment(self if isinstance(self, Run) else None, repr(self))


def _page(run: Run[Any]) -> str:
    from asktwice.report.page import to_html

    return to_html(run)


@dataclass(frozen=True, repr=False)
class Report(_Shown, Run[Kind]):
    """What `recall`, `approve`, `check` or `tune` found. It is true when the command line would exit 0."""

    printer: Callable[[Run[Any]], None] = field(default=print_run, kw_only=True, repr=False, compare=False)

    def __bool__(self) -> bool:
        return not self.exit_code

    def print_text(self) -> None:
        if self.results or self.unapproved:
            self.printer(self)
        else:
            print_findings(self.findings)

    def _forms(self) -> dict[str, Callable[[], str]]:
        from asktwice.report import monitoring

        return {
            "json": lambda: data.to_json(self.results, **self.beside_results) + "\n",
            "html": partial(_page, self),
            "prometheus": lambda: monitoring.to_prometheus(self),
            "junit": lambda: monitoring.to_junit(self),
        }


@dataclass(frozen=True, repr=False)
class Listing(_Shown, Generic[Row]):
    """What `indexes`, `history` or `retire` found. It judges nothing, so it has no verdict."""

    results: Sequence[Row]
    printer: Callable[[Sequence[Row]], None] = field(repr=False, compare=False)
    page: Run[Any] | None = None

    def __iter__(self) -> Iterator[Row]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def print_text(self) -> None:
        self.printer(self.results)

    def _forms(self) -> dict[str, Callable[[], str]]:
        forms = {"json": lambda: data.to_json(self.results) + "\n"}
        return forms | {"html": partial(_page, self.page)} if self.page else forms
