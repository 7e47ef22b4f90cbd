import typer

from asktwice.cli.options import Json
from asktwice.cli.question import Question, Target, takes_question
from asktwice.model.verdict import Verdict, worst


@takes_question
def recall(*, target: Target = "", question: Question, json: Json = False) -> None:
    """Measure each vector index against an exact scan of the same snapshot.

    With no options: every index, at k = 10, on 1,000 stored rows and 1,000 displaced ones. Only reads.
    """
    from asktwice.cli.progress import show_progress
    from asktwice.measure.recall import measure_recall
    from asktwice.report.data import to_json
    from asktwice.report.recall import print_details, print_recall
    from asktwice.stores import open_store

    request = question.request()
    with show_progress(announce_on_stdout=not json) as progress:
        results = measure_recall(open_store(target), request, progress)
    refusals = [result for result in results if result.verdict is Verdict.REFUSED]
    if json:
        print(to_json(results))
    elif request.dry_run:
        print_details(refusals)
    else:
        print()
        print_recall(results)
    if refusals or not request.dry_run:
        raise typer.Exit(worst(result.verdict for result in results).exit_code)
