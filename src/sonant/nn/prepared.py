"""Handing a network's products and attention to the native kernels, for inference on a CPU."""

from typing import Any, TypeVar

import jax

_Network = TypeVar("_Network")


def prepared(network: _Network) -> _Network:
    """The same network, with each layer that has a `prepared` method replaced by its result.

    Its weights are laid out for the kernels, so it can be neither trained nor saved.
    """

    def offers(node: Any) -> bool:
        return hasattr(node, "prepared")

    return jax.tree.map(lambda n: n.prepared() if offers(n) else n, network, is_leaf=offers)
