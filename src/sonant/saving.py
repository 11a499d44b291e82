"""`sonant.save`: a loaded model, or a network of your own, as a folder that `sonant.load` opens."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from sonant import nn
from sonant.errors import ModelError, UsageError
from sonant.files import check_new_folder, new_folder
from sonant.models.family import NetworkConfig, family_of, without_head
from sonant.recognition.recognizer import Recognizer
from sonant.store import Pretrained, StoredModel, save_model, save_pretraining
from sonant.store.card import model_card, pretrained_card, voice_card
from sonant.store.own_network import as_stored, check_inference, check_rebuilt
from sonant.store.voice import StoredVoice, save_voice
from sonant.synthesis.voice import Voice
from sonant.text import Normalizer, Vocabulary
from sonant.text.phonemes import Phonemes
from sonant.text.symbols import Symbols


def save(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    vocabulary: Vocabulary | None = None,
    normalizer: Normalizer | None = None,
) -> Path:
    """Write a model as a folder, with its weights in float32 and any adapters merged.

    Args:
        model: What `sonant.load` gave, or a network of a registered family.
        folder: A new or empty folder. It appears whole, or not at all.
        vocabulary: For a network, the tokens that it scores.
        normalizer: For a network, what put its training texts in the form that it writes. The
            default is that of `CorpusBatches`.

    Raises:
        ModelError: The family is not registered, or would not build this network from its config.
            Or the network has a field that cannot be stored, or could not transcribe.
    """
    check_new_folder(folder, "folder")
    if isinstance(model, Recognizer | Voice) and (vocabulary or normalizer):
        raise UsageError("A loaded model has its own vocabulary. To change it, give model.network.")
    if isinstance(model, Voice):
        network, symbols = model.network, model.symbols  # A Piper voice refuses the first.
        assert isinstance(symbols, Symbols | Phonemes)
        write = partial(save_voice, StoredVoice(network, symbols), card=voice_card({}))
    else:
        stored = model.stored if isinstance(model, Recognizer) else None
        write = _writer(stored or _own_model(model, vocabulary, normalizer or Normalizer()))
    with new_folder(Path(folder)) as unfinished:
        write(unfinished)
    return Path(folder)


def _writer(model: Pretrained) -> partial[None]:
    family = family_of(model.network.config).name
    if model.recognizer:
        return partial(save_model, model.recognizer, card=model_card({"Network": family}))
    if model.pretraining_head is None:
        raise ModelError("This model has neither a head nor a quantiser. Use sonant.export for it.")
    parts = without_head(model.network), model.pretraining_head
    return partial(save_pretraining, *parts, card=pretrained_card({}, family))


def _own_model(network: Any, vocabulary: Any, normalizer: Any) -> Pretrained:
    """Checked now, while it can be mended, to be what loading will build."""
    if not isinstance(config := getattr(network, "config", None), NetworkConfig):
        raise UsageError(
            "model must be what sonant.load gave, or a network whose `config` is a NetworkConfig, "
            f"and is a {type(network).__name__}."
        )
    if not isinstance(vocabulary, Vocabulary):
        raise UsageError("A network is saved with its tokens. Give vocabulary=, as a Vocabulary.")
    if not isinstance(normalizer, Normalizer):
        raise UsageError(f"normalizer must be a Normalizer, not {type(normalizer).__name__}.")
    try:
        family = family_of(config)
        stored = msgspec.json.decode(msgspec.json.encode(config), type=type(config))
    except (msgspec.MsgspecError, TypeError) as error:
        raise ModelError(f"This network's config cannot be saved: {error}.") from error
    network = as_stored(nn.merge_adapters(network))
    check_rebuilt(network, family=family, config=stored, num_tokens=len(vocabulary))
    check_inference(network, num_tokens=len(vocabulary))
    return Pretrained(network, StoredModel(network, vocabulary, normalizer))
