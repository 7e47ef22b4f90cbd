import pytest

from asktwice.datasets import open_profiles
from asktwice.model.errors import InputError

DEFAULT = (
    "default: {base: b.u8, gt: profiles/default/g.ivec, meta_predicates: p.u8, filtered_gt: profiles/default/f.ivec}"
)


def profiles(folder, top="", more=""):
    (folder / "dataset.yaml").write_text(f"{top}\nprofiles: {{{DEFAULT}, {more}}}")
    return {one.name: one.entry for one in open_profiles(f"{folder}:profile=*")[1:]}


def files(entry, folder):
    return {facet.sources[0].path.removeprefix(f"{folder}/") for facet in entry.facets.values()}


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("1024", "1ki"),
        ("mul:1k..4k/2", "1k 2k 4k"),
        ("mul:1k/2", "1k 2k 4k"),
        ("0..3k/2", "1500 3k"),
        ("1k..3k/1k", "1k 2k 3k"),
        ("linear:1k/2k", "1k 3k"),
        ("fib:100..900", "100 200 300 500 800"),
        ("decade:800", "800 900 1k 2k 3k 4k"),
        ("2k..${base_count}/1k", "2k 3k 4k"),
    ],
)
def test_sized_and_strata_expand_below_the_base_count(tmp_path, spec, names):
    count = "variables: {base_count: '5000'}"
    assert list(profiles(tmp_path, count, f"sized: ['{spec}']")) == names.split()
    assert list(profiles(tmp_path, f"{count}\nstrata: {{s: {{spec: '{spec}'}}}}")) == names.split()


@pytest.mark.parametrize("variable", ["clean_count", "vector_count", "source_base_count"])
def test_an_earlier_count_bounds_the_strata(tmp_path, variable):
    assert list(profiles(tmp_path, f"variables: {{{variable}: '3000'}}\nstrata: ['mul:1k/2']")) == ["1k", "2k"]


@pytest.mark.parametrize("spec", ["1k..3k", "mult:1k/2", "mul:1k..4k/1"])
def test_malformed_sizes_are_refused(tmp_path, spec):
    with pytest.raises(InputError, match="malformed"):
        profiles(tmp_path, more=f"sized: ['{spec}']")


def test_a_generated_size_cuts_the_base_and_has_its_own_truth(tmp_path):
    entry = profiles(tmp_path, more="sized: {ranges: [1k], facets: {gt: 'g-${profile}.ivec'}}")["1k"]
    assert entry.facets["base_vectors"].window == (0, 1000)
    assert files(entry, tmp_path) == {"b.u8", "p.u8", "g-1k.ivec", "profiles/1k/f.ivec"}


def test_in_version_3_a_stratum_keeps_its_filtered_truth_in_a_mixed_set(tmp_path):
    found = profiles(tmp_path, "format_version: 3\nvariables: {base_count: 3000}", "sized: ['mul:1k/2', 1k]")
    assert list(found) == ["1k", "2k", "2k-mixed"]
    assert files(found["2k"], tmp_path) == (layer := {"b.u8", "p.u8", "profiles/2k/g.ivec"})
    assert files(mixed := found["2k-mixed"], tmp_path) == layer | {"profiles/2k-mixed/f.ivec"}
    assert (mixed.base_count, mixed.attributes) == (2000, {"size": "2k", "predicates": "mixed"})


@pytest.mark.parametrize("version", [1, 3])
def test_a_partition_inherits_nothing_whether_marked_or_in_its_own_folder(tmp_path, version):
    more = "p: {base: profiles/p/b.u8}, q: {partition: true, base: q.u8}"
    found = profiles(tmp_path, f"format_version: {version}", more)
    assert [(one.partition, list(one.facets)) for one in found.values()] == [(True, ["base_vectors"])] * 2


def test_a_partition_with_a_parent_is_refused(tmp_path):
    with pytest.raises(InputError, match="q is a partition"):
        profiles(tmp_path, "format_version: 3", "q: {partition: true, inherits: default}")


def test_a_generated_size_starts_where_the_default_does(tmp_path):
    (tmp_path / "b.u8").write_bytes(bytes(range(20)))
    (tmp_path / "dataset.yaml").write_text("profiles: {default: {base: 'b.u8[5..15)'}, sized: ['3']}")
    assert open_profiles(f"{tmp_path}:3")[0].facet("base").array().ravel().tolist() == [5, 6, 7]
