"""Choosing the `Hub` that reads a Transformers folder, or that writes a model as one."""

from pathlib import Path
from typing import Any

from sonant.errors import ModelError
from sonant.models.family import FAMILIES, Family, Hub, NetworkConfig, family_of, find_entry
from sonant.models.stored import Pretrained
from sonant.weights.tensors import read_json


def hub_to_read(config_path: Path, name: str) -> tuple[Family, Hub]:
    """Going by the config alone, which raises `ModelError` if Sonant cannot run the model."""
    config = read_json(config_path, dict[str, Any])
    model_type = config.get("model_type", "unknown")
    if entry := find_entry(model_type, "model_types"):
        family = entry.load()
        hub = next(hub for hub in family.hubs if hub.model_type == model_type)
        hub.check_config(config, name)
        return family, hub
    known = ", ".join(each for entry in FAMILIES for each in entry.model_types)
    raise ModelError(
        f"{name} is a model of type {model_type!r}. Sonant runs the models that it trains itself, "
        f"and these types from Transformers: {known}."
    )


def hub_to_write(config: NetworkConfig) -> Hub | None:
    """None if Transformers has no model with this config."""
    return next((hub for hub in family_of(config).hubs if hub.can_save(config)), None)


def save_transformers(model: Pretrained, folder: Path) -> None:
    hub = hub_to_write(model.network.config)
    assert hub is not None
    hub.save(model, folder)
