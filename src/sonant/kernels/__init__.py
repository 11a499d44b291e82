"""Native kernels and their wrappers. Importing this package does not import JAX."""

from sonant.kernels.library import describe_ctc

__all__ = ["describe_ctc"]
