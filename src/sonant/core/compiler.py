"""How Sonant has XLA compile its programs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache, lru_cache

from sonant.errors import warn
from sonant.files import explain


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


def enable_compile_cache() -> None:
    """Turn on JAX's persistent cache, unless the user has, so that a shape compiles once."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("sonant") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
    # JAX has no public way to choose the class of its cache.
    if vars(compilation_cache)["LRUCache"] is not _CheckedCache:
        vars(compilation_cache)["LRUCache"] = _CheckedCache
        compilation_cache.reset_cache()


class _CheckedCache(lru_cache.LRUCache):
    """JAX's cache, except that an entry that is truncated or corrupt is deleted and compiled again.

    JAX writes an entry in place and never replaces one. So after a kill, a full disk or two writers
    at once, it would warn of the same entry in every process.
    """

    def __init__(self, path: str, **options: Any) -> None:
        self._is_writable = True
        try:
            super().__init__(path, **options)
        except OSError as error:
            self.eviction_enabled = False
            self._stop_writing(error)

    def get(self, key: str) -> bytes | None:
        entry = super().get(key)
        if entry is None or _is_intact(entry):
            return entry
        self._delete(key)
        return None

    def put(self, key: str, value: bytes) -> None:
        if not self._is_writable:
            return
        try:
            super().put(key, value)
        except OSError as error:
            self._delete(key)
            self._stop_writing(error)

    def _delete(self, key: str) -> None:
        with contextlib.suppress(OSError):  # In a read-only cache it stays, and counts as missing.
            (self.path / f"{key}{lru_cache._CACHE_SUFFIX}").unlink()

    def _stop_writing(self, error: OSError) -> None:
        self._is_writable = False
        warn(
            f"Compiled programs cannot be kept in {self.path}, so the next run compiles again: "
            f"{explain(error)} JAX_COMPILATION_CACHE_DIR names another folder."
        )


def _is_intact(entry: bytes) -> bool:
    try:
        return bool(compilation_cache.decompress_executable(entry))
    except Exception:  # JAX uses one of three compressors, each with an error of its own.
        return False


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
