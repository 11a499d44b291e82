"""Downloading and reading tensors. It knows no model."""
