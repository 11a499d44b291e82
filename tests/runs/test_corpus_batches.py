"""The public batcher, and corpora that are mixed by weight."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.audio import read_utterance
from sonant.batching.buckets import draw_mixture
from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.text import Vocabulary

CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus"
BOTH = [CORPUS / "train.jsonl", CORPUS / "test.jsonl"]


def drawn(batches, count):
    return [id for batch in itertools.islice(batches, count) for (id,) in batch.ids if id]


def test_a_batch_holds_the_samples_and_the_tokens_of_its_utterances():
    batches = sonant.CorpusBatches(BOTH[1], sample_rate=8_000, batch_seconds=6)
    by_id = {each.id: each for each in sonant.read_corpus(BOTH[1])}
    assert sorted(drawn(batches, batches.per_epoch)) == sorted(by_id)
    assert drawn(batches, 20) == drawn(batches, 20)
    batch = next(iter(batches))
    audio, text = batch.load(range(batch.num_rows + 1))
    assert not audio.mask[-1].any() and not text.mask[:, -1].any()
    for row, id in enumerate(drawn(batches, 1)):
        samples = audio.values[row][audio.mask[row]]
        np.testing.assert_array_equal(samples, read_utterance(by_id[id], 8_000))
        spelled = batches.vocabulary.decode(text.values[row][text.mask[row]].tolist())
        assert spelled == batches.normalizer(by_id[id].text)


def test_bad_utterances_are_named(tmp_path):
    good = sonant.read_corpus(BOTH[1])[0]
    rows = [{"audio": str(good.audio), "text": "ab"}, {"audio": "gone.wav", "text": "a"}]
    (corpus := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(SonantWarning, match="Leaving out gone.wav"):
        assert len(sonant.CorpusBatches(corpus).utterances) == 1
        with pytest.raises(CorpusError, match="no token for 'b'"):
            sonant.CorpusBatches(corpus, vocabulary=Vocabulary.from_texts(["a"]))


def test_each_corpus_gets_its_share_of_the_draws():
    plain, mixed = (sonant.CorpusBatches(BOTH, weight=each) for each in (None, [1, 3]))
    assert sorted(drawn(plain, plain.per_epoch)) == sorted(x.id for x in plain.utterances)
    ids = drawn(mixed, 10 * mixed.per_epoch)
    assert np.mean([id.startswith("2:") for id in ids]) == pytest.approx(0.75, abs=0.02)
    assert set(ids) == {each.id for each in mixed.utterances}


def test_no_utterance_is_drawn_again_before_the_rest_of_its_corpus():
    shares, counts = [(np.arange(7), 0.9), (np.arange(7, 100), 0.1)], Counter()
    for epoch in range(25):
        counts.update(draw_mixture(shares, seed=1, epoch=epoch).tolist())
        assert all(np.ptp([counts[n] for n in indices]) <= 1 for indices, _ in shares)
    assert sum(counts[n] for n in range(7)) == 2_250


@pytest.mark.parametrize(
    ("corpus", "weight", "message"),
    [
        (BOTH, [1], "one --weight for each corpus"),
        (BOTH, [1, 0], "above 0, not 0"),
        (BOTH, [1, float("nan")], "above 0"),
        (BOTH, ["1", "2"], "above 0"),
        (BOTH[:1] * 2, None, "given twice"),
        ([], None, "corpus must be a path"),
    ],
)
def test_a_wrong_mixture_is_refused_before_any_work(tmp_path, corpus, weight, message):
    with pytest.raises(UsageError, match=message):
        sonant.train(corpus, tmp_path / "run", weight=weight)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_mixed_run_resumes_only_with_its_weights(tiny_recipe, tmp_path):
    def train(steps, weight):
        options = {"recipe": tiny_recipe, "mesh": [1, 1, 1]}
        return sonant.train(BOTH, tmp_path, weight=weight, steps=steps, **options)

    train(2, [1, 3])
    with pytest.raises(UsageError, match=r"--weight was \[1.0, 3.0\], and is now not given"):
        train(4, None)
    assert train(4, [1, 3]).resumed_from == 2
