import numpy as np
import pytest

import sonant
from sonant.decode import library
from sonant.decode.ngram import LanguageModel


@pytest.fixture
def compiled():
    if library.native() is None:
        pytest.skip("the native searches are not built")


@pytest.fixture(params=["native", "python"])
def engine(request, monkeypatch):
    """Run a test on the compiled library, and again as if there were none."""
    if request.param == "python":
        monkeypatch.setattr(library, "native", lambda: None)
    else:
        request.getfixturevalue("compiled")


@pytest.fixture
def lm_of(tmp_path):
    """Build a language model from sentences."""

    def build(sentences, order=3, **options):
        (tmp_path / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
        built = sonant.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa", order=order, **options)
        return LanguageModel(built.path)

    return build


@pytest.fixture(scope="session")
def zipf_text():
    """Random sentences, in which a few words are common and many are rare."""

    def draw(count, seed=0):
        rng = np.random.default_rng(seed)
        return [" ".join(f"w{n}" for n in rng.zipf(1.5, rng.integers(1, 12))) for _ in range(count)]

    return draw
