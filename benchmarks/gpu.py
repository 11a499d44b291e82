"""Times the CTC loss, and a gradient of wav2vec 2.0 BASE, beside PyTorch's on a GPU.

    python benchmarks/gpu.py [--rows N] [--seconds S] [--layers N]

Both get the same random weights and audio in float32, with no dropout, masks or optimiser. The exit
status is 1 if their results differ. Without a GPU it runs on the CPU.
"""

import argparse
import os
import sys
import tempfile

import ctc
import jax
import numpy as np
import torch
import transformers

import sonant
from sonant.losses import ctc_loss
from sonant.nn import Seq

ROUNDS, TOLERANCE = 3, 1e-2


def gradients(options, device):
    """Each gives that of the lowest trained matrix, which every layer above has touched."""
    config = transformers.Wav2Vec2Config(num_hidden_layers=options.layers)
    model = transformers.Wav2Vec2Model(config).eval()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
        network = jax.device_put(sonant.load(folder).network)
    model.to(device).freeze_feature_encoder()
    waves = np.random.default_rng(0).standard_normal((options.rows, options.seconds * 16_000), "f")
    ours, theirs = jax.device_put(waves), torch.tensor(waves, device=device)

    @jax.jit
    @jax.grad
    def gradient(network, waves):
        features = jax.lax.stop_gradient(network).features(Seq.from_lengths(waves))
        return jax.numpy.sin(network.embed(features, [options.layers])[0].values).sum()

    def their_step():
        model.zero_grad()
        model(theirs).last_hidden_state.sin().sum().backward()
        return model.feature_projection.projection.weight.grad.T.cpu().numpy()

    return lambda: np.asarray(gradient(network, ours).projection.weight), their_step


def report(name, ours, theirs, difference):
    best = ctc.best_milliseconds({"ours": ours, "theirs": theirs}, ROUNDS)
    print(f"| {name} | {best['ours']:.1f} | {best['theirs']:.1f} | {difference:.0e} |", flush=True)
    return difference <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"--rows": 16, "--seconds": 12, "--layers": 12}.items():
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs some of the memory.
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    print(f"{jax.devices()[0].device_kind}; JAX {jax.__version__}, PyTorch {torch.__version__}\n")
    print("| Work | Sonant, ms | PyTorch, ms | Difference |\n|---|---|---|---|")
    agree = []
    for shape in ctc.SHAPES:
        problem = ctc.make_problem(shape, peaked=False)
        ours = ctc.jax_contender(ctc_loss, problem)
        theirs = ctc.torch_contender(problem, torch.float32, device)
        agree.append(report(f"CTC {list(shape)}", ours, theirs, ctc.error(ours(), theirs())))
    ours, theirs = gradients(options, device)
    difference = np.abs(ours() - (expected := theirs())).max() / np.abs(expected).max()
    agree.append(report("wav2vec 2.0", ours, theirs, difference))
    return int(not all(agree))


if __name__ == "__main__":
    sys.exit(main())
