import platform

import jax
import pytest

from sonant.kernels import describe_matmul, library

INSTRUCTION_SETS = [
    ["AVX-512+AMX", "AVX-512+BF16", "AVX-512+VNNI", "AVX-512", "AVX2+VNNI", "AVX2", "portable"],
    ["NEON+dot", "NEON"],
]


@pytest.fixture
def built():
    """The native library, with the CPU as the default device."""
    loaded = library.load()
    if isinstance(loaded, library.Unavailable):
        pytest.skip(loaded.reason)
    with jax.default_device(jax.devices("cpu")[0]):
        yield loaded


@pytest.fixture(
    params=[
        pytest.param(name, marks=[] if name == describe_matmul() else pytest.mark.slow)
        for name in INSTRUCTION_SETS[platform.machine() in ("arm64", "aarch64")]
    ]
)
def instruction_set(request, built):
    """The fast tier takes the one that this CPU uses, and the slow tier the others."""
    if request.param not in built.instruction_sets:
        pytest.skip(f"this CPU has no {request.param}")
    return request.param
