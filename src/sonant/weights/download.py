"""Fetching a model or a file from the Hugging Face hub, once. It needs no JAX.

A snapshot in the hub's cache holds the files that some tool asked for, and does not tell a file
that the repository lacks from one that never arrived. So the list of a commit's files is kept too.
"""

import json
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import constants

from sonant.errors import ModelError, note, warn
from sonant.files import write_atomically
from sonant.weights.tensors import MAX_JSON_BYTES, is_cut_short, read_json, weight_files

_EXTRACTOR_FILES = ("processor_config.json", "preprocessor_config.json")
_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_GENERATION = "generation_config.json"  # Only an encoder-decoder needs it.
_UNUSED_BESIDE_VOCAB = ("tokenizer.json", _GENERATION)
_PICKLED_FILES = ("pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin", "pytorch_model.bin")
# In the order of download. The weights come last, so a snapshot that was cut short lacks them.
_FILES = (
    "config.json",
    *_EXTRACTOR_FILES,
    *_TOKENIZER_FILES,
    *_UNUSED_BESIDE_VOCAB,
    "vocab.json",
    "vocabulary.json",
    "lexicon.txt",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "model.safetensors",
    *_PICKLED_FILES,
)

_CheckConfig = Callable[[Path, str], None]


def fetch_file(hub_id: str, name: str, revision: str = "main", *, replace: bool = False) -> Path:
    """One file of a hub repository, in the hub's cache. One that is there needs no network.

    `replace` downloads it again. Any failure raises a `ModelError` that gives its cause.
    """
    if not replace and (cached := cached_file(hub_id, name, revision)):
        return cached
    from sonant.weights import hub_client

    try:
        hub_client.find_commit(hub_id, name, revision=revision, must_answer=False)
        return hub_client.download(hub_id, name, revision=revision, replace=replace)
    except Exception as error:  # The client lets its transport's own errors through.
        raise ModelError(hub_client.explain(error, hub_id)) from error


def cached_file(hub_id: str, name: str, revision: str = "main") -> Path | None:
    snapshot = _snapshot(hub_id, revision)
    return snapshot / name if snapshot and (snapshot / name).is_file() else None


def fetch_config(hub_id: str, revision: str) -> Path:
    """The folder of a model in the hub's cache, which may have no more than its config.json."""
    path = fetch_file(hub_id, "config.json", revision)
    if _is_partial_json(path):
        return fetch_model(hub_id, revision, lambda *_: None)
    return path.parent


def cached_model(hub_id: str, revision: str = "main") -> Path | None:
    """The folder of a model in the hub's cache, if that has all that it is known to need."""
    snapshot = _snapshot(hub_id, revision)
    return snapshot if snapshot and not _cut_short(snapshot) and _is_complete(snapshot) else None


def fetch_model(hub_id: str, revision: str, check_config: _CheckConfig) -> Path:
    """The folder of a model in the hub's cache. One that is already there needs no network.

    `check_config(path, hub_id)` may refuse the model by its config.json, before the weights come.
    Any other failure raises a `ModelError` that gives its cause.
    """
    cached = cached_model(hub_id, revision)
    if cached and not _maybe_missing(cached):
        return cached
    from sonant.weights import hub_client

    snapshot = _snapshot(hub_id, revision)
    damaged = _cut_short(snapshot) if snapshot else []
    try:
        for path in damaged:
            hub_client.find_commit(hub_id, path.name, revision=revision, must_answer=True)
            note(f"The cached {path.name} of {hub_id} is cut short, and is downloaded again.")
            hub_client.download(hub_id, path.name, revision=path.parent.name, replace=True)
        cached = cached_model(hub_id, revision)
        return _download(hub_id, revision, cached=cached, check_config=check_config)
    except ModelError:
        raise
    except Exception as error:  # The client lets its transport's own errors through.
        reason = hub_client.explain(error, hub_id)
        if not (cached and _is_complete(cached)):
            cause = f"The cached {damaged[0].name} is cut short. " if damaged else ""
            raise ModelError(cause + reason) from error
        if "tokenizer_config.json" in _maybe_missing(cached):
            warn(
                f"The cached copy of {hub_id} has no tokenizer_config.json, and is used without "
                f"one. The hub could not be asked for it. {reason}"
            )
        return cached


