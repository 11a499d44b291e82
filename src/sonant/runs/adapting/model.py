"""The model that the recipe `adapt` trains: frozen lower layers, and adapters on those above."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from sonant import nn
from sonant.core import Noise, Seq
from sonant.errors import UsageError
from sonant.files import write_atomically
from sonant.kernels.matmul import Precision
from sonant.models import Network
from sonant.models.family import FixedFrontEnd, family_of, head_of, with_parts
from sonant.nn.batch_norm import with_frozen_statistics
from sonant.nn.inference import for_inference
from sonant.nn.lora import adapter_tensors, freeze_linear_layers, scale_adapters
from sonant.nn.stack import restacked
from sonant.runs.adapting.end_marks import output_layer
from sonant.runs.adapting.new_head import (
    fitting_vocabulary,
    with_plain_head,
    with_standardized_head,
)
from sonant.runs.data import MeasuredCorpus
from sonant.runs.initial_model import (
    InitialModel,
    TrainingModel,
    new_head,
    with_config,
)
from sonant.runs.recipe import AdaptConfig, RecognitionRecipe
from sonant.store import Pretrained, StoredModel
from sonant.store.adapter import copy_base, save_adapter
from sonant.store.folder import Adapter, Base
from sonant.weights.tensors import named_weights

_HEAD = ("head.weight", "head.bias")
_ABOVE_THE_ENCODER = ("decoder.", "transducer.")


def build_adapted_model(
    config: RecognitionRecipe,
    init: Pretrained,
    corpus: MeasuredCorpus,
    *,
    base: Base,
    has_new_head: bool,
) -> InitialModel:
    """Split and pack the network. Unless it is trained whole, no float32 weight of it is kept."""
    adapt, original = config.adapt, init.recognizer
    assert adapt is not None
    network, shape, count = init.network, config.model, config.model.num_layers
    if has_new_head:
        normalizer, vocabulary = config.text, fitting_vocabulary(config, corpus, network.window)
        count = max(1, round(adapt.new_head_kept_share * count))
        shape = msgspec.structs.replace(family_of(shape).with_ctc_head(shape), num_layers=count)
        head = new_head(shape.size, len(vocabulary), jax.random.key(config.seed))
        network = with_parts(network, head=head)
        summary = f"Its head of {len(vocabulary):,} tokens is new"
    else:
        assert original is not None
        _, vocabulary, normalizer = original
        summary = "Its head is kept"
        if count != network.config.num_layers:
            raise UsageError("model.num_layers must stay that of --init, since its head is kept.")
        fixed = getattr(shape, "language", None)  # A Whisper that writes only this may now detect.
        if fixed and any(each.language not in (None, fixed) for each in corpus.utterances):
            shape = msgspec.structs.replace(shape, language=None)
    network = with_frozen_statistics(with_config(network, shape, len(vocabulary)))
    if has_new_head:
        network = with_standardized_head(network, corpus.utterances)
    dropped = init.network.config.num_layers - count
    summary += f"; {dropped} layers are dropped" * bool(dropped)
    length_scale, strength = 1.0, adapt.strength
    if has_new_head:  # It has learned to read the layers as they are trained.
        length_scale, strength = adapt.new_head_length_scale, 1.0
    elif head_of(shape).kind == "seq2seq":
        length_scale, strength = adapt.seq2seq_length_scale, adapt.seq2seq_strength
    initial = partial(
        InitialModel,
        vocabulary=vocabulary,
        normalizer=normalizer,
        rate_scale=adapt.new_head_rate_scale if has_new_head else 1.0,
        length_scale=length_scale,
        keeps_head=not has_new_head,
    )

    def rate_factor(name: str, done: float) -> float:
        return adapt.head_rate_factor if has_new_head and name in _HEAD else 1.0

    if not adapt.rank:
        whole = with_parts(network, encoder=restacked(network.encoder.layers, remat=True))
        model = TrainingModel(whole, None, _is_learned, rate_factor, to_network=with_plain_head)
        return initial(model, summary=f"Fine-tuned whole. {summary}", baseline=original)

    share = adapt.new_head_frozen_share if has_new_head else adapt.frozen_share
    num_frozen = min(round(share * config.model.num_layers), count - 1)
    precision = adapt.precision if jax.default_backend() == "cpu" else "float32"
    packed = for_inference(init.network, precision)
    front_end = FixedFrontEnd(
        jax.tree_util.Partial(partial(_lower_layers, count=num_frozen), packed),
        network.window,
        rest=partial(_upper_layers, config=adapt),
        rest_window=nn.Window.centred(2 * network.classify_window.gap + 1),
    )
    top = _with_adapters(network, config, num_frozen, precision, trains_head=has_new_head)

    def trainable(name: str) -> bool:
        return nn.is_adapter(name) or (has_new_head and name in _HEAD)

    base, base_files = copy_base(base)

    def save(model: StoredModel, folder: Path, card: str) -> None:
        trained = adapter_tensors(model.network)
        if has_new_head and model.network is not packed:
            trained |= named_weights({"head": model.network.head})
        elif model.network is not packed:  # `fit_end_marks` may have changed it.
            bias: Any = output_layer(model.network).bias
            trained |= {k: x for k, x in named_weights(model.network).items() if x is bias}
        for path, content in base_files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / path, content)
        save_adapter(model, Adapter(base, adapt.rank, num_frozen), trained, folder, card)

    summary = (
        f"Adapted at rank {adapt.rank}. {summary}; {num_frozen} layers are frozen, and "
        f"{count - num_frozen} have adapters"
    )
    for_use = partial(scale_adapters, factor=strength)
    model = TrainingModel(top, front_end, trainable, rate_factor, with_plain_head, for_use)
    baseline = original and original._replace(network=packed)
    return initial(model, summary=summary, baseline=baseline, save=save)


def _is_learned(name: str) -> bool:
    """All weights are but statistics: those of batch norms, and of a new head's input."""
    return ".running_" not in name and name not in ("head.mean", "head.deviation")


def _with_adapters(
    network: Network,
    config: RecognitionRecipe,
    num_frozen: int,
    precision: Precision,
    *,
    trains_head: bool,
) -> Network:
    """The network without its first `num_frozen` layers."""
    adapt, head = config.adapt, network.head
    assert adapt is not None
    layers = jax.tree.map(lambda leaf: np.asarray(leaf)[num_frozen:], network.encoder.layers)
    top = with_parts(network, encoder=restacked(layers))

    def is_adapted(name: str) -> bool:
        if name.startswith(_ABOVE_THE_ENCODER):
            return adapt.decoder
        return name.startswith("encoder.") and not name.endswith("relative.key")

    key = jax.random.key(config.seed)
    top = freeze_linear_layers(
        nn.add_adapters(top, adapt.rank, where=is_adapted, key=key), precision
    )
    return with_parts(top, head=head) if trains_head else top


def _lower_layers(network: Network, waveform: Seq, *, count: int) -> Seq:
    return network.embed(network.features(waveform), [count])[0]


def _upper_layers(network: Any, x: Seq, noise: Noise | None, *, config: AdaptConfig) -> Seq:
    if config.time_mask_rate:
        x = nn.SpanMask(config.time_mask_rate, config.time_mask_span)(x, Noise.at(noise, "time"))
    if config.channel_mask_rate:
        mask = nn.SpanMask(config.channel_mask_rate, config.channel_mask_span, axis="channels")
        x = mask(x, Noise.at(noise, "channels"))
    return network.classify_embedded(x, noise)
