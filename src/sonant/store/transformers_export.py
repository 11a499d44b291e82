"""Writing a wav2vec 2.0 folder that Transformers loads."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from sonant.files import write_atomically
from sonant.models import Wav2Vec2
from sonant.store.folder import as_json
from sonant.store.reading import weight_name
from sonant.store.transformers import CONFIG_KEYS
from sonant.store.transformers_weights import their_weights
from sonant.text import Vocabulary


def save_transformers(network: Wav2Vec2, vocabulary: Vocabulary, folder: Path) -> None:
    config = network.config
    weights: dict[str, np.ndarray] = {}
    for path, leaf in jax.tree.leaves_with_path(network):
        weights |= their_weights(weight_name(path), np.asarray(leaf))
    tokens, tokenizer = _tokenizer(vocabulary)
    files = {
        "config.json": {theirs: getattr(config, ours) for theirs, ours in CONFIG_KEYS.items()}
        | {
            "architectures": ["Wav2Vec2ForCTC"],
            "model_type": "wav2vec2",
            "vocab_size": len(vocabulary),
            "pad_token_id": vocabulary.blank,
            "bos_token_id": None,
            "eos_token_id": None,
            # With masks, Transformers would look for a mask embedding that the model lacks.
            "mask_time_prob": 0.0,
        },
        "preprocessor_config.json": {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "processor_class": "Wav2Vec2Processor",
            "sampling_rate": config.sample_rate,
            "do_normalize": config.normalize_waveform,
            "return_attention_mask": config.conv_norm == "layer",
        },
        "tokenizer_config.json": tokenizer,
        "vocab.json": {token: id for id, token in enumerate(tokens)},
    }
    for name, content in files.items():
        write_atomically(folder / name, as_json(content))
    write_atomically(
        folder / "model.safetensors", safetensors.numpy.save(weights, {"format": "pt"})
    )


def _tokenizer(vocabulary: Vocabulary) -> tuple[list[str], dict[str, Any]]:
    """The tokens under their names there, and the tokenizer's config."""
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
