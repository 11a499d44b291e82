"""Writing a wav2vec 2.0 folder that Transformers loads."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from sonant.files import write_atomically
from sonant.models import Wav2Vec2
from sonant.models.wav2vec2.pretraining import without_head
from sonant.store.folder import Pretrained, as_json
from sonant.store.transformers import CONFIG_KEYS, QUANTIZER_KEYS
from sonant.store.transformers_conformer import as_conformer
from sonant.store.transformers_weights import their_weights
from sonant.text import Vocabulary
from sonant.weights.tensors import weight_name

_MASK_RATE = 0.05  # Transformers' own default.
# An added token's logit is this far below the mean of the others. It never wins and changes no
# probability in float32, yet it has a finite loss and can be learned.
_ADDED_TOKEN_MARGIN = 20


def save_transformers(model: Pretrained, folder: Path) -> None:
    """As a `Wav2Vec2ForCTC`, a `Wav2Vec2ForPreTraining` or a `Wav2Vec2Model`, by its parts."""
    network = model.network
    assert isinstance(network, Wav2Vec2)
    config = {theirs: getattr(network.config, ours) for theirs, ours in CONFIG_KEYS.items()}
    # With masks, Transformers would look for a mask embedding, which only a pretext has.
    config |= {"architectures": ["Wav2Vec2Model"], "model_type": "wav2vec2", "mask_time_prob": 0.0}
    extractor = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "sampling_rate": network.config.sample_rate,
        "do_normalize": network.config.normalize_waveform,
        "return_attention_mask": network.config.conv_norm == "layer",
    }
    files: dict[str, object] = {"preprocessor_config.json": extractor}
    parts: list[object] = [network if model.recognizer else without_head(network)]
    if model.recognizer:
        vocabulary = model.recognizer.vocabulary
        tokens, files["tokenizer_config.json"] = _tokenizer(vocabulary)
        files["vocab.json"] = {token: id for id, token in enumerate(tokens)}
        extractor["processor_class"] = "Wav2Vec2Processor"
        config |= {
            "architectures": ["Wav2Vec2ForCTC"],
            "vocab_size": len(tokens),
            "pad_token_id": vocabulary.blank,
            "bos_token_id": None,
            "eos_token_id": None,
        }
    elif pretext := model.pretext:
        parts.append(pretext)
        config |= {theirs: getattr(pretext.config, ours) for theirs, ours in QUANTIZER_KEYS.items()}
        config |= {"architectures": ["Wav2Vec2ForPreTraining"], "mask_time_prob": _MASK_RATE}
    weights: dict[str, np.ndarray] = {}
    for path, leaf in (item for part in parts for item in jax.tree.leaves_with_path(part)):
        weights |= their_weights(weight_name(path), np.asarray(leaf))
    if model.recognizer:
        weights |= _widened_head(weights, config["vocab_size"])
    if network.config.depthwise_kernel:
        config, weights = as_conformer(network.config, config, weights)
    for name, content in (files | {"config.json": config}).items():
        write_atomically(folder / name, as_json(content))
    write_atomically(
        folder / "model.safetensors", safetensors.numpy.save(weights, {"format": "pt"})
    )


def _widened_head(weights: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """The CTC head with a row for each token that `_tokenizer` added."""
    head = {}
    for name, margin in (("lm_head.weight", 0), ("lm_head.bias", _ADDED_TOKEN_MARGIN)):
        rows = weights[name]
        added = rows.mean(axis=0, keepdims=True) - margin
        head[name] = np.concatenate([rows, added.repeat(size - len(rows), axis=0)])
    return head


def _tokenizer(vocabulary: Vocabulary) -> tuple[list[str], dict[str, Any]]:
    """The tokens under their names there, and the tokenizer's config.

    Transformers needs a token for unknown characters and one for the space, so they are added if
    the vocabulary lacks them.
    """
    tokens, delimiter = list(vocabulary.tokens), vocabulary.delimiter
    written_as = " "
    if delimiter != "|" and "|" in tokens:
        # Transformers 5 takes a bar for the delimiter whatever it is told, so let it write a bar.
        tokens = [" " if token == delimiter else token for token in tokens]
        delimiter, written_as = "<space>", "|"
    else:
        tokens = ["|" if token == delimiter else token for token in tokens]
        delimiter = "|"
    silent = [tokens[id] for id in vocabulary.silent]
    named = {"bos_token": "<s>", "eos_token": "</s>"}
    special = {key: token if token in silent else None for key, token in named.items()}
    unknown = next((token for token in silent if token not in named.values()), "<unk>")
    tokens += [token for token in (unknown, "|") if token not in tokens]
    return tokens, special | {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": tokens[vocabulary.blank],
        "unk_token": unknown,
        "word_delimiter_token": delimiter,
        "replace_word_delimiter_char": written_as,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
