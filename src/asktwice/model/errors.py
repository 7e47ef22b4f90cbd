"""The two ways in which asktwice declines to answer."""

from asktwice.model.verdict import Finding


class InputError(ValueError):
    """Bad usage or input, or a target that cannot be reached (exit 2).

    The message is one line that names the cause and the remedy.
    """


class Refusal(Exception):
    """No number that we could vouch for can be had (exit 3)."""

    def __init__(self, code: str, message: str, remedy: str) -> None:
        super().__init__(code, message, remedy)
        self.finding = Finding(code, message, remedy)

    def __str__(self) -> str:
        return f"{self.finding.message} {self.finding.remedy}"


class PassingRefusal(Refusal):
    """A refusal whose cause may be gone on a second try."""
