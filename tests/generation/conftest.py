import equinox as eqx
import jax
import numpy as np
import pytest

from sonant.nn import Transducer


@pytest.fixture(scope="session")
def transducer_of():
    """A random transducer whose blank is token 0, and whose joint is fairly sure of itself."""

    def build(num_tokens, size=8, *, sharpness=4, **options):
        rng = np.random.default_rng(0)
        shapes = eqx.filter_eval_shape(
            Transducer, num_tokens, size, num_layers=2, blank=0, key=jax.random.key(0), **options
        )

        def draw(leaf):
            return rng.normal(0, size**-0.5, leaf.shape).astype(np.float32)

        random = jax.tree.map(draw, shapes)
        scaled = random.joint.weight * sharpness, random.embedding * size**0.5
        return eqx.tree_at(lambda each: (each.joint.weight, each.embedding), random, scaled)

    return build


@pytest.fixture(scope="session")
def chunks_of():
    def draw(lengths, size=8, seed=0):
        rng = np.random.default_rng(seed)
        return [rng.normal(size=(length, size)).astype(np.float32) for length in lengths]

    return draw
