import jax
import pytest
from jax.sharding import PartitionSpec


@pytest.fixture(params=["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def dtype(request):
    """test_against_pytorch.py has its own, which keeps bfloat16 in the fast tier."""
    return request.param


@pytest.fixture
def sharded():
    """Compile a function for `count` devices on the axis "shards", which splits its arguments."""

    def compile_for(function, count, split=("shards",), result=()):
        mesh = jax.sharding.Mesh(jax.devices("cpu")[:count], ("shards",))
        specs = {"in_specs": PartitionSpec(*split), "out_specs": PartitionSpec(*result)}
        return jax.jit(jax.shard_map(function, mesh=mesh, **specs))

    return compile_for
