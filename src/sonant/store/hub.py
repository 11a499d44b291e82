"""Fetching a model from the Hugging Face hub, once."""

from pathlib import Path

from sonant.errors import ModelError
from sonant.store.transformers import check_architecture

_FILES = [
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocabulary.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
]
_TIMEOUT_SECONDS = 10


def fetch_model(hub_id: str) -> Path:
    """The folder of a model in the hub's cache. One that is already there needs no network."""
    import huggingface_hub as hub  # It is slow to import, and a local model has no need of it.

    weights = hub.try_to_load_from_cache(hub_id, "model.safetensors")
    if isinstance(weights, str) and _is_complete(Path(weights).parent):
        return Path(weights).parent
    try:
        # The config alone first: a model of another kind is refused before its weights travel.
        config = hub.hf_hub_download(hub_id, "config.json", etag_timeout=_TIMEOUT_SECONDS)
        check_architecture(Path(config), hub_id)
        return Path(hub.snapshot_download(hub_id, allow_patterns=_FILES))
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
    transformers = bool(processor) and {"vocab.json", "tokenizer_config.json"} <= names
    return "config.json" in names and (transformers or "vocabulary.json" in names)
