"""How a job, which prints nothing, lets its caller show progress."""


class Progress:
    """Ignores everything. The command line passes one that draws."""

    def announce(self, message: str) -> None:
        """Say something before the work starts, such as how much will be read."""

    def start(self, task: str, total: float | None = None) -> None:
        """Begin the next step, ending the last."""

    def advance(self, amount: float = 1) -> None:
        """Count work done on the current step."""
