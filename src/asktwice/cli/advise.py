from typing import Annotated

import typer

from asktwice.cli.output import Output
from asktwice.cli.question import Question, Target
from asktwice.cli.spread import spread
from asktwice.jobs.advise import Cost


@spread
def advise(
    *,
    target: Target = "",
    minimise: Annotated[Cost, typer.Option(help="What the winner has least of.")] = Cost.LATENCY,
    budget: Annotated[str, typer.Option(metavar="TIME", help="Start nothing that would end later.")] = "30m",
    scratch: Annotated[str | None, typer.Option(metavar="TARGET", help="Where the copy goes, if not here.")] = None,
    rows: Annotated[int | None, typer.Option(min=1, metavar="N", help="Copy only about so many rows.")] = None,
    question: Question,
    out: Output,
) -> None:
    """Build candidate indexes on a copy, and print the cheapest that keeps --at-least, with its migration.

    Only reads TARGET.
    """
    from asktwice.api.advice import advise

    out.run(advise, target, question, minimise=minimise, budget=budget, scratch=scratch, rows=rows)
