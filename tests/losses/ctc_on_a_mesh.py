"""Runs the CTC loss over four host devices and prints, as JSON, what `test_ctc_mesh` checks.

It is a script because the number of devices is fixed when JAX starts.
"""

import json
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from sonant.losses import ctc_loss

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)

ROWS = P(("replica", "data"))


def make_batch():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(8, 12, 6)).astype(np.float32)
    lengths = np.array([12, 9, 2, 7, 12, 5, 0, 0], np.int32)  # The last shard is all padding.
    logits[np.arange(12) >= lengths[:, None]] = np.nan
    labels = rng.integers(1, 6, (8, 4), dtype=np.int32)
    return logits, lengths, labels, np.array([4, 2, 3, 0, 1, 2, 0, 0], np.int32)


def observe(backend):
    def loss(*batch):
        return ctc_loss(*batch, zero_infeasible=True, backend=backend)

    def mapped(*batch):
        pairs = (array.reshape(4, 2, *array.shape[1:]) for array in batch)
        return jax.vmap(loss)(*pairs).reshape(8)

    def with_gradient(function):
        def step(logits, *rest):
            losses, backward = jax.vjp(lambda logits: function(logits, *rest), logits)
            return losses, *backward(losses)

        return jax.jit(step)

    batch = make_batch()
    expected = with_gradient(loss)(*batch)

    def run(function, axis_type=AxisType.Auto, specs=(ROWS,) * 4, set_mesh=True):
        mesh = jax.make_mesh((2, 2), ("replica", "data"), axis_types=(axis_type,) * 2)
        placed = jax.device_put(batch, tuple(NamedSharding(mesh, spec) for spec in specs))
        with jax.set_mesh(mesh if set_mesh else None):
            compiled = with_gradient(function).lower(*placed).compile()
            results = compiled(*placed)
        pairs = zip(results, expected, strict=True)
        return {
            "error": float(np.max([np.abs(np.asarray(a) - np.asarray(b)).max() for a, b in pairs])),
            "collectives": re.findall(r"all-\w+|collective-\w+", compiled.as_text()),
            "rows_per_device": len(results[1].addressable_shards[0].data),
        }

    def per_shard(function, spec, **options):
        return jax.shard_map(function, in_specs=spec, out_specs=spec, **options)

    def absent_lengths(logits, lengths, labels, label_lengths):
        """Absent lengths are the same on every device, unlike the arrays beside them."""
        all_labels = loss(logits, lengths, labels, None)
        return loss(logits, lengths, labels, label_lengths) + 0 * all_labels

    replicas = P("replica")
    layouts = {
        "auto": run(loss),
        "explicit": run(loss, AxisType.Explicit, (ROWS, P(), ROWS, P()), set_mesh=False),
        "shard_map": run(per_shard(absent_lengths, ROWS)),
    }
    if backend is not None:
        return layouts
    # These try the kernel's own partitioning and batching rules.
    return layouts | {
        "auto_without_context": run(loss, set_mesh=False),
        "vmap": run(mapped),
        "partial_shard_map": run(
            per_shard(loss, replicas, axis_names={"replica"}), specs=(replicas,) * 4
        ),
        "split_classes": run(loss, specs=(P("replica", None, "data"), *(replicas,) * 3)),
    }


if __name__ == "__main__":
    # Left to choose, the loss takes the kernel here, by the route that users' code does.
    print(json.dumps(observe(None if sys.argv[1] == "native" else sys.argv[1])))
