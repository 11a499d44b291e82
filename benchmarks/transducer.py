"""Times the transducer losses and their gradients against peers, and measures the joint's memory.

    python benchmarks/transducer.py [--torchaudio PYTHON] [--rounds N]

The RNN-T loss is compared with torchaudio's, which may be in another environment than Sonant, and
the TDT loss with Transformers'. Contenders take turns, and each keeps its best time. The exit
status is 1 if a result differs from its peer's, or a figure is past its target.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from setting import describe_machine, in_new_process, peak_bytes

from sonant import nn
from sonant.cli import process
from sonant.losses import rnnt_loss, tdt_loss

SHAPES = [
    (16, 200, 60, 32),
    (8, 150, 40, 1_025),
    (2, 100, 30, 8_193),
]  # Rows, frames, labels, tokens.
DURATIONS = (0, 1, 2, 3, 4)
TARGET_SPEED_UP, TARGET_JOINT_BYTES = 5, 5e8
TOLERANCE = 5e-3  # The peers sum float32 logarithms.


def make_problem(shape):
    rows, frames, num_labels, tokens = shape
    rng, full = np.random.default_rng(0), partial(np.full, rows, dtype=np.int32)
    logits, by_duration = (
        rng.standard_normal((rows, frames, num_labels + 1, size), np.float32)
        for size in (tokens, len(DURATIONS))
    )
    labels = rng.integers(1, tokens, (rows, num_labels), dtype=np.int32)
    return logits, by_duration, full(frames), labels, full(num_labels)


def compiled(loss, problem, wrt):
    step = jax.jit(jax.value_and_grad(lambda *arrays: loss(*arrays).sum(), wrt))
    arrays = jax.device_put(problem)
    return lambda: jax.block_until_ready(step(*arrays))


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def race(contenders, rounds):
    """The least seconds that each reports. Its first turn warms it up."""
    times = [[each() for each in contenders] for _ in range(rounds + 1)]
    return np.min(times[1:], axis=0)


def against_torchaudio(problem, rounds, python):
    problem = problem[0], *problem[2:]
    ours, pure = (compiled(partial(rnnt_loss, backend=x), problem, (0,)) for x in (None, "jax"))
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "arrays.npz"), *problem)
        command = [python, Path(__file__).with_name("torchaudio_peer.py"), file]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as peer:

            def theirs():
                print(file=peer.stdin, flush=True)
                return float(peer.stdout.readline())

            times = race([partial(seconds, ours), partial(seconds, pure), theirs], rounds)
            peer.communicate()
        return times, ours(), list(np.load(file).values())


def against_transformers(problem, rounds):
    import torch
    from transformers.loss.loss_tdt import tdt_loss as their_loss

    ours, pure = (compiled(partial(tdt_loss, backend=x), problem, (0, 1)) for x in (None, "jax"))
    logits, by_duration, lengths, labels, label_lengths = map(torch.from_numpy, problem)
    scores, found = (logits.requires_grad_(), by_duration.requires_grad_()), []

    def theirs():
        targets = labels.long(), lengths.long(), label_lengths.long()
        loss = their_loss(*scores, *targets, 0, list(DURATIONS), reduction="sum")
        found[:] = loss.item(), *(each.numpy() for each in torch.autograd.grad(loss, scores))

    return race([partial(seconds, each) for each in (ours, pure, theirs)], rounds), ours(), found


def report(name, shape, times, ours, theirs):
    """Print one line of the table, and return whether it meets the targets."""
    differences = [np.abs(x - y).max() for x, y in zip(ours[1], theirs[1:], strict=True)]
    difference, speed_up = max(abs(ours[0] / theirs[0] - 1), *differences), times[2] / times[0]
    cells = " | ".join(f"{1_000 * each:,.0f}" for each in times)
    print(f"| {name} | {list(shape)} | {cells} | {speed_up:.1f} | {difference:.0e} |", flush=True)
    return speed_up >= TARGET_SPEED_UP and difference <= TOLERANCE


def joint_memory(num_frames=375, num_labels=150, tokens=8_193, size=640):
    """The bytes that the loss and all gradients of Parakeet's transducer add, for 30 s."""
    key, rng = jax.random.key(0), np.random.default_rng(0)
    model = nn.Transducer(tokens, size, num_layers=2, blank=0, durations=DURATIONS, key=key)
    frames = nn.Seq.from_lengths(rng.standard_normal((1, num_frames, size), np.float32))
    labels = nn.Seq.from_lengths(rng.integers(1, tokens, (1, num_labels), dtype=np.int32))
    gradient = jax.grad(lambda model, x: model.loss(frames.with_values(x), labels).sum(), (0, 1))
    step = jax.jit(gradient).lower(model, frames.values).compile()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = peak_bytes()
    jax.block_until_ready(step(model, frames.values))
    return peak_bytes() - before, 4 * num_frames * (num_labels + 1) * tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torchaudio", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    process.keep_freed_memory()  # As `sonant train` does.
    print(f"{describe_machine()}. Times are milliseconds.\n")
    print("| Loss | Shape | Sonant | Sonant, pure JAX | Peer | Speed-up | Difference |")
    print("|---" * 7 + "|")
    met = []
    for shape in SHAPES:
        problem, rounds = make_problem(shape), options.rounds
        met.append(report("RNN-T", shape, *against_torchaudio(problem, rounds, options.torchaudio)))
        met.append(report("TDT", shape, *against_transformers(problem, rounds)))
    used, whole = in_new_process(joint_memory)
    print(
        f"\nThe joint takes {used / 1e9:.2f} GB. Its whole output would take {whole / 1e9:.2f} GB."
    )
    return 0 if all(met) and used <= TARGET_JOINT_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
