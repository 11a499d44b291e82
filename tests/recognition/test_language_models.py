"""Building a language model, and tuning its weights."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import log_softmax

import sonant
from sonant.decode.beam import BeamSearch
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import LMWeights
from sonant.errors import CorpusError, LanguageModelError, SonantWarning, UsageError
from sonant.evaluation.lm_tuning import tune_lm
from sonant.text import Normalizer, Vocabulary, score

SENTENCES = ["the cat sat", "it's the café", "the cat ran"]


@pytest.fixture
def build(tmp_path):
    def build_from(content, name="text.txt", output="lm.arpa", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sonant.build_lm(tmp_path / name, tmp_path / output, **options).path

    return build_from


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("typed.txt", "\ufeffThe cat sat.\r\n\r\n  It’s the cafe\u0301!\r\n...\r\nTHE\tCAT RAN"),
        ("marked.txt", "<s> the cat sat </s>\nit's <UNK> the café</s>\nthe <\u00ads> cat ran"),
        ("noted.txt", "[the] cat sat\nit's the café\nthe cat ran"),
        ("corpus", "\n".join(json.dumps({"audio": f"{s}.wav", "text": s}) for s in SENTENCES)),
        ("1-2.trans.txt", "\n".join(f"1-2-{n} {s.upper()}" for n, s in enumerate(SENTENCES))),
    ],
)
def test_every_source_of_the_same_sentences_gives_the_same_model(build, name, content):
    expected = build("\n".join(SENTENCES)).read_bytes()
    assert build(content, name).read_bytes() == expected


def test_a_gzipped_model_is_the_same_and_may_be_replaced(build):
    build("other words", output="new/lm.arpa.gz")
    packed = build("a b", output="new/lm.arpa.gz")
    assert gzip.decompress(packed.read_bytes()) == build("a b").read_bytes()


def test_a_model_is_not_taken_for_a_text(build):
    model = build("1984 was a year\n2nd of May\nB52 flew")
    before = model.read_bytes()
    with pytest.raises(CorpusError, match="is an ARPA language model"):
        sonant.build_lm(model, model)
    assert model.read_bytes() == before


def test_case_and_punctuation_can_be_kept(build):
    path = build("Yes, sir", case="keep", remove_punctuation=False)
    assert LanguageModel(path).words[3:] == ("Yes,", "sir")


def test_repeated_lines_get_a_warning(build):
    with pytest.warns(SonantWarning, match="remove the repeats"):
        build("".join(f"word{n} next{n}\n" for n in range(2_000)) * 2)


@pytest.mark.parametrize(
    ("content", "options", "error", "message"),
    [
        ("a b", {"output": "text.txt"}, UsageError, "exists and is not an ARPA model"),
        ("a b", {"output": "."}, UsageError, "it is a folder"),
        ("a b", {"output": "text.txt/lm.arpa"}, UsageError, "not a folder"),
        ("a b", {"order": 9}, UsageError, "from 1 to 8"),
        ("lbi-12-0 A CAT\nlbi-12-1 A DOG", {}, CorpusError, "starts with an id, such as lbi-12-0"),
        ("LJ001-0001|A cat\nLJ001-0002|A dog", {}, CorpusError, "starts with an id"),
        ("1\n00:00:01,000 --> 00:00:02,000\none", {}, CorpusError, "the times of a subtitle"),
        ("?!\n<s>", {}, LanguageModelError, "has no words"),
        ("café".encode("latin-1"), {}, CorpusError, "not UTF-8"),
        ('{"audio": "a.wav", "text": "a', {}, CorpusError, "line 1: not valid JSON"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(build, tmp_path, content, options, error, message):
    with pytest.raises(error, match=message):
        build(content, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["text.txt"]
    assert b"\\data\\" not in (tmp_path / "text.txt").read_bytes()


def test_the_command_reads_a_pipe_and_needs_no_jax(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "sonant", "lm", "/dev/stdin", "--order=2"]
    command += ["--output", tmp_path / "lm.arpa"]
    done = subprocess.run(command, input="a b\nb\n", capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Sentences: 2. Words: 3. 5 1-grams, 4 2-grams\n")
    assert "jax" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert LanguageModel(tmp_path / "lm.arpa").counts == (5, 4)


def test_the_unknown_penalty_is_charged_for_each_word_that_the_model_lacks(build):
    def best(**options):
        state = BeamSearch(vocabulary, Normalizer(), lm=lm, lm_weight=0.5, **options).start()
        state.push(frames)
        [(timed, total)] = state.hypotheses()
        return vocabulary.decode(timed.tokens.tolist()), total

    vocabulary, lm = Vocabulary.from_texts(SENTENCES), LanguageModel(build("\n".join(SENTENCES)))
    path = np.insert(vocabulary.encode("the rat sat"), range(11), 0)
    frames = np.where(np.eye(len(vocabulary))[path], 0.0, -40.0)
    frames[9, vocabulary.encode("c")] = -8.5
    (free, before), (charged, after) = best(), best(unknown_penalty=1)
    assert free == charged == "the rat sat" and before - after == pytest.approx(0.5, abs=1e-3)
    assert best(unknown_penalty=20)[0] == "the cat sat"
    assert best(unknown_penalty=20, hotwords=["rat"])[0] == "the rat sat"


def test_tuning_beats_the_defaults_on_an_overconfident_model(build):
    def scored(weights):
        search, texts = BeamSearch(vocabulary, Normalizer(), beam=8, lm=lm, **vars(weights)), []
        for frames in log_probs:
            state = search.start()
            state.push(frames)
            texts.append(vocabulary.decode(state.hypotheses()[0].spikes.tokens.tolist()))
        return score(references, texts)

    rng, references = np.random.default_rng(0), SENTENCES * 4
    vocabulary, lm = Vocabulary.from_texts(references), LanguageModel(build("\n".join(SENTENCES)))
    paths = [np.insert(vocabulary.encode(text), range(len(text)), 0) for text in references]
    logits = (16 * np.eye(len(vocabulary))[path] for path in paths)
    log_probs = [log_softmax(1.5 * (x + rng.normal(0, 5, x.shape)), axis=1) for x in logits]
    search = BeamSearch(vocabulary, Normalizer(), beam=8, lm=lm)
    tuned = tune_lm(scored, np.mean([search.lm_weight_for(each) for each in log_probs]))
    assert scored(tuned).wer < 0.75 * scored(LMWeights()).wer
