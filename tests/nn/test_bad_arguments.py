"""A bad shape or option raises ValueError, which names the argument."""

from functools import partial

import jax
import numpy as np
import pytest

from sonant import losses, nn

KEY = {"key": jax.random.key(0)}
ONES = np.ones((2, 3, 4), np.float32)
X = nn.Seq.from_lengths(ONES)
PACKED = nn.Seq(ONES, np.array([[1, 2, 2], [1, 1, 0]]))
LABELS = np.zeros((2, 3), int)


def quantize(x=X, **options):
    return nn.GumbelQuantizer(4, 4, entries=3, **KEY).quantize(x, **options)


def cell_step(inputs, rows=2, **options):
    cell = nn.LSTMCell([4, 4], 3, **KEY)
    return cell(inputs, cell.init_state(rows), **options)


CASES = [
    ("lengths", lambda: nn.Seq.from_lengths(ONES, [0.5, 1.0])),
    ("mask", lambda: nn.Seq.from_mask(ONES, [True, False])),
    ("ids", lambda: nn.Noise.create(0, 0, ["a", "b"])),
    ("rows of noise", lambda: nn.Dropout(0.5)(X, nn.Noise.create(0, 0, [1]))),
    ("ids in a row", lambda: nn.Dropout(0.5)(PACKED, nn.Noise.create(0, 0, [1, 2]))),
    ("noise", lambda: nn.BatchNorm(4)(X, False)),
    ("noise", lambda: nn.LSTM(4, 3, **KEY)(X, KEY["key"])),
    ("segments", lambda: nn.Seq(ONES, LABELS - 1)),
    ("segments", lambda: nn.Seq(ONES, LABELS + 0.5)),
    ("segments", lambda: nn.Seq(ONES, np.array([[1, 2, 1], [0, 0, 0]]))),
    ("segments", lambda: X + PACKED),
    ("segments", lambda: nn.LSTM([4, 4], 3, **KEY)([X, PACKED])),
    ("packed", lambda: nn.Seq(ONES, PACKED.segments, packed=False)),
    (r"lengths\[99\] \(9\)", lambda: nn.Seq.from_lengths(np.ones((100, 4)), [4] * 99 + [9])),
    ("floating", lambda: nn.LSTM(4, 3, **KEY)(nn.Seq.from_lengths(ONES.astype(int)))),
    ("forget_bias", lambda: nn.LSTM(4, 3, forget_bias=None, **KEY)),
    ("activation", lambda: nn.FeedForward(4, 4, activation="gelu", **KEY)),
    ("axes", lambda: nn.moments(ONES, None, 3)),
    ("axes", lambda: nn.moments(ONES, None, (1, -2))),
    ("mask", lambda: nn.moments(ONES, LABELS, 1)),
    ("mask", lambda: nn.moments(ONES[..., :1], ONES, 1)),
    ("cumulative_axis", lambda: nn.moments(ONES, None, 1, cumulative_axis=-4)),
    ("cumulative_axis", lambda: nn.moments(ONES, None, 1, cumulative_axis=1)),
    ("in_size", lambda: nn.Linear(0, 2, **KEY)),
    ("x, of type ndarray", lambda: nn.Conv(4, 2, nn.Window(1), **KEY)(ONES)),
    ("x must be floating", lambda: nn.LayerNorm(4)(X.map(lambda values: values.astype(int)))),
    ("x must be", lambda: nn.LayerNorm(5)(X)),
    ("dropout", lambda: nn.FeedForward(4, 4, dropout=1, **KEY)),
    ("num_heads", lambda: nn.SelfAttention(4, 3, **KEY)),
    ("groups", lambda: nn.Conv(4, 6, nn.Window(1), groups=4, **KEY)),
    ("window", lambda: nn.Conv(4, 4, 3, **KEY)),
    ("padding", lambda: nn.Window(3, 1, (2, 1))),
    ("num_mels", lambda: nn.LogMel(num_mels=0)),
    ("time_share", lambda: nn.SpecAugment(time_share=2)),
    ("decay", lambda: nn.BatchNorm(4, decay=1.5)),
    ("rank of x", lambda: nn.BatchNorm(4).apply(np.ones(4), training=True)),
    ("mask", lambda: nn.BatchNorm(4).apply(ONES, ONES, training=True)),
    ("num_groups", lambda: nn.GroupNorm(8, num_groups=0)),
    ("num_groups", lambda: nn.GroupNorm(8, num_groups=3)),
    ("min_group_size", lambda: nn.GroupNorm(8, min_group_size=3)),
    ("min_group_size", lambda: nn.GroupNorm(8, min_group_size=-1)),
    ("rank of x", lambda: nn.GroupNorm(4)(nn.Seq.from_lengths(ONES[:, :, None, None]))),
    ("cumulative", lambda: nn.GroupNorm(4).init_state(2)),
    ("state", lambda: (norm := nn.GroupNorm(4, cumulative=True)).step(X, norm.init_state(1))),
    ("number of inputs", lambda: cell_step(ONES[:, 0])),
    ("shape of an input", lambda: cell_step([ONES[:, 0]] * 2, rows=3)),
    ("reset", lambda: cell_step([ONES[:, 0]] * 2, reset=[True])),
    ("number of inputs", lambda: nn.LSTM(4, 3, **KEY)([X, X])),
    ("zoneout", lambda: nn.LSTM(4, 3, zoneout=-0.1, **KEY)),
    ("cell_cap", lambda: nn.LSTM(4, 3, cell_cap=0, **KEY)),
    ("bidirectional", lambda: nn.LSTM(4, 3, bidirectional=True, **KEY).init_state(2)),
    ("groups", lambda: nn.GumbelQuantizer(4, 5, **KEY)),
    ("depth", lambda: nn.GumbelQuantizer(4, 4, depth=0, **KEY)),
    ("channels_first", lambda: quantize(channels_first=True)),
    ("gumbel", lambda: quantize(gumbel=ONES)),
    ("temperature", lambda: quantize(temperature=0)),
    ("decay", lambda: nn.Temperature(decay=0)),
    ("kind", lambda: nn.SpanMask(kind="gamma")),
    ("rate", lambda: nn.SpanMask(rate=-1)),
    ("spread", lambda: nn.SpanMask(kind="uniform", spread=21)),
    ("lengths", lambda: nn.SpanMask().sample(KEY["key"], (1, 5), [6])),
    ("weights", lambda: losses.weighted_mean(np.ones((1, 3, 1)), np.ones((1, 3)))),
    ("weights", lambda: losses.weighted_mean(ONES, np.ones((2, 2, 1)))),
    ("lengths", lambda: losses.weighted_mean(X, lengths=[1, 1])),
    ("target", lambda: losses.masked_l1(ONES, np.ones(4))),
    ("mask", lambda: losses.masked_l1(ONES, ONES, LABELS)),
    ("labels", lambda: losses.masked_cross_entropy(ONES, LABELS + 4)),
    ("labels", lambda: losses.masked_cross_entropy(ONES, LABELS - 1)),
    ("labels", lambda: losses.masked_cross_entropy(ONES, ONES[..., 0])),
    ("mask", lambda: losses.masked_cross_entropy(ONES, LABELS, ONES)),
    ("axis", lambda: losses.masked_cross_entropy(ONES, LABELS, axis=3)),
    ("width", lambda: losses.attention_guide([1], [1], (2, 2), 0)),
    ("decoder_lengths", lambda: losses.guided_attention_loss(ONES, [4, 1], [1, 1], 0.2)),
    ("encoder_lengths", lambda: losses.guided_attention_loss(ONES, [1, 1], [1], 0.2)),
    (
        "num_segments",
        lambda: losses.packed_ctc_loss(PACKED, nn.Seq.from_lengths(LABELS + 1), num_segments=1),
    ),
]


