from sonant.store.transformers import save_transformers as save_transformers
