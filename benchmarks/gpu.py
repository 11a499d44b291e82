"""Times the loss and gradient of wav2vec 2.0 BASE on a GPU, beside Transformers'.

    python benchmarks/gpu.py [--rows N] [--seconds S] [--rounds N] [--layers N]

Both get the same random weights and audio, with the front end frozen, as in fine-tuning, and with
no dropout, masks or optimiser. It also compares the logits of a clip alone and in a padded batch.
The exit status is 1 if a float32 gradient is wrong, or float32 logits depend on the batch.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import torch
import transformers
from ctc import best_milliseconds

from sonant.core.compiler import jit
from sonant.losses import ctc_loss
from sonant.models.wav2vec2.config import Wav2Vec2Config
from sonant.models.wav2vec2.model import Wav2Vec2
from sonant.nn import Seq
from sonant.store import Pretrained
from sonant.store.transformers import save_transformers

PRECISIONS = ("float32", "tensorfloat32", "bfloat16")
NUM_TOKENS, LABELS_PER_SECOND = 32, 14
TOLERANCE = 1e-4


def logits_of(network, waves, lengths, dtype):
    x = Seq.from_lengths(waves.astype(dtype), lengths)
    return network.classify(jax.lax.stop_gradient(network).features(x))


@jax.grad
def gradient_of(network, waves, labels, dtype):
    logits = logits_of(network, waves, None, dtype)
    return ctc_loss(logits.values, logits.lengths, labels, None).sum()


def lowered(function, arguments, precision, kernels=False):
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    with (
        mock.patch.dict(os.environ, SONANT_GPU_KERNELS=str(int(kernels))),
        jax.default_matmul_precision(precision if precision == "tensorfloat32" else None),
    ):
        return jit(lambda *arrays: function(*arrays, dtype)).lower(*arguments)


def layout_difference(programs, layouts):
    """How far the first clip's logits differ between layouts, as a share of the largest."""
    alone, batched = (
        np.float32(program.result()(*arguments).values[0])
        for program, arguments in zip(programs, layouts, strict=True)
    )
    return np.abs(batched[: len(alone)] - alone).max() / np.abs(alone).max()


def our_step(program, arguments):
    """It returns the gradient of the lowest trained matrix, which every layer above has touched."""
    return lambda: jax.block_until_ready(program(*arguments)).projection.weight


def their_step(model, waves, labels, precision):
    waves = torch.tensor(waves, device=model.device, dtype=model.dtype)
    labels = torch.tensor(labels, device=model.device)

    def step():
        torch.backends.cuda.matmul.allow_tf32 = precision == "tensorfloat32"
        torch.backends.cudnn.allow_tf32 = precision == "tensorfloat32"
        model.zero_grad()
        with torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            logits = model(waves).logits
        log_probs = logits.to(model.dtype).log_softmax(-1).transpose(0, 1)
        lengths = ([size] * len(waves) for size in (len(log_probs), labels.shape[1]))
        loss = torch.nn.functional.ctc_loss(log_probs, labels, *lengths, reduction="sum")
        loss.backward()
        loss.item()  # It waits for all that the GPU has been given.
        return model.wav2vec2.feature_projection.projection.weight.grad.T

    return step


def their_model(network):
    with tempfile.TemporaryDirectory() as folder:
        save_transformers(Pretrained(network, None, None, None), Path(folder))
        model = transformers.Wav2Vec2ForCTC.from_pretrained(folder, vocab_size=NUM_TOKENS)
    model.lm_head.weight.data = torch.tensor(np.asarray(network.head.weight).T.copy())
    model.lm_head.bias.data = torch.tensor(np.asarray(network.head.bias))
    model.freeze_feature_encoder()
    return model.eval().to("cuda" if jax.default_backend() == "gpu" else "cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=12.5)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs some of the memory.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    config, rng = Wav2Vec2Config(num_layers=options.layers), np.random.default_rng(0)
    network = jax.jit(lambda: Wav2Vec2(config, NUM_TOKENS, key=jax.random.key(0)))()
    waves = rng.normal(size=(options.rows, int(options.seconds * config.sample_rate)))
    waves = ((waves - waves.mean(1, keepdims=True)) / waves.std(1, keepdims=True)).astype("f")
    labels = rng.integers(1, NUM_TOKENS, (options.rows, int(options.seconds * LABELS_PER_SECOND)))
    arguments = jax.device_put((network, waves, labels))
    lengths = np.linspace(waves.shape[1] // 2, waves.shape[1], options.rows).astype(np.int32)
    layouts = (network, waves[:1, : lengths[0]], lengths[:1]), (network, waves, lengths)
    with ThreadPoolExecutor() as pool:
        programs = {
            (p, kernels): pool.submit(lowered(gradient_of, arguments, p, kernels).compile)
            for p in PRECISIONS
            for kernels in (False, True)
        }
        forward = {
            p: [pool.submit(lowered(logits_of, each, p).compile) for each in layouts]
            for p in PRECISIONS
        }
        model = their_model(network)
    exact = their_step(model.double(), waves, labels, "float64")().cpu().numpy()
    model.float()

    print(f"{jax.devices()[0].device_kind}; JAX {jax.__version__}, PyTorch {torch.__version__}")
    print("In brackets: the gradient's largest error, as a share of its largest value in float64.")
    print(
        "\n| Precision | Sonant | Sonant, Pallas kernels | Transformers | Alone against batched |"
    )
    print("|---|---|---|---|---|")
    errors = {}
    for precision in PRECISIONS:
        steps = {k: our_step(programs[precision, k].result(), arguments) for k in (False, True)}
        steps["peer"] = their_step(model, waves, labels, precision)
        for name, step in steps.items():
            found = np.asarray(step().cpu() if name == "peer" else step())
            errors[precision, name] = np.abs(found - exact).max() / np.abs(exact).max()
        best = best_milliseconds(steps, options.rounds)
        cells = (f"{best[name]:.1f} ms ({errors[precision, name]:.0e})" for name in steps)
        errors[precision, "layout"] = moved = layout_difference(forward[precision], layouts)
        print(f"| {precision} | {' | '.join(cells)} | {moved:.0e} |", flush=True)
    return int(not all(errors["float32", name] <= TOLERANCE for name in (False, True, "layout")))


if __name__ == "__main__":
    sys.exit(main())