@pytest.mark.parametrize(("name", "call"), CASES, ids=[name for name, _ in CASES])
def test_the_argument_is_named(name, call):
    with pytest.raises(ValueError, match=name):
        call()


@pytest.mark.parametrize(
    "build",
    [
        partial(nn.Dropout, 0.01),
        partial(nn.SpanMask, 0),
        partial(nn.SpecAugment, 0, 0, 1, 0),
        partial(nn.SelfAttention, 4, 2, dropout=0.1, **KEY),
        partial(nn.LSTM, 4, 4, zoneout=0.1, **KEY),
        partial(nn.GumbelQuantizer, 4, 4, entries=3, **KEY),
    ],
    ids=lambda build: build.func.__name__,
)
def test_a_traced_utterance_without_an_id_gives_nan_in_its_row(randomized, build):
    layer = randomized(build)
    y = jax.jit(lambda x: layer(x, nn.Noise.create(0, 0, [1, 2])))(PACKED)
    assert np.isnan(y.values).any((1, 2)).tolist() == [True, False]


@pytest.mark.parametrize(
    "build",
    [
        partial(nn.BatchNorm, 4),
        partial(nn.GroupNorm, 4),
        partial(nn.GroupNorm, 4, cumulative=True),
        partial(nn.LSTM, 4, 2, zoneout=0.1, bidirectional=True, **KEY),
        partial(nn.SelfAttention, 4, 2, rotary=True, **KEY),
        partial(nn.Conv, 4, 4, nn.Window.centred(3), **KEY),
        partial(nn.SpanMask),
    ],
    ids=lambda build: build.func.__name__,
)
def test_a_batch_with_no_frames_is_not_bad(randomized, build):
    layer = randomized(build)
    x, noise = nn.Seq(ONES[:, :0], LABELS[:, :0]), nn.Noise.create(0, 0, [1, 2])
    assert jax.jit(lambda x: layer(x, noise))(x).values.shape == (2, 0, 4)
