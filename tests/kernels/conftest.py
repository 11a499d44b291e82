import jax
import pytest

from sonant.kernels import library


@pytest.fixture
def built():
    """The native library, with the CPU as the default device."""
    loaded = library.load()
    if isinstance(loaded, library.Unavailable):
        pytest.skip(loaded.reason)
    with jax.default_device(jax.devices("cpu")[0]):
        yield loaded


@pytest.fixture(params=["AVX-512", "AVX2", "portable"])
def instruction_set(request, built):
    if request.param not in built.instruction_sets:
        pytest.skip(f"this CPU has no {request.param}")
    return request.param
