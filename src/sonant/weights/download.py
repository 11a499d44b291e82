"""Fetching a model from the Hugging Face hub, once.

A snapshot in the hub's cache holds the files that some tool asked for, and does not tell a file
that the repository lacks from one that never arrived. So the list of a commit's files is kept too.
"""

import errno
import json
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from sonant.errors import ModelError, warn
from sonant.files import write_atomically
from sonant.weights.tensors import read_json, weight_files

_EXTRACTOR_FILES = ("processor_config.json", "preprocessor_config.json")
_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# In the order of download. The weights come last, so a snapshot that was cut short lacks them.
_FILES = (
    "config.json",
    *_EXTRACTOR_FILES,
    *_TOKENIZER_FILES,
    "vocab.json",
    "vocabulary.json",
    "lexicon.txt",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "model.safetensors",
)
_TIMEOUT_SECONDS = 10

_CheckConfig = Callable[[Path, str], None]


def fetch_model(hub_id: str, check_config: _CheckConfig) -> Path:
    """The folder of a model in the hub's cache. One that is already there needs no network.

    `check_config(path, hub_id)` may refuse the model by its config.json, before the weights come.
    Any other failure raises a `ModelError` that gives its cause.
    """
    cached = None
    try:
        config = huggingface_hub.try_to_load_from_cache(hub_id, "config.json")
        if isinstance(config, str) and _can_load(Path(config).parent):
            cached = Path(config).parent
        if cached and not _maybe_missing(cached):
            return cached
        return _download(hub_id, cached, check_config)
    except ModelError:
        raise
    except Exception as error:  # The client lets its transport's own errors through.
        if not (cached and _can_load(cached)):
            raise ModelError(_explain(error, hub_id)) from error
        if "tokenizer_config.json" in _maybe_missing(cached):
            warn(
                f"The cached copy of {hub_id} has no tokenizer_config.json, and is used without "
                f"one. The hub could not be asked for it. {_explain(error, hub_id)}"
            )
        return cached


def _download(hub_id: str, cached: Path | None, check_config: _CheckConfig) -> Path:
    """Fetch the main branch or, so that a cached model never changes, the rest of `cached`."""
    # Asked first, since a download hides the cause of a failure, or waits minutes for a dead hub.
    try:
        url = huggingface_hub.hf_hub_url(hub_id, "config.json")
        main = huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash
    except errors.HfHubHTTPError:
        if cached:
            raise
        main = None  # The download tries a busy hub again, and raises the same if that fails.
    folder = cached or Path(huggingface_hub.hf_hub_download(hub_id, "config.json")).parent
    check_config(folder / "config.json", hub_id)
    # Not `snapshot_download`: some mirrors list the files of a branch, and not of a commit.
    is_behind = cached and main != cached.name
    names = huggingface_hub.list_repo_files(hub_id, revision=folder.name if is_behind else None)
    _listing(folder).parent.mkdir(exist_ok=True)
    write_atomically(_listing(folder), json.dumps(names).encode())
    for name in _wanted(folder):
        huggingface_hub.hf_hub_download(hub_id, name, revision=folder.name)
    return folder


def _listing(snapshot: Path) -> Path:
    return snapshot.parents[1] / ".sonant" / f"{snapshot.name}.json"


def _wanted(snapshot: Path) -> list[str]:
    names = read_json(_listing(snapshot), list[str])
    return [name for pattern in _FILES for name in names if fnmatchcase(name, pattern)]


def _can_load(snapshot: Path) -> bool:
    """Whether it lacks no file that it is known to need."""
    weights = weight_files(snapshot)
    if not (weights and all(path.exists() for path in weights)):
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
    return knows_extractor and ((snapshot / "vocab.json").exists() or not _has_head(config))


def _maybe_missing(snapshot: Path) -> set[str]:
    """The optional files that it lacks, and that the repository may have."""
    config = read_json(snapshot / "config.json", dict[str, Any])
    if _listing(snapshot).exists() or "format_version" in config:
        return set()
    absent = snapshot.parents[1] / ".no_exist" / snapshot.name  # Where the client marks a 404.
    names = _EXTRACTOR_FILES + (_TOKENIZER_FILES if _has_head(config) else ())
    return {name for name in names if not ((snapshot / name).exists() or (absent / name).exists())}


def _has_head(config: dict[str, Any]) -> bool:
    return "CTC" in str(config.get("architectures") or "CTC")


def _explain(error: BaseException, hub_id: str) -> str:
    """The client wraps most failures in one error, so its causes are searched too."""
    cause: BaseException | None = error
    while cause:
        if reason := _http_reason(cause, hub_id) or _local_reason(cause):
            return f"{hub_id} is not a folder, and cannot be downloaded: {reason}"
        cause = cause.__cause__
    return f"The download of {hub_id} failed: {error}. Try again."


def _http_reason(error: BaseException, hub_id: str) -> str | None:
    if not isinstance(error, errors.HfHubHTTPError):
        return None
    status, hub = error.response.status_code, "the Hugging Face hub"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms at {constants.ENDPOINT}/{hub_id}, and set HF_TOKEN."
    if isinstance(error, errors.DisabledRepoError):
        return f"{hub} has disabled it. Use another model."
    if isinstance(error, errors.EntryNotFoundError):
        name = error.response.url.path.rpartition("/")[2]
        return f"its repository has no {name}. Give a model that Transformers or Sonant saved."
    if isinstance(error, errors.RepositoryNotFoundError) or status == HTTPStatus.NOT_FOUND:
        return f"{hub} has no such model. Check its spelling or, if it is private, set HF_TOKEN."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{hub} denied access (HTTP {status}). Set HF_TOKEN to a token that may read it."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"{hub}'s rate limit was reached (HTTP 429). Try again later, or set HF_TOKEN."
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"{hub} has a server error (HTTP {status}). Try again later."
    return f"{hub} answered HTTP {status}. Check HF_ENDPOINT and any proxy, or try again later."


def _local_reason(error: BaseException) -> str | None:
    # By name, since the client's versions use different HTTP libraries.
    kinds, hub = {kind.__name__ for kind in type(error).__mro__}, constants.ENDPOINT
    cache, move = constants.HF_HUB_CACHE, "set HF_HOME to another folder."
    if isinstance(error, errors.HFValidationError):
        return "it is not a valid hub id. Check its spelling."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on, and the cache lacks all or part of it. Unset HF_HUB_OFFLINE."
    if isinstance(error, errors.FileMetadataError):
        return f"{hub} does not answer as a Hugging Face hub. Check HF_ENDPOINT and any proxy."
    if "TimeoutException" in kinds:
        return f"the request to {hub} timed out. Check the connection, or try again later."
    if "TransportError" in kinds:
        return f"the connection to {hub} failed ({error}). Check the network, and try again."
    # By text, since the Xet downloader gives no error number.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return f"the disk of {cache} is full. Free some space, or {move}"
    if any(os.strerror(code) in str(error) for code in (errno.EACCES, errno.EROFS)):
        return f"{cache} cannot be written. Change its permissions, or {move}"
    return None
