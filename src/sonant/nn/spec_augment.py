"""SpecAugment (Park et al., 2019), keyed by utterance."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.noise import is_training


class SpecAugment(eqx.Module):
    """In training, zero random bands and stretches of `[batch, time, channels]` features.

    Attributes:
        band_masks: The number of bands masked in each utterance.
        band_width: The widest band, in channels.
        time_masks: The number of stretches masked in each utterance.
        time_share: The longest stretch, as a share of the utterance, so that short and long
            utterances lose equally much.
    """

    band_masks: int = eqx.field(static=True, default=2)
    band_width: int = eqx.field(static=True, default=27)
    time_masks: int = eqx.field(static=True, default=10)
    time_share: float = eqx.field(static=True, default=0.05)

    def __check_init__(self) -> None:
        for name in ("band_masks", "band_width", "time_masks"):
            checks.count(name, getattr(self, name), 0)
        checks.between("time_share", self.time_share, 0, 1)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.instance("x", x, Seq)
        checks.equal("the rank of x", x.values.ndim, 3)
        if not is_training(noise):
            return x.with_values(x.values)
        x = noise.covering(x)
        channels = x.values.shape[2]
        draws = noise.per_utterance(x, 2, self.band_masks + self.time_masks, 1)
        band_draws, time_draws = jnp.split(draws, [self.band_masks], axis=3)
        bands = _covered(
            jnp.arange(channels)[None, None, None],
            band_draws,
            min(self.band_width, channels),
            channels,
        )
        length = x.utterance_sum(jnp.ones(x.segments.shape))[..., None, None]
        stretches = _covered(
            x.positions[..., None, None], time_draws, self.time_share * length, length
        )
        return x.with_values(jnp.where(bands | stretches, 0, x.values))


def _covered(
    index: Array, draws: Array, max_width: Array | int, length: Array | int
) -> Bool[Array, "batch #time #channels"]:
    """Whether `index` lies in any of the spans that `draws` `[batch, time, 2, spans, 1]` place."""
    width = jnp.floor(draws[:, :, 0] * jnp.floor(max_width + 1.0))
    start = jnp.floor(draws[:, :, 1] * (length - width + 1))
    offset = index.astype(start.dtype) - start
    return ((offset >= 0) & (offset < width)).any(axis=2)
