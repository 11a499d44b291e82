"""How Sonant has XLA compile its programs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a whole program, with the compiler settings that suit speech models."""
    # By default XLA also gives YNNPACK reductions and element-wise work, which it is slower at.
    settings = cpu_options(
        xla_cpu_experimental_ynn_fusion_type="LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    )
    return jax.jit(with_full_precision(function), compiler_options=settings, **options)


def with_full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Multiply float32 matrices in float32, unless the user has chosen a precision.

    By default an accelerator may round their elements to 11 bits or fewer. Whether it does can
    depend on the shapes, and so on an utterance's batch.
    """

    @functools.wraps(function)
    def traced(*arguments: Any, **options: Any) -> Any:
        chosen = jax.config.values["jax_default_matmul_precision"]
        default = None if jax.default_backend() == "cpu" else "highest"
        with jax.default_matmul_precision(chosen or default):
            return function(*arguments, **options)

    return traced


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has, so that a shape compiles once."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("sonant") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()


@functools.cache
def cpu_options(**options: Any) -> dict[str, Any] | None:
    """Experimental compiler options, or None off a CPU or in a release of XLA that lacks them."""
    if jax.default_backend() != "cpu":
        return None
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return options
