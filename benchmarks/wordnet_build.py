"""Build the WordNet set that the other scripts read: uv run benchmarks/wordnet_build.py

It needs Debian's wordnet-base, and downloads all-MiniLM-L6-v2 (Sentence Transformers; Xenova's ONNX copy).
WordNet 3.0 is Princeton University's, and its licence is written beside the set.
"""

import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from wordnet import FOLDER, QUERIES

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from embedding_kit import minilm

SOURCE = Path("/usr/share/wordnet")
ROWS, ROWS_A_FILE, ROWS_A_GROUP, ASKED, SEED = 100_000, 25_000, 5_000, 2_000, 7
FEWEST_WORDS = 5  # shorter examples are phrases, not sentences
TEXTS_A_BATCH = 64


def synsets() -> Iterator[dict[str, Any]]:
    """`man wndb` describes the lines. Those of the licence are indented."""
    for pos in ("noun", "verb", "adj", "adv"):
        for line in (SOURCE / f"data.{pos}").read_text().splitlines():
            if not line.startswith(" "):
                head, gloss = line.split(" | ", 1)
                _, category, _, count, *rest = head.split()
                yield {
                    "text": gloss.split('"')[0].strip(" ;:"),
                    "pos": pos,
                    "category": int(category),
                    "words": [
                        re.sub(r"\(\w+\)$", "", word).replace("_", " ") for word in rest[: 2 * int(count, 16) : 2]
                    ],
                    "examples": re.findall('"([^"]+)"', gloss),
                }


def write(rows: list[dict[str, Any]], path: Path) -> None:
    texts = np.array([row["text"] for row in rows])
    shortest_first = np.argsort(np.strings.str_len(texts), kind="stable")  # so that a batch needs little padding
    batches = np.split(shortest_first, range(TEXTS_A_BATCH, len(rows), TEXTS_A_BATCH))
    vectors = np.concatenate([minilm(texts[batch].tolist()) for batch in batches])[np.argsort(shortest_first)]
    unit = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    column = pa.FixedSizeListArray.from_arrays(pa.array(unit.ravel()), unit.shape[1])
    pq.write_table(pa.Table.from_pylist(rows).append_column("embedding", column), path, row_group_size=ROWS_A_GROUP)
    print(path, flush=True)


if not (SOURCE / "data.noun").exists():
    sys.exit(f"{SOURCE} holds no WordNet. Run: apt install wordnet-base")
if QUERIES.exists():
    sys.exit(f"{FOLDER} holds a set already. Remove it, or name another folder in WORDNET.")
every, draw = list(synsets()), random.Random(SEED)
kept = [every[at] for at in sorted(draw.sample(range(len(every)), ROWS))]
base = [{"id": at, **row, "examples": len(row["examples"]) or None} for at, row in enumerate(kept)]
sentences = sorted({text for row in every for text in row["examples"] if len(text.split()) >= FEWEST_WORDS})
FOLDER.mkdir(parents=True, exist_ok=True)
licence = re.findall(r"^ +\d+ (.*?) *$", (SOURCE / "data.noun").read_text(), re.MULTILINE)
(FOLDER / "LICENSE").write_text("\n".join(licence) + "\n")
for number, first in enumerate(range(0, ROWS, ROWS_A_FILE)):
    write(base[first : first + ROWS_A_FILE], FOLDER / f"base-{number}.parquet")
write([{"id": at, "text": text} for at, text in enumerate(draw.sample(sentences, ASKED))], QUERIES)
