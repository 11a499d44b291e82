"""A network in two halves for training: what never changes, and what learns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from sonant.core import Noise, Seq
from sonant.models.conformer import Conformer
from sonant.models.wav2vec2 import Wav2Vec2, with_front_end
from sonant.nn import Window
from sonant.nn.prepared import prepared


class Split(NamedTuple):
    """How a network is trained.

    Attributes:
        lower: A pytree that maps waveforms to inputs, once for each utterance. With None, the
            inputs are the waveforms.
        lower_window: From samples to inputs.
        upper: The pytree that the loop trains.
        upper_window: From inputs to frames of logits.
        logits: Applies `upper` to inputs.
        join: The whole network around a trained `upper`.
    """

    lower: Callable[[Seq], Seq] | None
    lower_window: Window
    upper: Any
    upper_window: Window
    logits: Callable[[Any, Seq, Noise | None], Seq]
    join: Callable[[Any], Conformer | Wav2Vec2]


def split_whole(network: Conformer | Wav2Vec2, *, cache: bool) -> Split:
    """Train the whole network. Log-mels never change, so they can be cached."""
    if cache and isinstance(network, Conformer):
        lower = jax.tree_util.Partial(Conformer.features, network)
        windows = network.log_mel.window, network.classify_window
        return Split(lower, windows[0], network, windows[1], Conformer.classify, lambda n: n)
    if cache and isinstance(network, Wav2Vec2) and network.config.filterbank:
        fixed, top = network.front_end, with_front_end(network, None)
        windows = fixed.window, network.classify_window
        join = partial(with_front_end, front_end=fixed)
        return Split(prepared(fixed), windows[0], top, windows[1], Wav2Vec2.classify, join)
    return Split(None, Window(1), network, network.window, type(network).__call__, lambda n: n)
