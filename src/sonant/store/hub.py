"""Fetching a model from the Hugging Face hub, once."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sonant.errors import ModelError
from sonant.store.reading import read_json
from sonant.store.transformers import check_architecture
from sonant.store.transformers_weights import weight_files

_FILES = [
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocabulary.json",
    "lexicon.txt",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
]
_TIMEOUT_SECONDS = 10


def fetch_model(hub_id: str) -> Path:
    """The folder of a model in the hub's cache. One that is already there needs no network."""
    import huggingface_hub as hub  # It is slow to import, and a local model has no need of it.

    cached = hub.try_to_load_from_cache(hub_id, "config.json")
    if isinstance(cached, str) and _is_complete(Path(cached).parent):
        return Path(cached).parent
    try:
        # The config alone first: a model of another kind is refused before its weights travel.
        config = Path(hub.hf_hub_download(hub_id, "config.json", etag_timeout=_TIMEOUT_SECONDS))
        check_architecture(config, hub_id)
        # Not `snapshot_download`: some mirrors list the files of a branch, and not of a commit.
        for name in hub.list_repo_files(hub_id):
            if any(fnmatchcase(name, pattern) for pattern in _FILES):
                hub.hf_hub_download(hub_id, name, revision=config.parent.name)
        return config.parent
    except hub.errors.LocalEntryNotFoundError as error:
        raise ModelError(
            f"Cannot reach the Hugging Face hub to download {hub_id}, and no folder has that name. "
            "Check the connection and that HF_HUB_OFFLINE is not set, or give a model folder."
        ) from error
    except (hub.errors.HfHubHTTPError, hub.errors.HFValidationError) as error:
        raise ModelError(
            f"{hub_id} is neither a folder nor a model that the Hugging Face hub will serve. Check "
            "its spelling or, for a private or gated model, set HF_TOKEN."
        ) from error
    except ModelError:
        raise
    except Exception as error:  # The client lets its transport's own errors through.
        raise ModelError(f"The download of {hub_id} failed: {error}. Try again.") from error


def _is_complete(folder: Path) -> bool:
    """Other tools share the cache, and may have fetched only the files that they needed."""
    names = {path.name for path in folder.iterdir()}
    processor = names & {"preprocessor_config.json", "processor_config.json"}
    config = read_json(folder / "config.json", dict[str, Any])
    is_pretrained = "CTC" not in str(config.get("architectures") or "CTC")
    has_tokenizer = {"vocab.json", "tokenizer_config.json"} <= names
    transformers = bool(processor) and (has_tokenizer or is_pretrained)
    files = weight_files(folder)
    has_weights = bool(files) and all(path.exists() for path in files)
    voice = "voice" in config and ("lexicon.txt" in names or not config.get("has_lexicon"))
    ours = "vocabulary.json" in names or "quantizer" in config or voice
    return has_weights and (transformers or ours)
