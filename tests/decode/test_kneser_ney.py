import functools
from collections import Counter, defaultdict

import numpy as np
import pytest


def textbook(sentences, order):
    """P(word | history), by recursion on dictionaries."""
    texts = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    seen = Counter(
        t[a : a + n] for t in texts for n in range(1, order + 1) for a in range(len(t) - n + 1)
    )
    before = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in seen.items()}
    del counts["<s>",]
    followers = defaultdict(dict)
    for gram, count in counts.items():
        followers[gram[:-1]][gram[-1]] = count
    tally = Counter((len(gram), count) for gram, count in counts.items())

    def discount(length, count):
        n, k = lambda count: tally[length, count], min(count, 3)
        return k and k - (k + 1) * n(1) / (n(1) + 2 * n(2)) * n(k + 1) / n(k)

    @functools.cache
    def prob(history, word):
        lower = prob(history[1:], word) if history else 1 / (len(followers[()]) + 1)
        if history not in followers:
            return lower
        after, length = followers[history], len(history) + 1
        count, freed = after.get(word, 0), sum(discount(length, c) for c in after.values())
        return (count - discount(length, count) + freed * lower) / sum(after.values())

    return prob


@pytest.mark.parametrize("order", [1, 2, 4])
def test_the_model_is_that_of_the_textbook(lm_of, zipf_text, order):
    lm, prob = lm_of(zipf_text(1_000), order), textbook(zipf_text(1_000), order)
    for sentence in zipf_text(5) + zipf_text(15, seed=1):
        words = ("<s>", *sentence.split(), "</s>")
        expected = [prob(words[max(0, n - order + 1) : n], words[n]) for n in range(1, len(words))]
        np.testing.assert_allclose(lm.score(words[1:-1]), np.log10(expected), atol=1e-5)


@pytest.mark.parametrize("order", [1, 3, 8])
@pytest.mark.parametrize("text", [["yes"], ["yes"] * 9, ["yes no", "no no yes", "yes"] * 2])
def test_a_tiny_text_gives_a_distribution_with_no_zeros(lm_of, text, order):
    lm = lm_of(text, order)
    for history in ([], ["yes"], ["no", "no"], ["other", "yes"]):
        words = [word for word in lm.words if word != "<s>"]
        probs = 10 ** np.array([lm.score([*history, word])[-2] for word in words])
        assert probs.sum() == pytest.approx(1, abs=1e-5)
        assert probs.min() > 1e-5
