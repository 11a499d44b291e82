"""The persistent cache of compiled programs, when a write to it goes wrong."""

import resource
import warnings

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from sonant.core.compiler import enable_compile_cache
from sonant.errors import SonantWarning


@pytest.fixture
def cache(tmp_path):
    settings = {
        "jax_compilation_cache_dir": str(tmp_path / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    enable_compile_cache()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield tmp_path / "compiled"
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def compile_anew(factor=2):
    def product(x):
        return factor * x

    assert float(jax.jit(product)(np.float32(3))) == 3 * factor


@pytest.mark.parametrize("length", [0, 100])
def test_an_entry_that_was_cut_short_is_replaced(cache, length):
    compile_anew()
    [entry] = cache.glob("*product*")
    entry.write_bytes(entry.read_bytes()[:length])
    compile_anew()
    written = entry.stat()
    assert written.st_size > length
    compile_anew()
    assert entry.stat().st_mtime_ns == written.st_mtime_ns


def test_an_entry_that_two_writers_mixed_is_replaced(cache):
    compile_anew(3)
    [entry] = cache.glob("*product*")
    other = entry.read_bytes()
    entry.unlink()
    compile_anew(2)
    [entry] = cache.glob("*product*")
    mixed = entry.read_bytes()[: len(other) // 2] + other[len(other) // 2 :]
    entry.write_bytes(mixed)
    compile_anew(2)
    assert entry.read_bytes() != mixed


def test_a_failed_write_leaves_no_entry_and_warns_once(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(SonantWarning, match="cannot be kept in .*compiled.*too large") as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            compile_anew(2)
            compile_anew(3)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(caught) == 1 and not list(cache.iterdir())


def test_a_cache_that_cannot_be_made_warns_once(cache):
    cache.touch()
    with pytest.warns(SonantWarning, match="cannot be kept") as caught:
        compile_anew(2)
        compile_anew(3)
    assert len(caught) == 1
