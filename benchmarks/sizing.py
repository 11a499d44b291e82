"""Sizes a step of the `finetune` recipe on 64 devices, from XLA's own analysis. Nothing is run.

    python benchmarks/sizing.py [--large] [--mesh 8,8,1] [--rows 2] [--seconds 16]

The step is compiled for as many CPU devices, from shapes alone. XLA counts a loop's body once, so
operations are counted with loops unrolled, at one and two layers, and extended to the rest.
"""

import argparse
import contextlib
import math
from unittest import mock

import jax
import jax.numpy as jnp
import msgspec
import numpy as np

from sonant import losses, nn
from sonant.models import Wav2Vec2, Wav2Vec2Config
from sonant.models.wav2vec2.fine_tuning import for_fine_tuning
from sonant.runs.recipe import load_recipe
from sonant.training import Task, batch_sharding, make_mesh
from sonant.training.mesh import partition_matrices
from sonant.training.optimizer import build_optimizer
from sonant.training.step import TrainStep

LARGE = {"size": 1024, "num_layers": 24, "num_heads": 16, "hidden_size": 4096, "pre_norm": True}
LARGE |= {"conv_norm": "layer", "conv_bias": True}
TOKENS, CHARACTERS_A_SECOND = 32, 16


class Ctc(Task):
    def __init__(self, unrolled):
        self.loops = jax.disable_jit if unrolled else contextlib.nullcontext

    def loss(self, model, arrays, noise):
        samples, lengths, labels, label_lengths = arrays
        with self.loops():
            logits = model(nn.Seq.from_lengths(samples, lengths), noise)
        each = losses.ctc_loss(logits.values, logits.lengths, labels, label_lengths)
        return {"loss": losses.Ratio(each.sum(), label_lengths.sum())}


def compile_step(shape, mesh, rows, seconds, *, unrolled):
    """The compiled gradient, and the shapes and shardings of the weights and optimiser state."""
    recipe = load_recipe("finetune", {}, shape)
    network = jax.eval_shape(lambda: Wav2Vec2(recipe.model, TOKENS, key=jax.random.key(0)))
    network = jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), leaf.shape), network)
    model = for_fine_tuning(network, recipe.finetune, num_frozen=0, mask_embedding=None)
    optimizer = build_optimizer(recipe.optimizer)
    with mock.patch("sonant.training.step.beats_xla", lambda: False):  # As on an accelerator.
        train_step = TrainStep(
            model,
            Ctc(unrolled),
            optimizer,
            seed=0,
            mesh=mesh,
            partition=partition_matrices,
            trainable=lambda name: not name.startswith("frozen."),
        )

    def array(dtype, *shape):
        return jax.ShapeDtypeStruct((rows, *shape), dtype, sharding=batch_sharding(mesh))

    samples = array(jnp.float32, seconds * recipe.model.sample_rate)
    labels, lengths = array(jnp.int32, seconds * CHARACTERS_A_SECOND), array(jnp.int32)
    batch = array(jnp.uint32, 1), (samples, lengths, labels, lengths)
    lowered = train_step.gradient.lower(
        train_step.template.model, train_step.frozen, np.uint32(0), np.uint32(1), batch, None
    )
    return lowered.compile(), train_step.template


def bytes_on_a_device(tree):
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--large", action="store_true", help="LARGE in place of BASE.")
    parser.add_argument("--mesh", default="8,8,1")
    parser.add_argument("--rows", type=int, default=2, help="For each (replica, data) position.")
    parser.add_argument("--seconds", type=int, default=16, help="In each row.")
    options = parser.parse_args()
    sizes = [int(size) for size in options.mesh.split(",")]
    jax.config.update("jax_num_cpu_devices", math.prod(sizes))
    shape, mesh = Wav2Vec2Config(**LARGE if options.large else {}), make_mesh(sizes)
    batch = mesh, options.rows * sizes[0] * sizes[1], options.seconds

    compiled, state = compile_step(shape, *batch, unrolled=False)
    memory = compiled.memory_analysis()
    shallow = (msgspec.structs.replace(shape, num_layers=count) for count in (1, 2))
    one, two = (compile_step(s, *batch, unrolled=True)[0].cost_analysis()["flops"] for s in shallow)
    rows = {
        "Weights": f"{sum(leaf.size for leaf in jax.tree.leaves(state.model)) / 1e6:.0f} million",
        "Logical batch": f"{batch[1] * options.seconds:,} s",
        "A device's weights and optimiser state": f"{bytes_on_a_device(state) / 1e9:.2f} GB",
        "Its gradients": f"{memory.output_size_in_bytes / 1e9:.2f} GB",
        "Its scratch memory": f"{memory.temp_size_in_bytes / 1e9:.2f} GB",
        "Its operations": f"{(one + (shape.num_layers - 1) * (two - one)) / 1e12:.2f} TFLOP",
    }
    for name, value in rows.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()
