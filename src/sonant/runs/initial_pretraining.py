"""The model that pretraining starts from: new, or `--init` with its own quantiser or a new one."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from sonant.core import Seq
from sonant.errors import UsageError, warn
from sonant.models import Wav2Vec2
from sonant.models.sizes import weight_shapes
from sonant.models.wav2vec2.model import with_front_end
from sonant.models.wav2vec2.pretraining import Pretraining, PretrainingHead, without_head
from sonant.nn import Window
from sonant.nn.prepared import prepared
from sonant.nn.stack import restacked
from sonant.runs.initial_model import continued_network, new_network
from sonant.runs.recipe import PretrainingRecipe, WarmUpConfig
from sonant.store import Pretrained

# From a uniform draw within 1 / sqrt(fan-in) to the variance of He et al. (2015). Without it the
# signal fades through the seven convolutions, to below the epsilon of the norm that follows.
_HE_GAIN = math.sqrt(6)


class PretrainingStart(NamedTuple):
    """A model that is ready to pretrain.

    Attributes:
        model: The part that the loop trains. It lacks a front end whose output is cached.
        lower: That front end, or None.
        lower_window: From samples to the inputs of `model`.
        window: From those to frames.
        join: The whole model around a trained `model`.
        rate_factor: What `fit` takes under that name.
        summary: One line on what was kept and what is new.
    """

    model: Pretraining
    lower: Callable[[Seq], Seq] | None
    lower_window: Window
    window: Window
    join: Callable[[Pretraining], Pretraining]
    rate_factor: Callable[[str, float], float]
    summary: str


def choose_start(config: PretrainingRecipe, init: Pretrained | None) -> PretrainingStart:
    network, pretext = _network(config, init), _pretext(config, init)
    warm_up = config.warm_up if init is not None and init.pretext is None else None
    summary = "Pretrained from scratch" if init is None else "Pretrained further"
    if warm_up:
        summary += ", with a new quantiser"
        warn(
            "--init has no quantiser, as models that were saved for CTC have none. The quantiser "
            f"is new, and warms up for the first {warm_up.frozen_share:.0%} of the steps with the "
            "encoder frozen."
        )
    objective, front_end = config.objective, network.front_end
    stack = restacked(network.encoder.layers, drop=objective.layer_drop, remat=objective.remat)
    model = Pretraining(eqx.tree_at(lambda each: each.encoder, network, stack), pretext)
    is_fixed = config.model.filterbank or objective.front_end_gradient == 0

    def rate_factor(name: str, done: float) -> float:
        if is_fixed and name.startswith("network.front_end."):
            return 0.0
        return _warming_up(warm_up, name, done) if warm_up else 1.0

    if not (is_fixed and config.data.cache):
        windows = Window(1), network.window
        return PretrainingStart(model, None, *windows, lambda each: each, rate_factor, summary)

    def joined(each: Pretraining) -> Pretraining:
        return Pretraining(with_front_end(each.network, front_end), each.pretext)

    top = Pretraining(with_front_end(model.network, None), pretext)
    windows = front_end.window, network.classify_window
    return PretrainingStart(top, prepared(front_end), *windows, joined, rate_factor, summary)


def _warming_up(config: WarmUpConfig, name: str, done: float) -> float:
    if name.startswith("pretext."):
        return config.rate_factor
    thawed = done - config.frozen_share
    return thawed / max(thawed, config.thaw_share) if thawed > 0 else 0.0


def _network(config: PretrainingRecipe, init: Pretrained | None) -> Wav2Vec2:
    if init is not None:
        network = continued_network(init.network, config.model)
    else:
        network = new_network(config.model, 1, config.seed)
    assert isinstance(network, Wav2Vec2)
    if init is None and not config.model.filterbank:

        def kernels(each: Wav2Vec2) -> list[object]:
            return [conv.weight for conv in each.front_end.convs]

        network = eqx.tree_at(kernels, network, replace_fn=lambda weight: _HE_GAIN * weight)
    return without_head(network)


def _pretext(config: PretrainingRecipe, init: Pretrained | None) -> PretrainingHead:
    if init is not None and init.pretext is not None:
        if init.pretext.config != config.quantizer:
            raise UsageError("The recipe's [quantizer] must stay that of --init.")
        return init.pretext
    build = partial(PretrainingHead, config.model, config.quantizer)
    try:
        weight_shapes(build)
        pretext = build(key=jax.random.key(config.seed))
    except ValueError as error:
        raise UsageError(f"The recipe's quantizer is impossible: {error}.") from error
    scale = config.objective.quantizer_scale
    pretext = eqx.tree_at(
        lambda each: each.quantizer.layers[0].weight, pretext, replace_fn=lambda w: scale * w
    )
    if init is None or init.mask_embedding is None:
        return pretext
    return eqx.tree_at(lambda each: each.mask_embedding, pretext, jnp.asarray(init.mask_embedding))
