import shutil

import numpy as np
import pytest

from asktwice.datasets import open_profile
from command import asktwice, codes


def rewrite(spec, facet, change):
    """Change the first query's neighbours, in a copy."""
    path = open_profile(spec).facet(facet).declaration.sources[0].path
    rows = np.fromfile(path, "<i4").reshape(-1, 11)
    rows[0, 1:] = change(rows[0, 1:].tolist())
    rows.tofile(path)


@pytest.mark.parametrize(
    "code", ["rows-not-eligible", "neighbours-missing", "rows-repeated", "out-of-order", "distances-differ"]
)
def test_a_wrong_filtered_truth_is_caught(built, tmp_path, code):
    spec = f"{shutil.copytree(built, tmp_path / 'd')}:3k-0.1"
    profile = open_profile(spec)
    failing = next(row for row in profile.truth("plain").ids[0] if row not in profile.truth().ids[0])
    change = {
        "rows-not-eligible": lambda ids: [failing, *ids[:-1]],
        "neighbours-missing": lambda ids: [*ids[:-1], -1],
        "rows-repeated": lambda ids: [*ids[:-1], ids[-2]],
        "out-of-order": lambda ids: ids[::-1],
        "distances-differ": lambda bits: [one + 2**23 for one in bits],  # doubles a float
    }[code]
    rewrite(spec, "filtered_distances" if code == "distances-differ" else "filtered_gt", change)
    outcome = asktwice("dataset", "verify", spec, "--json")
    plain, filtered = outcome.results
    assert (outcome.code, plain["differing"], filtered["differing"]) == (1, 0, 1) and code in codes(filtered)


def test_a_prefiltered_truth_published_as_postfiltered_is_caught(built, tmp_path):
    manifest = shutil.copytree(built, tmp_path / "d") / "dataset.yaml"
    manifest.write_text(manifest.read_text().replace("prefiltered_neighbor_indices:", "postfiltered_gt:"))
    result = asktwice("dataset", "verify", f"{manifest}:3k-0.1", "--facet", "postfiltered", "--json").result
    assert codes(result) == {"beyond-the-plain-truth"}


def test_profiles_without_the_truth_are_named_and_none_is_no_pass(built):
    outcome = asktwice("dataset", "verify", f"{built}:size=200", "--facet", "prefiltered", "--json")
    assert outcome.code == 0 and len(outcome.results) == 2 and outcome.json["without_truth"] == ["200"]
    assert asktwice("dataset", "verify", f"{built}:size=200", "--facet", "postfiltered").code == 2
