import pytest

from command import asktwice


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("VECTORDATA_HOME", str(tmp_path))
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "catalog.yaml").write_text(f"- {{name: {name}, path: dataset.yaml}}")
        (tmp_path / name / "dataset.yaml").write_text("profiles: {default: {base: b.u8}}")
    return tmp_path


def listed(*options):
    return [one["dataset"] for one in asktwice("dataset", "list", "--json", *options).results]


@pytest.mark.parametrize(("text", "first"), [("[a, b]", "0"), ("{one: a, two: b}", "one")])
def test_configured_catalogs_are_used_unless_switched_off_or_replaced(home, text, first):
    (home / "catalogs.yaml").write_text(text)
    assert listed() == ["a", "b"] and listed("--catalog", home / "a") == ["a"]
    (home / "settings.yaml").write_text(f"disabled_catalogs: {first}")
    assert listed() == ["b"]
    assert "No catalog has a dataset named 'a'" in asktwice("dataset", "show", "a").err


@pytest.mark.parametrize("broken", ["absent", "ftp://127.0.0.1/x"])
def test_a_broken_catalog_is_named_and_hides_no_other(home, broken):
    (home / "catalogs.yaml").write_text(f"['{broken}', b]")
    assert listed() == ["b"] and broken in asktwice("dataset", "list").out


def test_a_folder_of_catalogs_is_followed_once(home):
    (home / "team").mkdir()
    (home / "catalogs.yaml").write_text("[team, a]")
    (home / "team/catalogs.yaml").write_text("[../b, ..]")
    assert listed() == listed("--catalog", home / "team") == ["b", "a"]
