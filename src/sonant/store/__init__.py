"""Models on disk: Sonant's own folders, and those of Transformers and the Hugging Face hub."""

from sonant.store.folder import StoredModel, save_model
from sonant.store.locate import load_model

__all__ = ["StoredModel", "load_model", "save_model"]
