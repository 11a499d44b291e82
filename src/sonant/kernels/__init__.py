"""Native kernels and their wrappers. Importing this package does not import JAX."""

from sonant.kernels.library import describe_ctc, describe_matmul

__all__ = ["describe_ctc", "describe_matmul"]
