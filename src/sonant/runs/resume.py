"""What makes a run the same run, so that a resume with anything else changed is refused."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import msgspec
import numpy as np

from sonant.runs.lengths import Measured
from sonant.runs.recipe import Recipe, VoiceRecipe
from sonant.store import Pretrained
from sonant.store.voice import StoredVoice
from sonant.text.lexicon import Lexicon

# The files of formats 1 and 2 are alike. format_1.py has the rules in which they differ.
FORMAT_VERSION = 2
# These change how a run is computed, or for how long, and not what any step computes.
_FREE_TABLES = ("layout", "length")
_COMMANDS = {"objective.negatives": "pretrain", "loss.guide_weight": "train-voice"}
_OPTIONS = {"seed": "--seed", "data.batch_seconds": "--batch-seconds", "lexicon": "--lexicon"}


class Fingerprint(msgspec.Struct, frozen=True):
    """A digest, and words for what it is of."""

    digest: str
    about: str


class Identity(msgspec.Struct, frozen=True):
    """The content of run.json. The number of steps is the one thing that may change, by growing."""

    format_version: int
    steps: int
    init: Fingerprint
    settings: dict[str, Any]
    corpus: Fingerprint
    valid: Fingerprint


def settings_of(config: Recipe, lexicon: Lexicon | None = None) -> dict[str, Any]:
    """The keys that a resume may not change, with their values as JSON gives them back."""
    tables = msgspec.json.decode(msgspec.json.encode(config))
    if isinstance(config, VoiceRecipe):
        digest = hashlib.sha256(msgspec.json.encode(lexicon, order="sorted")).hexdigest()
        tables["lexicon"] = f"{len(lexicon):,} words ({digest[:16]})" if lexicon else "none"
    return dict(
        _flattened({key: value for key, value in tables.items() if key not in _FREE_TABLES})
    )


def corpus_fingerprint(corpus: Measured, earlier: Fingerprint | None = None) -> Fingerprint:
    """Of ids, texts and lengths, in order. The files may move."""
    found = _corpus_fingerprint(corpus, np.int32)
    # In format 1, a job of several processes took the lengths as 64-bit numbers.
    if earlier and earlier != found and _corpus_fingerprint(corpus, np.int64) == earlier:
        return earlier
    return found


def _corpus_fingerprint(corpus: Measured, dtype: type) -> Fingerprint:
    digest = hashlib.sha256(corpus.num_samples.astype(dtype).tobytes())
    for each in corpus.utterances:
        digest.update(f"{each.id}\0{each.text}\0{each.offset}\0".encode(errors="surrogatepass"))
    return Fingerprint(digest.hexdigest(), f"{len(corpus.utterances):,} usable utterances")


def model_fingerprint(init: Pretrained | StoredVoice | None, name: object) -> Fingerprint:
    """Of the weights. The folder may move."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(init and init.network):
        digest.update(np.ascontiguousarray(leaf).data)
    about = str(name).encode(errors="backslashreplace").decode()
    return Fingerprint(digest.hexdigest(), "none" if init is None else about)


def changed_setup(
    old: Identity, init: Fingerprint, settings: dict[str, Any], steps: int | None
) -> str | None:
    """How the model, the recipe or the number of steps differs from the run's, if it does."""
    if _command(old.settings) != _command(settings):
        return f"it was made by `sonant {_command(old.settings)}`"
    if old.init.digest != init.digest:
        return f"--init had other weights: it was {old.init.about}, and is now {init.about}"
    # A key that a later release adds has a default that keeps to what earlier runs did.
    for key, before in old.settings.items():
        if (now := settings.get(key)) != before:
            return f"{_OPTIONS.get(key, key)} was {before}, and is now {now}"
    if (steps or old.steps) < old.steps:
        return f"--steps was {old.steps} and may only grow, but is now {steps}"
    return None


def changed_data(old: Identity, new: Identity) -> str | None:
    """How the utterances differ from the run's, if they do."""
    for name, before, now in (
        ("corpus", old.corpus, new.corpus),
        ("validation set", old.valid, new.valid),
    ):
        if before.digest != now.digest:
            if before.about != now.about:
                return f"its {name} had {before.about}, and now has {now.about}"
            return f"its {name} had other ids, transcripts or lengths of audio, or another order"
    return None


def _command(settings: dict[str, Any]) -> str:
    return next((command for key, command in _COMMANDS.items() if key in settings), "train")


def _flattened(tables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
