"""Checking that a command continues the run in its folder, with nothing changed that matters.

The checkpoint itself is restored in `sonant.training.resume`.
"""

import hashlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

import jax
import msgspec
import numpy as np

from sonant.audio.reading import has_gaps_or_tracks
from sonant.errors import warn
from sonant.files import read_records
from sonant.runs.data import MeasuredCorpus
from sonant.runs.folder import Fingerprint, RunFingerprint, RunFolder
from sonant.runs.recipe import Recipe, VoiceRecipe, command_of
from sonant.runs.splitting import DataSplit
from sonant.text.lexicon import Lexicon
from sonant.training.cluster import check_same_in_all, is_first_process

# These change how a run is computed, or for how long, and not what any step computes.
_FREE_TABLES = ("layout.", "length.")
_OPTIONS = {
    "seed": "--seed",
    "data.batch_seconds": "--batch-seconds",
    "adapt.language": "--language",
    "text.language": "--language",
    "text.letters": "--letters",
    **{name: f"--{name}" for name in ("lexicon", "noise", "impulses", "minutes", "weight")},
}
# What a run has for a key that it does not record.
_UNRECORDED = {"matmul_precision": "float32"} | dict.fromkeys(
    ("adapt.new_head", "noise", "impulses", "minutes", "weight")
)


def check_setup(
    folder: RunFolder, config: Recipe, *, init: Fingerprint, settings: dict[str, Any]
) -> None:
    """Refuse another command, model, recipe or number of steps than the folder's run has."""
    check_same_in_all("--init or the recipe", msgspec.json.encode((init.digest, settings, config)))
    if (old := folder.earlier) is None:
        return
    if _command(old.settings) != _command(settings):
        raise folder.another_run(f"it was made by `sonant {_command(old.settings)}`")
    if old.init.digest != init.digest:
        change = f"--init had other weights: it was {old.init.about}, and is now {init.about}"
        raise folder.another_run(change)
    # A key that a later release adds has a default that keeps to what earlier runs did.
    for key, before in (_UNRECORDED | old.settings).items():
        now = settings.get(key)
        # The budget has decided the steps, so it need not be repeated.
        if now != before and not (key == "minutes" and now is None):
            before, now = (_describe(key, each) for each in (before, now))
            raise folder.another_run(f"{_OPTIONS.get(key, key)} was {before}, and is now {now}")
    if (steps := config.length.steps or old.steps) < old.steps and not settings.get("minutes"):
        raise folder.another_run(f"--steps was {old.steps} and may only grow, but is now {steps}")


def check_data(
    folder: RunFolder, split: DataSplit, *, corpus: object, is_held_out: bool, languages: bool
) -> tuple[Fingerprint, Fingerprint]:
    """Refuse other utterances than the folder's run has. Returns the fingerprints of both sets.

    `corpus` is its name, for messages. `is_held_out` means that there is no `--valid`, and
    `languages` that the utterances' languages matter to the run.
    """
    old = folder.earlier
    train = corpus_fingerprint(split.train, old.corpus if old else None, languages=languages)
    valid = corpus_fingerprint(split.valid, old.valid if old else None)
    check_same_in_all("their utterances", msgspec.json.encode((train, valid)))
    if old and (change := _changed_data(old, train, valid)):
        same_counts = (old.corpus.about, old.valid.about) == (train.about, valid.about)
        if not (folder.is_format_1 and same_counts and _lengths_moved(folder, split, is_held_out)):
            raise folder.another_run(change)
        warn(
            f"Some recordings of {corpus} have gaps or several tracks, and so other lengths than "
            "when the run began. It goes on without checking the rest."
        )
        if is_first_process():
            folder.cache().clear()
    return train, valid


def settings_of(config: Recipe, lexicon: Lexicon | None = None) -> dict[str, Any]:
    """The keys that a resume may not change, with their values as JSON gives them back."""
    tables = msgspec.json.decode(msgspec.json.encode(config))
    if isinstance(config, VoiceRecipe):
        digest = hashlib.sha256(msgspec.json.encode(lexicon, order="sorted")).hexdigest()
        tables["lexicon"] = f"{len(lexicon):,} words ({digest[:16]})" if lexicon else "none"
    return {key: value for key, value in _flattened(tables) if not key.startswith(_FREE_TABLES)}


def corpus_fingerprint(
    corpus: MeasuredCorpus, earlier: Fingerprint | None = None, *, languages: bool = False
) -> Fingerprint:
    """Of ids, texts and lengths, in order. The files may move."""

    def digest(dtype: type) -> str:
        hashed = hashlib.sha256(corpus.num_samples.astype(dtype).tobytes())
        for each in corpus.utterances:
            hashed.update(f"{each.id}\0{each.text}\0{each.offset}\0".encode(errors="surrogatepass"))
            if languages:
                hashed.update(f"{each.language}\0".encode(errors="surrogatepass"))
        return hashed.hexdigest()

    found = Fingerprint(digest(np.int32), f"{len(corpus.utterances):,} usable utterances")
    # In format 1, a job of several processes took the lengths as 64-bit numbers.
    return earlier if earlier and earlier != found and earlier.digest == digest(np.int64) else found


def model_fingerprint(network: object, name: object) -> Fingerprint:
    """Of the weights of `--init`, or of None. The folder may move."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(network):
        digest.update(np.ascontiguousarray(leaf).data)
    about = str(name).encode(errors="backslashreplace").decode()
    return Fingerprint(digest.hexdigest(), "none" if network is None else about)


def _describe(key: str, value: object) -> object:
    if key in _OPTIONS and isinstance(value, bool):
        return "given" if value else "not given"
    return "not given" if value in (None, "") else value


def _changed_data(old: RunFingerprint, train: Fingerprint, valid: Fingerprint) -> str | None:
    for name, before, now in (("corpus", old.corpus, train), ("validation set", old.valid, valid)):
        if before.digest != now.digest:
            if before.about != now.about:
                return f"its {name} had {before.about}, and now has {now.about}"
            return f"its {name} had other ids, transcripts or lengths of audio, or another order"
    return None


def _lengths_moved(folder: RunFolder, split: DataSplit, is_held_out: bool) -> bool:
    """Whether timestamps or tracks, which format 1 ignored, explain another fingerprint."""
    before = [(row.get("id"), row.get("text")) for row in read_records(folder.held_out)]
    now = [(each.id, each.text) for each in split.valid.utterances] if is_held_out else []
    files = {each.audio for each in chain(split.train.utterances, split.valid.utterances)}
    return before == now and any(map(has_gaps_or_tracks, files))


def _command(settings: dict[str, Any]) -> str:
    return command_of({key.partition(".")[0] for key in settings}) or "train"


def _flattened(tables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
