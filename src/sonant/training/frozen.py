"""Telling whether a model has the frozen weights of a checkpoint, which does not hold them."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from sonant.errors import name_some
from sonant.kernels.matmul import PackedWeights
from sonant.weights.tensors import named_weights

_SUMMARY_VALUES = 4_096
_SUMMARY_TOLERANCE = 1e-5


def plain_weights(model: PyTree) -> dict[str, Any]:
    """Its float arrays by name, but for those of packed weights."""
    floats = eqx.filter(model, eqx.is_inexact_array, is_leaf=lambda x: isinstance(x, PackedWeights))
    return named_weights(floats)


def summarize(weights: PyTree) -> dict[str, list[float]]:
    """The sum and the norm of a sample of each weight.

    A checksum would not do: a weight that is computed anew, such as a filterbank, may differ in its
    last bits on another machine. Packed weights are left out, since their form follows the CPU.
    """
    summaries = {}
    for name, weight in plain_weights(weights).items():
        if not getattr(weight, "is_fully_addressable", True):  # An empty one is restored in NumPy.
            weight = multihost_utils.process_allgather(weight, tiled=True)
        sample = np.asarray(weight).ravel()[:: 1 + weight.size // _SUMMARY_VALUES]
        sample = np.nan_to_num(sample.real.astype(np.float64), posinf=0, neginf=0)
        summaries[name] = [float(sample.sum()), float(np.linalg.norm(sample))]
    return summaries


def frozen_changes(before: Mapping[str, list[float]], now: Mapping[str, list[float]]) -> list[str]:
    def differs(name: str) -> bool:
        tolerance = _SUMMARY_TOLERANCE * now[name][1]
        return not np.allclose(before[name], now[name], rtol=_SUMMARY_TOLERANCE, atol=tolerance)

    changes = {
        "trainable now freezes": now.keys() - before.keys(),
        "trainable no longer freezes": before.keys() - now.keys(),
        "the model has other values for the frozen": set(filter(differs, now.keys() & before)),
    }
    return [f"{what} {name_some(sorted(names), 3)}" for what, names in changes.items() if names]
