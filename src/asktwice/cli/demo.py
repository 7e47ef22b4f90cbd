from functools import partial
from typing import TYPE_CHECKING

import typer

from asktwice.cli.flags import with_flags
from asktwice.cli.options import Json, Seed

if TYPE_CHECKING:
    from asktwice.stores.postgres.server.demo import Glance

_K = 10
_CONTRACT = 0.9


def demo(seed: Seed = 7, json: Json = False) -> None:
    """Start a private Postgres, and catch an index that answers well and wrongly, and a filter that starves one."""
    from asktwice import api
    from asktwice.cli.progress import show_progress
    from asktwice.model.verdict import Verdict
    from asktwice.report.data import to_json
    from asktwice.report.lead import lead_of
    from asktwice.report.outline import opening, summary
    from asktwice.report.terminal import paragraph, say, show
    from asktwice.stores.postgres.server import demo as data
    from asktwice.stores.postgres.server.installation import find_binaries
    from asktwice.stores.postgres.server.private import private_server

    seed = seed or 0
    with show_progress() as progress, private_server(find_binaries(progress)) as server:
        progress.start("Loading and indexing")
        data.load(server.target(), seed)
        recall = partial(api.recall, server.target(), seed=seed, at_least=_CONTRACT, progress=progress)
        healthy, broken = with_flags(
            recall(k=_K, index=(data.HEALTHY, data.BROKEN), queries_sql=data.QUERIES_SQL).results
        )
        glance = data.glance(server.target(), _K)
        data.run_application(server.target())
        logged = with_flags(recall(traffic=server.folder / "log"))
    assert logged.traffic is not None
    if json:
        print(to_json([healthy, broken], application=logged.to_dict()))
    else:
        paragraph(
            f"A private Postgres holds the same {data.ROWS:,} clustered vectors twice. One copy has an hnsw index. "
            "The other has an ivfflat index that was created before its rows were loaded. Ask that one:",
            indent="",
        )
        _print_glance(glance)
        say(f"Now `asktwice recall --at-least {_CONTRACT}` asks twice: each index, and an exact scan.")
        say()
        show([summary([healthy, broken]), lead_of(broken)])
        say()
        paragraph(
            "The hnsw index is sound, but the application filters by tenant, and Postgres has logged its searches. "
            "`asktwice recall --traffic postgresql.log` asks them again.",
            indent="",
        )
        say()
        show([opening(logged)])
        say(f"\nSeed {seed}. The server is gone. Try your own: asktwice recall postgresql://user@host/db")
    if (healthy.verdict, broken.verdict, logged.verdict) != (Verdict.OK, Verdict.CRITICAL, Verdict.CRITICAL):
        raise typer.Exit(Verdict.INCONCLUSIVE.exit_code)


def _print_glance(glance: "Glance") -> None:
    from asktwice.report.terminal import say, table

    ids, distances = zip(*glance.returned, strict=True)
    true = {row for row, _ in glance.true}
    say()
    table(
        ("rank", "the index says", "distance", "a scan says", "distance", ""),
        (
            (str(rank), str(row), f"{away:.3f}", str(best), f"{near:.3f}", "" if best in ids else "missed")
            for rank, ((row, away), (best, near)) in enumerate(zip(glance.returned, glance.true, strict=False), 1)
        ),
        indent="  ",
    )
    checks = {
        f"{_K} results": len(ids) == _K,
        "sorted": list(distances) == sorted(distances),
        "distinct": len(set(ids)) == len(ids),
    }
    passed = ", ".join(f"{check}: {'yes' if holds else 'no'}" for check, holds in checks.items())
    say(f"\n  {passed}. True neighbours among them: {len(true & set(ids))} of {_K}.")
    say()
