import jax
import numpy as np
import pytest

from sonant import nn

KEY = jax.random.key(0)
KINDS = [("static", 0), ("uniform", 1), ("normal", 3), ("poisson", 0)]


def sample(masker, lengths, time):
    return jax.device_get(
        jax.jit(lambda n: masker.sample(KEY, (len(n), time), n))(np.array(lengths))
    )


def runs(row):
    """The lengths of the masked stretches, and of the gaps between them."""
    edges = np.diff(np.flatnonzero(np.diff(row, prepend=False, append=False)))
    return edges[::2], edges[1::2]


def brute_force(masker, length, rng):
    """The definition, one span at a time."""
    span, mask = masker.span, np.zeros(length, bool)
    count = max(masker.min_spans, int(masker.rate * length / span + rng.random()))
    widths = {
        "static": np.full(count, span),
        "uniform": rng.integers(masker.spread, 2 * span + 1, count),
        "normal": np.maximum(1, rng.normal(span, masker.spread, count).round().astype(int)),
        "poisson": rng.poisson(span, count),
    }[masker.kind]
    if count and not widths.any():
        widths[0] = min(span, length - 1)
    if not masker.no_overlap:
        starts = rng.permutation(max(0, length - widths.min(initial=length + 1) + 1))
        for start, width in zip(starts, widths, strict=False):
            mask[start : start + width] = True
        return mask
    free = [(0, length)]
    for width in sorted(widths[widths > 0], reverse=True):
        sizes = np.array([(end - first) * (end - first >= width) for first, end in free])
        if sizes.any():
            first, end = free.pop(rng.choice(len(free), p=sizes / sizes.sum()))
            start = rng.integers(first, end - width + 1)
            mask[start : start + width] = True
            free += [(first, start - masker.min_gap), (start + width + masker.min_gap, end)]
    return mask


@pytest.mark.parametrize("no_overlap", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "spread"),
    [KINDS[0], *(pytest.param(*kind, marks=pytest.mark.slow) for kind in KINDS[1:])],
)
@pytest.mark.optimized
def test_the_law_is_that_of_brute_force(kind, spread, no_overlap):
    masker = nn.SpanMask(0.6, 3, kind, spread, min_spans=1, no_overlap=no_overlap, min_gap=1)
    rng, lengths, draws = np.random.default_rng(0), [2, 17], 4000
    masks = sample(masker, np.repeat(lengths, draws), 20).mask.reshape(2, draws, 20)
    for ours, length in zip(masks, lengths, strict=True):
        theirs = [brute_force(masker, length, rng) for _ in range(draws)]
        np.testing.assert_allclose(ours[:, :length].mean(0), np.mean(theirs, 0), atol=0.045)
        assert ours.sum(1).mean() == pytest.approx(np.sum(theirs, 1).mean(), abs=0.25)


@pytest.mark.parametrize("no_overlap", [False, True])
@pytest.mark.parametrize(
    "rate", [0.001, 0.65, *(pytest.param(rate, marks=pytest.mark.slow) for rate in (0, 1))]
)
def test_short_rows_and_extreme_rates(rate, no_overlap):
    lengths = np.tile(np.arange(26), 40)
    kind, spread = KINDS[int(rate * 1000) % 3 + no_overlap]
    mask, count = sample(nn.SpanMask(rate, 10, kind, spread, no_overlap=no_overlap), lengths, 25)
    assert not (mask & (np.arange(25) >= lengths[:, None])).any()
    assert (count <= np.ceil(rate * lengths / 10)).all()
    assert mask.any() == (rate > 0) or rate == 0.001


def test_a_long_row_is_not_shredded_beside_short_ones():
    beside, alone = (
        sample(nn.SpanMask(), [749, other] * 100, time).mask[::2]
        for other, time in ((99, 800), (749, 749))
    )
    np.testing.assert_array_equal(beside[:, :749], alone)
    assert alone.mean() == pytest.approx(0.49, abs=0.01)
    assert np.concatenate([runs(row)[0] for row in alone]).mean() == pytest.approx(14.7, abs=0.4)
    assert alone[:, -1].any()


def test_spans_that_must_not_overlap_keep_their_gap():
    mask, count = sample(nn.SpanMask(1, 4, no_overlap=True, min_gap=3), [60] * 200, 60)
    for row, placed in zip(mask, count, strict=True):
        widths, gaps = runs(row)
        assert widths.tolist() == [4] * placed
        assert gaps.min() >= 3
    assert min(runs(row)[1].min() for row in mask) == 3


def test_equal_counts_thin_rows_on_all_devices_and_ignore_empty_ones(sharded):
    lengths = [200, 0, 50, 120]
    free, equal = (nn.SpanMask(equal_counts=flag) for flag in (False, True))
    x, ids = nn.Seq.from_lengths(np.ones((4, 200)), lengths), np.arange(4)
    before = jax.jit(free.mask)(x, nn.Noise.create(0, 0, ids))
    run = lambda x, ids: equal.mask(x, nn.Noise.create(0, 0, ids, axis_name="shards"))  # noqa: E731
    after = sharded(run, 4, result=("shards",))(x, ids)
    fewest = int(before[2].sum())
    assert after.sum(1).tolist() == [fewest, 0, fewest, fewest]
    assert not (np.asarray(after) & ~np.asarray(before)).any()


def test_a_channel_mask_lasts_for_its_utterance():
    x = nn.Seq(np.ones((1, 7, 64), np.float32), np.array([[0, 1, 1, 1, 2, 2, 0]]))
    masker = jax.jit(nn.SpanMask(0.5, 4, axis="channels"))
    y = np.asarray(masker(x, nn.Noise.create(0, 0, [[5, 6]])).values)[0]
    assert len(np.unique(y[1:4], axis=0)) == len(np.unique(y[4:6], axis=0)) == 1
    assert (y[1] != y[4]).any()
    assert runs(y[1] == 0)[0].min() >= 4
