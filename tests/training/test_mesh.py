import math

import jax
import pytest

from sonant.models import Conformer, ConformerConfig, Wav2Vec2, Wav2Vec2Config
from sonant.training import OptimizerConfig, Task, make_mesh
from sonant.training.mesh import partition_matrices
from sonant.training.optimizer import build_optimizer
from sonant.training.step import TrainStep


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 2), "three sizes"),
        ((1, 1, 1, 1), "three sizes"),
        ((1, 0, 1), "from 1 up"),
        ((-1, -1, 1), "from 1 up"),
        ((1, 1.5, 1), "from 1 up"),
        ((4, 2, 2), "needs 16 devices, and there are 8"),
    ],
)
def test_a_bad_shape_is_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        make_mesh(shape, jax.devices("cpu"))


@pytest.mark.parametrize("kind", ["adamw", "muon"])
@pytest.mark.parametrize(
    ("network", "config"), [(Conformer, ConformerConfig), (Wav2Vec2, Wav2Vec2Config)]
)
@pytest.mark.parametrize(
    ("shape", "share"), [((2, 1, 1), 1), ((1, 1, 2), 1 / 2), ((2, 2, 2), 1 / 4)]
)
def test_each_device_holds_its_share_of_weights_and_optimiser(network, config, kind, shape, share):
    model = jax.eval_shape(lambda: network(config(), 32, key=jax.random.key(0)))
    optimizer, mesh = build_optimizer(OptimizerConfig(kind)), make_mesh(shape, jax.devices("cpu"))
    step = TrainStep(model, Task, optimizer, seed=0, mesh=mesh, partition=partition_matrices)
    for part in step.template:
        leaves = jax.tree.leaves(part)
        held = sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) for leaf in leaves)
        assert share <= held / sum(leaf.size for leaf in leaves) <= share + 0.04
