"""A network in two halves for training: what never changes, and what learns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from sonant.core import Noise, Seq
from sonant.models import Conformer, Network, StreamingNetwork
from sonant.models.wav2vec2.model import Wav2Vec2, with_front_end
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
        flush: The zeros to add to each waveform.
    """

    lower: Callable[[Seq], Seq] | None
    lower_window: Window
    upper: Any
    upper_window: Window
    logits: Callable[[Any, Seq, Noise | None], Seq]
    join: Callable[[Any], Network]
    flush: int = 0


def split_whole(network: Network, *, cache: bool) -> Split:
    """Train the whole network. Log-mels never change, so they can be cached."""
    kind, flush = type(network), getattr(network, "flush", 0)
    if cache and isinstance(network, Conformer | StreamingNetwork):
        lower = jax.tree_util.Partial(kind.features, network)
        windows = network.log_mel.window, network.classify_window
        return Split(lower, windows[0], network, windows[1], kind.classify, lambda n: n, flush)
    if cache and isinstance(network, Wav2Vec2) and network.config.filterbank:
        fixed, top = network.front_end, with_front_end(network, None)
        windows = fixed.window, network.classify_window
        join = partial(with_front_end, front_end=fixed)
        return Split(prepared(fixed), windows[0], top, windows[1], Wav2Vec2.classify, join)
    return Split(None, Window(1), network, network.window, kind.__call__, lambda n: n, flush)
