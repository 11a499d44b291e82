"""Models on disk: Sonant's own folders, and those of Transformers and the Hugging Face hub."""

from sonant.store.folder import Pretrained, StoredModel, save_model, save_pretraining
from sonant.store.locate import load_model, load_pretrained

__all__ = [
    "Pretrained",
    "StoredModel",
    "load_model",
    "load_pretrained",
    "save_model",
    "save_pretraining",
]
