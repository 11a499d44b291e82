"""How a model's name is resolved."""

import shutil
from pathlib import Path

import pytest

from sonant.catalog import DEFAULT_ALIGNER, SHORT_NAMES, HubModel, choose_model, find_model
from sonant.errors import ModelError
from sonant.store.locate import locate

STORED = Path(__file__).parent / "store" / "format-1"
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_name_wins_over_the_variable_and_that_over_the_default(monkeypatch):
    monkeypatch.setenv("SONANT_MODEL", "")
    assert (choose_model(None), choose_model(None, DEFAULT_ALIGNER)) == ("parakeet", "wav2vec2")
    monkeypatch.setenv("SONANT_MODEL", "mine")
    assert (choose_model(None), choose_model(None, DEFAULT_ALIGNER)) == ("mine", "mine")
    assert choose_model("other") == "other"
    with pytest.raises(ModelError, match=r"no folder mine.* \$SONANT_MODEL names this model"):
        locate(choose_model(None))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("parakeet", (PARAKEET, "main")),
        ("parakeet-ctc", ("nvidia/parakeet-ctc-0.6b", "main")),
        ("wav2vec2", ("facebook/wav2vec2-base-960h", "main")),
        ("parakeet@541d1f9", (PARAKEET, "541d1f9")),
        ("some/model@refs/pr/1", ("some/model", "refs/pr/1")),
    ],
)
def test_short_names_and_revisions(name, expected):
    assert find_model(name) == HubModel(*expected)


def test_a_folder_wins():
    for name in ("parakeet", "some/model@v1"):
        assert find_model(name) != shutil.copytree(STORED, Path(name)) == find_model(name)
    assert find_model(choose_model(None)) == Path("parakeet")


def test_a_folder_of_other_things_does_not_hide_the_default():
    Path("parakeet").mkdir()
    Path("wav2vec2").touch()
    assert find_model(choose_model(None)) == HubModel(PARAKEET)
    assert find_model("wav2vec2") == HubModel(SHORT_NAMES["wav2vec2"].hub_id)
    with pytest.raises(ModelError, match=f"holds no model.*so give {PARAKEET}"):
        find_model("parakeet")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("parakete", r"Did you mean parakeet\?"),
        ("Parakeet_CTC", r"Did you mean parakeet-ctc\?"),
        ("parakeet-tdt-0.6b-v3", r"Did you mean parakeet\?"),
        ("wav2vec", r"Did you mean wav2vec2\?"),
        ("nemo", r"nemo\. Give .* a short name \(parakeet, parakeet-ctc, whisper, .*wav2vec2\)"),
        ("small", r"Did you mean whisper-small\?"),
        ("turbo", r"Did you mean whisper\?"),
        ("", "name is empty"),
        ("parakeet@", "@ must be followed by a branch"),
        ("parakeet@../../other", "@ must be followed by a branch"),
        (Path("parakeet"), r"no folder parakeet\. Give a"),
        ("x" * 5_000, "There is no folder"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_name(name, message):
    with pytest.raises(ModelError, match=message):
        find_model(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT_NAMES)
def test_the_listed_size_is_that_of_the_download(name):
    size = sum(path.stat().st_size for path in locate(name).iterdir())
    assert SHORT_NAMES[name].size_bytes == pytest.approx(size, rel=0.01)
