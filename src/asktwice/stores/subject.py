"""A subject: something that answers questions. It may also be tuned and diagnosed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from asktwice.model.verdict import Finding
from asktwice.stores.experiments import Experiment, Knob
from asktwice.stores.protocol import Answer, Context, Question, Settings

UNTRIED = "That needs a build, so it is untried; on most engines `asktwice advise` tries builds on a copy."


@dataclass(frozen=True)
class Width:
    """The most rows that a search can return, and what sets that."""

    rows: int
    set_by: str
    is_meant: bool = False  # it is all that the application asks for, so it lowers k


class Subject(ABC):
    takes: Collection[str] = ()  # the parameters of a question that it is given as they are
    may_widen = True  # it may look further when it is asked for more rows
    exact: Finding | None = None  # why a bare search of it is not worth measuring

    def is_as_good_as_bare(self) -> bool:
        """Whether, though it is a statement, nothing but its index can lose a row."""
        return False

    def longest_shortlist(self, question: Question) -> int:
        """The most rows that a LIMIT of its own lets through, or 0."""
        return 0

    @abstractmethod
    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        """The questions of one call have the same depth and settings. Rows are named by the corpus's ids."""

    @abstractmethod
    def context(self) -> Context: ...

    def width(self, answers: Sequence[Answer], settings: Settings) -> Width | None:
        return None

    @abstractmethod
    def knob(self, name: str | None = None) -> Knob | None:
        """The named search setting, or else the subject's own if we know it."""

    def experiments(self) -> AbstractContextManager[None]:
        """Within this, a failure is a Refusal that leaves the snapshot usable if it can."""
        return nullcontext()

    def diagnose(self, experiment: Experiment) -> list[Finding]:
        """Causes of a poor recall that only this engine has."""
        return []

    @abstractmethod
    def how_to_apply(self, settings: Settings) -> str: ...

    def how_to_rebuild(self) -> str:
        return f"Build the graph with more links. {UNTRIED}"


class Settingless(Subject):
    """It has nothing to report, and nothing to turn."""

    def context(self) -> Context:
        return Context()

    def knob(self, name: str | None = None) -> None:
        return None

    def how_to_apply(self, settings: Settings) -> str:
        return ""
