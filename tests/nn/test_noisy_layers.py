import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant import nn


def test_dropout_keeps_the_mean_and_is_off_without_noise():
    x, layer = nn.Seq.from_lengths(jnp.ones((2, 500, 50))), nn.Dropout(0.25)
    dropped = np.asarray(layer(x, nn.Noise.create(0, 0, [1, 2])).values)
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert (layer(x).values == 1).all()


def test_spec_augment_masks_one_band_and_one_stretch_of_every_allowed_size_and_place():
    rows, layer = 2000, nn.SpecAugment(band_masks=1, band_width=3, time_masks=1, time_share=0.25)
    x = nn.Seq.from_lengths(jnp.ones((rows, 30, 10)), [20] * rows)
    masked = (
        np.asarray(jax.jit(layer)(x, nn.Noise.create(0, 0, np.arange(rows))).values)[:, :20] == 0
    )
    bands, stretches = masked.all(axis=1), masked.all(axis=2)
    np.testing.assert_array_equal(masked, bands[:, None] | stretches[:, :, None])
    for spans, widest in ((bands, 3), (stretches, 5)):
        shares = np.bincount(spans.sum(axis=1)) / rows
        np.testing.assert_allclose(shares, np.full(widest + 1, 1 / (widest + 1)), atol=0.04)
        assert spans.any(axis=0).all()
        assert (np.diff(spans, prepend=False, append=False).sum(axis=1) <= 2).all()
