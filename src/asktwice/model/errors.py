"""The two ways in which asktwice declines to answer.

A message writes an argument as Python does, in backticks: `where=`, or `k=5`. The command line makes flags of them.
"""

from asktwice.model.secrets import redact_mistyped
from asktwice.model.verdict import Finding


class InputError(ValueError):
    """Bad usage or input, or a target that cannot be reached (exit 2).

    The message is one line that names the cause and the remedy.
    """

    def __str__(self) -> str:
        return redact_mistyped(super().__str__())


class ArgumentError(InputError):
    """One argument is at fault."""

    def __init__(self, argument: str, cause: str) -> None:
        super().__init__(argument, cause)
        self.argument, self.cause = argument, cause

    def __str__(self) -> str:
        return redact_mistyped(f"`{self.argument}=`: {self.cause}")


class Refusal(Exception):
    """No number that we could vouch for can be had (exit 3)."""

    def __init__(self, code: str, message: str, remedy: str) -> None:
        super().__init__(code, message, remedy)
        self.finding = Finding(code, message, remedy)

    @classmethod
    def of(cls, finding: Finding) -> "Refusal":
        return cls(finding.code, finding.message, finding.remedy)

    def __str__(self) -> str:
        return f"{self.finding.message} {self.finding.remedy}"


class SnapshotLost(Refusal):
    """Nothing more can be asked in this snapshot, of any index."""


class PassingRefusal(SnapshotLost):
    """Its cause may be gone on a second try."""
