"""How a job, which prints nothing, lets its caller show progress."""


class Progress:
    """Ignores everything. The command line passes one that draws."""

    def announce(self, message: str) -> None:
        """Say something before the work starts, such as how much will be read."""

    def warn(self, message: str) -> None:
        """Say something that even an unattended run should show, such as a large download."""
        self.announce(message)

    def spelt(self, message: str) -> str:
        """A message that goes to someone else, with its arguments as this caller's user writes them."""
        return message

    def start(self, task: str, total: float | None = None) -> None:
        """Begin the next step, ending the last."""

    def advance(self, amount: float = 1) -> None:
        """Count work done on the current step."""
