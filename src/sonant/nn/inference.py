"""Moves a network's matmuls, attention and norms to the native kernels, for inference on a CPU."""

from typing import Any, TypeVar

import jax

from sonant.kernels import library
from sonant.kernels.matmul import Precision

_Network = TypeVar("_Network")


def why_not_native() -> str | None:
    """The reason why the native kernels cannot run a network here, if there is one."""
    if jax.default_backend() != "cpu":
        return "it runs on a CPU only: set JAX_PLATFORMS=cpu"
    loaded = library.load()
    return loaded.reason if isinstance(loaded, library.Unavailable) else None


def beats_xla() -> bool:
    """Whether the float32 kernels run here, on an instruction set where they measured faster."""
    return "AVX2" in _instruction_sets()


def for_inference(network: _Network, precision: Precision = "float32") -> _Network:
    """The same network, with each layer replaced by its `for_inference` method's result.

    Its weights are packed for the kernels, so it can be neither trained nor saved. Where the
    kernels cannot run, or were not measured to beat XLA's own float32, it is left as it is.
    """
    if not _instruction_sets() or (precision == "float32" and not beats_xla()):
        return network

    def has_native_form(node: Any) -> bool:
        return hasattr(node, "for_inference")

    def swap(node: Any) -> Any:
        return node.for_inference(precision) if has_native_form(node) else node

    return jax.tree.map(swap, network, is_leaf=has_native_form)


def _instruction_sets() -> tuple[str, ...]:
    """Those that the kernels can use here. On a CPU it warns if the kernels are missing."""
    loaded = library.load_or_warn() if jax.default_backend() == "cpu" else None
    return loaded.instruction_sets if loaded else ()
