"""A pretrained wav2vec 2.0, arranged for fine-tuning: frozen lower layers, masks and the rest."""

from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float
from msgspec import Meta

from sonant import nn
from sonant.core import Noise, Seq
from sonant.core.noise import is_training
from sonant.kernels.ffi import native_training
from sonant.models.family import with_parts
from sonant.models.sizes import Count, Rate
from sonant.models.wav2vec2.model import Wav2Vec2
from sonant.nn.inference import for_inference
from sonant.nn.linear import along_channels
from sonant.nn.stack import restacked

_Share = Annotated[float, Meta(ge=0, le=1)]
# Attention's scores grow with the square of a row, so longer ones are rematerialised.
_REMAT_FRAMES = 768
KNOWN_WORD_SHARE = 0.15
_BELOW_THE_LAYERS = ("projection_norm", "projection", "positions")


class FineTuningConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The recipes `finetune-cpu` and `finetune` explain each field."""

    frozen_share: Rate
    trained_layers: Count
    known_cer: _Share
    known_rate_share: _Share
    head_only_share: _Share
    thaw_share: _Share
    head_rate_factor: Annotated[float, Meta(gt=0, le=1_000)]
    time_mask_rate: _Share
    time_mask_span: Count
    channel_mask_rate: _Share
    channel_mask_span: Count
    layer_drop: Rate
    precision: Literal["float32", "bfloat16"]
    remat: bool
    known_word_share: _Share = KNOWN_WORD_SHARE


class Frozen(eqx.Module):
    """The front end and, if there are any, the frozen Transformer layers."""

    network: Wav2Vec2

    def __call__(self, waveform: Seq) -> Seq:
        network = self.network
        # It needs no gradient, so it can run on the kernels for inference.
        front_end = for_inference(network.front_end) if native_training.value else network.front_end
        x = front_end(waveform).map(lambda values: values.astype(waveform.values.dtype))
        if network.encoder is None:
            return x
        x = network.add_positions(network.project(x))
        return network.encoder(x, **network.layer_context(x))


class FineTuning(eqx.Module):
    """A network in two parts, since the layers of one stack can only be frozen together.

    Masks go below the lowest Transformer layer that is trained, or below the positions.
    """

    frozen: Frozen  # Gives the features, which training may cache.
    top: Wav2Vec2  # With None for each part that is frozen.
    mask_embedding: Float[Array, " size"]  # Stands in for masked frames.
    config: FineTuningConfig = eqx.field(static=True)

    @property
    def features_window(self) -> nn.Window:
        return self.frozen.network.front_end.window

    @property
    def window(self) -> nn.Window:
        return self.features_window.then(self.top.classify_window)

    @property
    def classify_window(self) -> nn.Window:
        convolves = self.top.config.depthwise_kernel or self.top.positions is not None
        return self.top.classify_window if convolves else nn.Window(1)

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        return self._logits(self._cast(features, noise), noise)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        if self.top.config.filterbank:  # It needs float32.
            return self.classify(self.frozen(x), noise)
        return self._logits(self.frozen(self._cast(x, noise)), noise)

    def merged(self) -> Wav2Vec2:
        """The two parts as one network again."""
        bottom, top = self.frozen.network, self.top
        stacks = [each.encoder.layers for each in (bottom, top) if each.encoder is not None]
        layers = jax.tree.map(lambda *parts: np.concatenate(parts), *stacks)
        names = ("front_end", *_BELOW_THE_LAYERS, "norm")
        parts = {name: getattr(bottom, name) for name in names if getattr(top, name) is None}
        return with_parts(top, encoder=restacked(layers), **parts)

    def _cast(self, x: Seq, noise: Noise | None) -> Seq:
        return x.map(lambda v: v.astype(self.config.precision)) if is_training(noise) else x

    def _logits(self, x: Seq, noise: Noise | None) -> Seq:
        top = self.top
        keeps_scores = not native_training.value or top.config.attention_dropout > 0
        if is_training(noise) and keeps_scores and x.segments.shape[1] > _REMAT_FRAMES:
            stack = restacked(top.encoder.layers, drop=top.encoder.drop, remat=True)
            top = with_parts(top, encoder=stack)
        if top.projection is None:
            return top.classify_embedded(self._masked(x, noise), noise)
        x = self._masked(top.project(x, noise), noise)
        return top.classify_embedded(top.add_positions(x, noise), noise)

    def _masked(self, x: Seq, noise: Noise | None) -> Seq:
        if not is_training(noise):
            return x
        config = self.config
        time = nn.SpanMask(config.time_mask_rate, config.time_mask_span)
        channels = nn.SpanMask(config.channel_mask_rate, config.channel_mask_span, axis="channels")
        hidden = time.mask(x, noise.site("time mask"))[..., None]
        embedding = along_channels(self.mask_embedding, x.values)
        x = x.with_values(jnp.where(hidden, embedding, x.values))
        return channels(x, noise.site("channel mask"))


def for_fine_tuning(
    network: Wav2Vec2,
    config: FineTuningConfig,
    *,
    num_frozen: int,
    mask_embedding: np.ndarray | None,
) -> FineTuning:
    """Set the front end and the first `num_frozen` Transformer layers apart from the rest."""
    below, above = ["front_end"], ["head"]
    (below if num_frozen else above).extend(_BELOW_THE_LAYERS)
    (below if num_frozen and not network.config.pre_norm else above).append("norm")
    lower_layers, upper_layers = (
        jax.tree.map(lambda leaf, part=part: np.asarray(leaf)[part], network.encoder.layers)
        for part in (slice(num_frozen), slice(num_frozen, None))
    )
    lower = restacked(lower_layers) if num_frozen else None
    upper = restacked(upper_layers, drop=config.layer_drop, remat=config.remat)
    bottom = with_parts(network, encoder=lower, **dict.fromkeys(above))
    top = with_parts(network, encoder=upper, **dict.fromkeys(below))
    # The paper's embedding belongs to the projection's output, and means nothing higher up.
    if mask_embedding is None or num_frozen:
        mask_embedding = np.zeros(network.config.size, np.float32)
    return FineTuning(Frozen(bottom), top, jnp.asarray(mask_embedding), config)
