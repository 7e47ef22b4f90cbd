import numpy as np

from diff_kit import IDS, ROWS, diff, rows, said, table
from embedding_kit import sentences, words

TEXTS = sentences(ROWS, 0)
STORED = words(TEXTS)


def held_to(texts, vectors=STORED, embed=words, **options):
    return diff(rows(vectors, body=texts), None, embed=embed, text_column="body", **{"sample": 300} | options)


def test_fresh_vectors_pass_though_they_are_normalised_float16_and_the_model_wavers():
    def wavering(texts, random=np.random.default_rng(0)):  # noqa: B008
        return words(texts) + random.normal(size=(len(texts), 16)) * (random.random((len(texts), 1)) < 0.2) * 0.05

    stored = (STORED / np.linalg.norm(STORED, axis=1, keepdims=True)).astype(np.float16)
    for report in (held_to(TEXTS, stored), held_to(TEXTS, embed=wavering, sample=ROWS)):
        assert (report.exit_code, report.stale.differing) == (0, 0) and 0 < report.stale.share.high < 0.03


def test_the_share_of_stale_vectors_comes_with_an_interval(db):
    table(db, "items", STORED)
    db.run("ALTER TABLE items ADD body text")
    edited = [None if n < 60 else f"{text} more" if n % 5 == 0 else text for n, text in enumerate(TEXTS)]
    db.run("UPDATE items SET body = (%s::text[])[id + 1]", edited)
    report = diff(db.target, None, embed=words, text_column="body", sample=300)
    assert report.exit_code == 1 and said(report).keys() == {"stale-embeddings", "rows-without-text"}
    assert 0.1 < report.stale.share.low < 0.2 < report.stale.share.high < 0.3
    assert all(int(example.key.removeprefix("id=")) % 5 == 0 for example in report.stale.examples)


def test_a_small_edit_to_a_long_text_is_caught():
    long = [f"{text} " * 12 for text in TEXTS[:100]]
    edited = [text + "more" * (n < 10) for n, text in enumerate(long)]
    report = diff(rows(words(long), IDS[:100], body=edited), None, embed=words, text_column="body", sample=100)
    assert report.stale.differing == 10


def test_another_model_is_told_from_a_few_stale_rows():
    for other in (lambda texts: words(texts, model=1), lambda texts: words(texts)[:, :8]):
        report = held_to(TEXTS, embed=other, sample=40)
        assert (report.exit_code, report.stale.share.value) == (1, 1) and "wrong-model" in said(report)
