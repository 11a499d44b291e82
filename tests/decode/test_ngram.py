import gzip
import importlib

import numpy as np
import pytest

from sonant.decode import library, ngram
from sonant.decode.ngram import LanguageModel
from sonant.errors import LanguageModelError

ARPA = """\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-2\t<unk>
-99\t<s>\t-0.5
-0.9\t</s>
-0.6\tthé\t-0.25
-0.7\tchaud\t-1.5e-1

\\2-grams:
-0.3\t<s> thé\t-0.125
-0.4\tthé chaud\t+0.0625
-0.2\tchaud </s>
-0.8\tthé thé

\\3-grams:
-0.1\t<s> thé chaud
-0.05\tthé chaud </s>

\\end\\
"""
SENTENCE = ["thé", "chaud", "thé", "froid"]
SCORES = [-0.3, -0.1, 0.0625 - 0.15 - 0.6, -0.25 - 2, -0.9]


@pytest.fixture
def read(tmp_path, engine):
    def read_content(content):
        path = tmp_path / "model.arpa"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return LanguageModel(path)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(ARPA, id="plain"),
        pytest.param(gzip.compress(ARPA.encode()), id="gzip"),
        pytest.param("\N{BYTE ORDER MARK}" + ARPA.replace("\n", "\r\n"), id="windows"),
        pytest.param("Made by hand\nngram 1=9\n\n" + ARPA + "notes", id="other-text"),
        pytest.param(ARPA.replace("\t", "  ").replace("\n", " \n\n "), id="spaces"),
        pytest.param(ARPA.replace("ngram 2=", "ngram  2=   ").replace("\n\n", "\n"), id="tight"),
        pytest.param(ARPA.replace("-99", "-inf").replace("<unk>", "<UNK>").strip(), id="infinite"),
        pytest.param(
            ARPA.replace("3=2", "3=3").replace("\n\n\\e", "\n-1 <s> thé chaud\n\\e"), id="repeat"
        ),
    ],
)
@pytest.mark.parametrize("block", [40, 1 << 20])
def test_every_form_gives_the_scores_worked_out_by_hand(read, monkeypatch, content, block):
    monkeypatch.setattr(ngram, "_BLOCK_CHARACTERS", block)
    lm = read(content)
    assert (lm.order, lm.words) == (3, ("<unk>", "<s>", "</s>", "thé", "chaud"))
    np.testing.assert_allclose(lm.score(SENTENCE), SCORES, atol=1e-6)


def test_an_ngram_counts_even_if_its_context_is_not_listed(read):
    lm = read(ARPA.replace("-0.1\t<s> thé chaud", "-0.1\tchaud thé chaud"))
    expected = [-0.5 - 0.7, -0.15 - 0.6, -0.1, -0.05]
    np.testing.assert_allclose(lm.score(["chaud", "thé", "chaud"]), expected, atol=1e-6)


@pytest.fixture
def kenlm():
    """The oracle. Without it a test fails, since a skip would go unnoticed."""
    try:
        return importlib.import_module("kenlm")
    except ModuleNotFoundError:
        pytest.fail("KenLM is not installed: `make test-slow` installs it", pytrace=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        ARPA.replace("1=5", "1=4").replace("-2\t<unk>\n", ""),
        ARPA.replace("-2\t<unk>", "-inf\t<UNK>"),
        ARPA.replace("thé chaud </s>", "thé chaud chaud"),
    ],
    ids=["whole", "no-unknown", "impossible-unknown", "no-suffix"],
)
def test_odd_models_score_as_in_kenlm(kenlm, read, content):
    lm = read(content)
    theirs = kenlm.Model(str(lm.path))
    for words in np.random.default_rng(0).choice(SENTENCE, (100, 4)).tolist():
        expected = [score for score, _, _ in theirs.full_scores(" ".join(words))]
        np.testing.assert_allclose(lm.score(words), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("order", [2, 3, 6])
def test_built_models_score_as_in_kenlm(kenlm, engine, lm_of, zipf_text, order):
    lm = lm_of(zipf_text(200), order)
    theirs = kenlm.Model(str(lm.path))
    for sentence in zipf_text(30) + zipf_text(50, seed=1):
        expected = [score for score, _, _ in theirs.full_scores(sentence)]
        np.testing.assert_allclose(lm.score(sentence.split()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.6\t", "-0,6\t", "line 10: '-0,6' stands where a logarithm should"),
        ("-0.6\t", "nan\t", "line 10: 'nan' stands"),
        ("-0.125", "1e999", "line 14: '1e999' stands"),
        ("-0.6\t", "0.6\t", "line 10: the log-probability 0.6 is above 0"),
        ("thé thé", "thé café", "line 17: 'café' is not among the 1-grams"),
        ("thé thé", "thé", "line 17: not a log-probability, a 2-gram"),
        ("thé thé", "thé thé thé", "line 17: 'thé' stands"),
        ("2=4", "2=3", "line 19: the 2-grams end after 4, and the header says 3"),
        ("2=4", "2=" + "9" * 25, "line 19: the 2-grams end after 4, and the header says 9,999"),
        ("2=4", "2=-4", r"line 3: expected \\1-grams: and found 'ngram 2=-4'"),
        ("ngram 3=2\n", "", r"line 18: expected \\end\\ and found '\\3-grams:'"),
        ("3=2", "3=2" + "".join(f"\nngram {n}=0" for n in range(4, 10)), "line 10: orders above 8"),
        ("-99\t<s>", "-99\tstart", "line 13: the 1-grams lack <s>"),
        ("\\end\\\n", "", "line 23: the file ends among the 3-grams"),
        (ARPA[-20:], "", "line 21: the file ends among the 3-grams"),
        ("\\data\\", "data", r"has no \\data\\ line.*sonant lm"),
    ],
)
@pytest.mark.parametrize("block", [40, 1 << 20])
def test_a_broken_file_is_refused_by_line(read, monkeypatch, old, new, message, block):
    monkeypatch.setattr(ngram, "_BLOCK_CHARACTERS", block)
    with pytest.raises(LanguageModelError, match=f"model.arpa.*{message}"):
        read(ARPA.replace(old, new))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "not an ARPA model", id="empty"),
        pytest.param(ARPA.encode("latin-1"), "line 10: not UTF-8", id="latin-1"),
        pytest.param(ARPA.encode("utf-16"), "line 1: not UTF-8", id="utf-16"),
        pytest.param(gzip.compress(ARPA.encode())[:-5], "damaged gzip", id="cut-gzip"),
        pytest.param(b"mmap lm http://\0\xff\xfe", "KenLM's binary format", id="binary"),
        pytest.param(bytes(3 << 20), "line 1: longer than", id="zeros"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(read, content, message):
    with pytest.raises(LanguageModelError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(LanguageModelError, match=r"absent\.arpa cannot be read"):
        LanguageModel(tmp_path / "absent.arpa")


def test_both_readers_agree_on_damaged_files(compiled, tmp_path, monkeypatch):
    def outcome():
        try:
            return LanguageModel(path).score(SENTENCE).tolist()
        except LanguageModelError as error:
            return [str(error)]

    rng, path, num_read = np.random.default_rng(0), tmp_path / "model.arpa", 0
    for _ in range(300):
        content, at = bytearray(ARPA.encode()), rng.integers(len(ARPA))
        content[at : at + rng.integers(3)] = rng.choice(list(b"0.-+e \n\0\\a"), 1).tolist()
        path.write_bytes(content)
        native = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(library, "native", lambda: None)
            assert outcome() == pytest.approx(native, abs=1e-4)
        num_read += len(native) > 1
    assert 10 < num_read < 290
