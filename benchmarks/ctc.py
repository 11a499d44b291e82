"""Times the CTC loss and gradient against Optax and PyTorch, and checks that all agree.

    python benchmarks/ctc.py [--rounds N] [--instruction-set AVX2]

Contenders take turns within each round, and each keeps its best time. Only ratios from one run
mean anything. The exit status is 1 if a result is wrong or a speed-up is below the target.
"""

import argparse
import functools
import sys
import time
from unittest import mock

import jax
import numpy as np
import optax
import torch
from setting import describe_machine

from sonant.kernels import describe_ctc
from sonant.kernels.ctc import native_ctc
from sonant.losses import ctc_loss

SHAPES = [(32, 500, 32, 150), (16, 400, 1024, 80), (8, 1500, 32, 450)]
TARGET_SPEED_UP = 6
TOLERANCE = 1e-5
# The peers sum float32 logarithms, which costs them digits on long rows.
PEER_TOLERANCE = 5e-2


def make_problem(shape, peaked):
    """Peaked logits are sure of one alignment, and a tenth of the labels then differ from it."""
    num_rows, num_frames, num_classes, num_labels = shape
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(num_rows, num_frames, num_classes)).astype(np.float32)
    labels = rng.integers(1, num_classes, (num_rows, num_labels), dtype=np.int32)
    if peaked:
        for row in range(num_rows):
            path = np.zeros(num_frames, int)
            path[2 * np.sort(rng.choice(num_frames // 2, num_labels, replace=False))] = labels[row]
            logits[row, np.arange(num_frames), path] += 20
        others = (labels - 1 + rng.integers(1, num_classes - 1, labels.shape)) % (num_classes - 1)
        labels = np.where(rng.random(labels.shape) < 0.1, others + 1, labels).astype(np.int32)
    full = functools.partial(np.full, num_rows, dtype=np.int32)
    return logits, full(num_frames), labels, full(num_labels)


def optax_loss(logits, lengths, labels, label_lengths):
    logit_paddings = jax.numpy.arange(logits.shape[1]) >= lengths[:, None]
    label_paddings = jax.numpy.arange(labels.shape[1]) >= label_lengths[:, None]
    return optax.ctc_loss(logits, logit_paddings * 1.0, labels, label_paddings * 1.0)


def jax_contender(loss, problem):
    step = jax.jit(jax.value_and_grad(lambda *arrays: loss(*arrays).sum()))
    arrays = jax.device_put(problem)
    return lambda: jax.block_until_ready(step(*arrays))


def torch_contender(problem, dtype, device="cpu"):
    logits, lengths, labels, label_lengths = map(torch.from_numpy, problem)
    logits, labels = logits.to(device), labels.to(device)  # It reads the lengths on the host.
    # Time first and contiguous, as PyTorch likes it.
    logits = logits.transpose(0, 1).contiguous().to(dtype).requires_grad_()

    def step():
        loss = torch.nn.functional.ctc_loss(
            logits.log_softmax(-1), labels, lengths, label_lengths, reduction="sum"
        )
        gradient = torch.autograd.grad(loss, logits)[0].transpose(0, 1)
        return loss.item(), gradient  # Reading the loss waits for all that a GPU has been given.

    return step


def error(result, exact):
    """The larger of the loss's relative error and the gradient's absolute error."""
    (loss, gradient), (exact_loss, exact_gradient) = (
        [np.asarray(x.cpu() if torch.is_tensor(x) else x) for x in each] for each in (result, exact)
    )
    return np.maximum(abs(loss / exact_loss - 1), np.abs(gradient - exact_gradient).max())


def best_milliseconds(contenders, rounds):
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, step in contenders.items():
            # The first call shares the cores with the last contender's threads, which still spin.
            for _ in range(2):
                start = time.perf_counter()
                step()
                best[name] = min(best[name], 1000 * (time.perf_counter() - start))
    return best


def compare(shape, peaked, rounds):
    """Print one line of the table, and return whether it meets the targets."""
    problem = make_problem(shape, peaked)
    contenders = {
        "sonant": jax_contender(ctc_loss, problem),
        "pure": jax_contender(functools.partial(ctc_loss, backend="jax"), problem),
        "optax": jax_contender(optax_loss, problem),
        "torch": torch_contender(problem, torch.float32),
    }
    exact = torch_contender(problem, torch.float64)()
    errors = {name: error(step(), exact) for name, step in contenders.items()}
    best = best_milliseconds(contenders, rounds)
    speed_up = min(best["optax"], best["torch"]) / best["sonant"]
    cells = [
        f"{list(shape[:3])}, {shape[3]} labels",
        "peaked" if peaked else "flat",
        *(f"{best[name]:.1f} ms ({errors[name]:.0e})" for name in contenders),
        f"{speed_up:.1f}x",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return (
        speed_up >= TARGET_SPEED_UP
        and all(errors[name] <= TOLERANCE for name in ("sonant", "pure"))
        and all(errors[name] <= PEER_TOLERANCE for name in ("optax", "torch"))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--instruction-set", choices=["AVX-512", "AVX2", "portable"], default="")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")

    kernel = f"native ({options.instruction_set})" if options.instruction_set else describe_ctc()
    print(f"{describe_machine()}; Sonant's CTC: {kernel}")
    print(f"JAX {jax.__version__}, Optax {optax.__version__}, PyTorch {torch.__version__}")
    print("In brackets: the largest error against PyTorch in float64.\n")
    print("| Shape | Logits | Sonant | Sonant, pure JAX | Optax | PyTorch | Speed-up |")
    print("|---|---|---|---|---|---|---|")
    forced = functools.partial(native_ctc, instruction_set=options.instruction_set)
    with mock.patch("sonant.losses.ctc.native_ctc", forced):
        met = [compare(s, peaked, options.rounds) for s in SHAPES for peaked in (False, True)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
