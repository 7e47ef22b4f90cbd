"""The recall figures of docs/figures.md and docs/filtered-search.md: uv run benchmarks/wordnet_recall.py"""

from wordnet import HNSW, IVFFLAT, QUERIES, asktwice, loaded, span

REAL = ("--queries", QUERIES)


def by_source(target: str, label: str, setting: str) -> None:
    common = ("recall", target, "--seed", 1, "--set", setting)
    results = asktwice(*common) + asktwice(*common, *REAL)
    print(f"| {label} |", " | ".join(span(result["judged_recall"]) for result in results), "|", flush=True)


def by_category(target: str, *settings: str) -> None:
    options = [word for setting in settings for word in ("--set", setting)]
    common = ("recall", target, "--seed", 1, "--per", "category", *options)
    for result in asktwice(*common) + asktwice(*common, *REAL):
        sizes = [span(size["judged_recall"]) for size in result["group_sizes"] if size["min_rows"] >= 1000]
        worst = [f"{group['value']}: {group['judged_recall']['value']:.2f}" for group in result["groups"][:3]]
        cells = [", ".join(settings) or "defaults", result["query_source"], span(result["judged_recall"])]
        print("|", " | ".join([*cells, *sizes, str(result["short_queries"]), ", ".join(worst)]), "|", flush=True)


with loaded() as (target, connection):
    print("| index | stored rows | displaced | real queries |")
    connection.execute(IVFFLAT.format(lists=100))
    for probes in (1, 5, 20):
        by_source(target, f"ivfflat, {probes} of 100 lists", f"ivfflat.probes={probes}")
    connection.execute(f"DROP INDEX items_ivfflat; {HNSW}")
    for width in (20, 40, 100):
        by_source(target, f"hnsw, ef_search {width}", f"hnsw.ef_search={width}")
    (tenth,) = asktwice("recall", target, "--seed", 1, *REAL, "--where", "id % 10 < 1")
    print("\nreal queries, a tenth of the rows:", span(tenth["judged_recall"]), tenth["paths"][0]["path"])
    connection.execute("CREATE INDEX ON items (category); ANALYZE items")
    print("\n| settings | queries | all | groups of 1,000 to 9,999 | 10,000 and more | short | worst |")
    by_category(target)
    by_category(target, "hnsw.iterative_scan=strict_order")
    by_category(target, "hnsw.iterative_scan=relaxed_order")
    by_category(target, "hnsw.iterative_scan=relaxed_order", "hnsw.ef_search=200")