def _download(
    hub_id: str, revision: str, *, cached: Path | None, check_config: _CheckConfig
) -> Path:
    """Fetch the revision or, so that a cached model never changes, the rest of `cached`."""
    from sonant.weights import hub_client

    first = "config.json"
    commit = hub_client.find_commit(hub_id, first, revision=revision, must_answer=bool(cached))
    folder = cached or hub_client.download(hub_id, first, revision=revision).parent
    check_config(folder / first, hub_id)
    # Not `snapshot_download`: some mirrors list the files of a branch, and not of a commit.
    is_behind = cached and commit != cached.name
    names = hub_client.list_files(hub_id, folder.name if is_behind else revision)
    _listing(folder).parent.mkdir(exist_ok=True)
    write_atomically(_listing(folder), json.dumps(names).encode())
    for name in _wanted(folder):
        hub_client.download(hub_id, name, revision=folder.name)
    return folder


def _snapshot(hub_id: str, revision: str) -> Path | None:
    """By the cache's documented layout, since the client's own look-up is slow to import."""
    repository = Path(constants.HF_HUB_CACHE) / f"models--{hub_id.replace('/', '--')}"
    reference = repository / "refs" / revision
    commit = reference.read_text(errors="replace").strip() if reference.is_file() else revision
    snapshot = repository / "snapshots" / commit
    return snapshot if commit.isalnum() and snapshot.is_dir() else None


def _listing(snapshot: Path) -> Path:
    return snapshot.parents[1] / ".sonant" / f"{snapshot.name}.json"


def _wanted(snapshot: Path) -> list[str]:
    names = read_json(_listing(snapshot), list[str])
    config = read_json(snapshot / "config.json", dict[str, Any])
    if "vocab.json" in names and not _generates(config):
        names = [name for name in names if name not in _UNUSED_BESIDE_VOCAB]
    has_safetensors = {"model.safetensors", "model.safetensors.index.json"} & {*names}
    patterns = [each for each in _FILES if not (has_safetensors and each in _PICKLED_FILES)]
    return [name for pattern in patterns for name in names if fnmatchcase(name, pattern)]


def _cut_short(snapshot: Path) -> list[Path]:
    """The files that lack their end, as after a copy of the cache that was interrupted."""
    paths = [path for pattern in _FILES for path in snapshot.glob(pattern) if path.is_file()]
    checks = {".safetensors": is_cut_short, ".json": _is_partial_json}
    if not any(path.suffix == ".safetensors" for path in paths):
        checks[".bin"] = is_cut_short
    return [path for path in paths if path.suffix in checks and checks[path.suffix](path)]


def _is_partial_json(path: Path) -> bool:
    try:
        if path.stat().st_size <= MAX_JSON_BYTES:
            msgspec.json.decode(path.read_bytes(), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:  # `read_json` reports other faults.
        return "truncated" in str(error)
    return False


def _is_complete(snapshot: Path) -> bool:
    """Whether it lacks no file that it is known to need."""
    weights = weight_files(snapshot)
    if not (weights and all(path.exists() for path in [snapshot / "config.json", *weights])):
        return False
    if _listing(snapshot).exists():
        return all((snapshot / name).exists() for name in _wanted(snapshot))
    # Another tool filled it, and may have fetched only the files that it needed.
    config = read_json(snapshot / "config.json", dict[str, Any])
    if "format_version" in config:
        needs = {
            "vocabulary.json": not config.keys() & {"quantizer", "voice"},
            "lexicon.txt": config.get("has_lexicon"),
        }
        return all((snapshot / name).exists() for name, is_needed in needs.items() if is_needed)
    has_extractor = any((snapshot / name).exists() for name in _EXTRACTOR_FILES)
    knows_extractor = has_extractor or _maybe_missing(snapshot).isdisjoint(_EXTRACTOR_FILES)
    has_tokens = any((snapshot / name).exists() for name in ("vocab.json", "tokenizer.json"))
    return knows_extractor and (has_tokens or not _has_head(config))


def _maybe_missing(snapshot: Path) -> set[str]:
    """The optional files that it lacks, and that the repository may have."""
    config = read_json(snapshot / "config.json", dict[str, Any])
    if _listing(snapshot).exists() or "format_version" in config:
        return set()
    absent = snapshot.parents[1] / ".no_exist" / snapshot.name  # Where the client marks a 404.
    has = {path.name for path in snapshot.iterdir() if path.exists()}
    names = [_GENERATION] * _generates(config)
    # Otherwise it holds all that the tokenizer's other files would add.
    if "tokenizer.json" not in has or "vocab.json" in has or not has & {*_EXTRACTOR_FILES}:
        names += _EXTRACTOR_FILES + (_TOKENIZER_FILES if _has_head(config) else ())
    return {name for name in names if name not in has and not (absent / name).exists()}


def _has_head(config: dict[str, Any]) -> bool:
    architectures = str(config.get("architectures") or "CTC")
    return _generates(config) or any(head in architectures for head in ("CTC", "RNNT", "TDT"))


def _generates(config: dict[str, Any]) -> bool:
    return "ConditionalGeneration" in str(config.get("architectures"))
