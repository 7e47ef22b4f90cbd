from asktwice.cli.options import Json
from asktwice.cli.question import Target


def indexes(target: Target = "", json: Json = False) -> None:
    """List the indexes that order by a distance."""
    from asktwice.report.data import to_json
    from asktwice.report.terminal import say, table
    from asktwice.stores import open_store

    found = open_store(target).indexes()
    if json:
        print(to_json(found))
    elif not found:
        say("No index here orders by a distance.")
    else:
        table(
            ("index", "table", "access method", "operator", "column", ""),
            (
                (
                    index.index,
                    index.table,
                    index.access_method,
                    f"{index.operator} {index.metric or ''}" if index.operator != index.metric else index.operator,
                    index.column,
                    ("" if index.valid else "invalid ") + (f"WHERE {index.predicate}" if index.predicate else ""),
                )
                for index in found
            ),
        )
