"""Native kernels and their wrappers. Importing this package does not import JAX."""

from sonant.kernels.library import describe_ctc, describe_products

__all__ = ["describe_ctc", "describe_products"]
