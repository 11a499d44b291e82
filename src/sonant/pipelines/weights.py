"""The network that a recipe describes, with new weights or with those of `--init`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from sonant.core.compiler import cpu_options
from sonant.errors import UsageError
from sonant.models import Network, NetworkConfig, build_network
from sonant.models.sizes import weight_shapes, within_limit
from sonant.store.reading import weight_name

# They change no weight's shape, and would change what the weights compute.
_FIXED_BY_INIT = (
    "sample_rate",
    "filterbank",
    "num_heads",
    "pre_norm",
    "conv_strides",
    "conv_norm_groups",
)


def new_network(config: NetworkConfig, num_tokens: int, seed: int) -> Network:
    return initialised(partial(build_network, config, num_tokens), seed)


def initialised(build: Callable[..., Any], seed: int) -> Any:
    """What `build(key=...)` makes."""
    compiled = jax.jit(
        lambda key: within_limit(build(key=key)),
        compiler_options=cpu_options(xla_backend_optimization_level=0),  # It runs once.
    )
    try:
        return compiled(jax.random.key(seed, impl="rbg"))
    except ValueError as error:
        raise UsageError(f"The recipe's model is impossible: {error}.") from error


def continued_network(old: Network, config: NetworkConfig) -> Network:
    """The weights of `old` under `config`, which may have other dropouts and fewer layers."""
    for field in _FIXED_BY_INIT:
        if getattr(old.config, field, None) != getattr(config, field, None):
            raise UsageError(f"model.{field} must stay that of --init.")
    weights = {weight_name(path): leaf for path, leaf in jax.tree.leaves_with_path(old)}

    def weight(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        name = weight_name(path)
        found = np.asarray(weights.get(name))
        if name.startswith("encoder.layers.") and name in weights:
            # A view would keep the dropped layers in memory.
            found = found[: config.num_layers].copy()
        if found.shape != wanted.shape:
            raise UsageError(
                f"The recipe's [model] does not fit the weights of --init, as at {name}. "
                "Change only its dropouts, or lower model.num_layers."
            )
        return found

    try:
        num_tokens = old.head.weight.shape[1]
        shapes = weight_shapes(partial(build_network, config, num_tokens))
    except ValueError as error:
        raise UsageError(f"The recipe's model is impossible: {error}.") from error
    return jax.tree.map_with_path(lambda *item: jax.device_put(weight(*item)), shapes)
