"""Defaults that the command line needs before anything heavy is imported."""

import os

# The pause that ends a phrase of a stream.
PAUSE_SECONDS = 0.8


def num_cores() -> int:
    """The cores that this process may use, from which the numbers of workers and devices follow."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
