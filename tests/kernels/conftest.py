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
