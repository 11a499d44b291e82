import numpy as np
import pytest

from sonant.records import AlignedWord, Alignment, Transcript, Word


@pytest.fixture
def transcript():
    """A transcript at an even pace. Each "|" is a pause of 0.3 s."""

    def make(text, *, seconds=0.3, start=0.0, audio="/data/talk.wav"):
        words = []
        for token in text.split(" ") if text else []:
            if token != "|":
                words.append(Word(token, start, start + seconds, 0.75))
            start += 0.3 if token == "|" else seconds
        return Transcript(audio, start + 5, " ".join(word.word for word in words), tuple(words))

    return make


@pytest.fixture
def random_alignment():
    """Words of many scripts and lengths, which may overlap, have no length, or pass the end."""
    vocabulary = [
        *"a the printing, modern. Mr. 1455 ? « » R&D 한국어 입니다. שלום 字 。 「".split(),  # noqa: SIM905
        "e\u0301te\u0301",
        "今日はとてもいい天気ですね、iPhoneを持って散歩に行きましょう。" * 2,
        "Donaudampfschifffahrtsgesellschaftskapitänswitwenrente",
    ]

    def make(seed):
        rng = np.random.default_rng(seed)
        words, now = [], 0.1
        for token in rng.choice(vocabulary, rng.integers(1, 50)).tolist():
            status = str(rng.choice(["aligned", "estimated", "unspoken"], p=[0.7, 0.15, 0.15]))
            seconds = rng.choice([0, 0.0003, 0.2, 0.5, 12], p=[0.05, 0.05, 0.5, 0.35, 0.05])
            end = now if status == "unspoken" else now + float(seconds)
            words.append(AlignedWord(token, now, end, float(rng.random()), status))
            now = max(now, end + float(rng.choice([-0.05, 0, 0, 0.04, 0.4, 3])))
        text = " ".join(word.word for word in words)
        return Alignment(None, max(now - float(rng.random()), 2), text, tuple(words), ())

    return make
