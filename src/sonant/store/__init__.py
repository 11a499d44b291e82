"""Models on disk: Sonant's own folders, and those of Transformers and the Hugging Face hub.

It names no family. What depends on the architecture comes from the model's `Family`.
"""

from sonant.models.stored import Pretrained, StoredModel
from sonant.store.folder import save_model, save_pretraining
from sonant.store.locate import load_model, load_pretrained

__all__ = [
    "Pretrained",
    "StoredModel",
    "load_model",
    "load_pretrained",
    "save_model",
    "save_pretraining",
]
