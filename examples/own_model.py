"""A model of your own: built from Sonant's layers, checked by its contract, trained by its loop.

    python examples/own_model.py [TRAIN.jsonl TEST.jsonl] [--steps N]

It names the first word of a clip, which for a corpus of single words is keyword spotting. The
default corpus is the synthetic speech in demo-corpus/.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import sonant
from sonant import losses, nn
from sonant.testing import check_invariance
from sonant.training import Batch, OptimizerConfig, Task, fit

CORPUS = Path(__file__).parent / "demo-corpus"
SAMPLE_RATE = 8_000
NUM_SAMPLES = SAMPLE_RATE  # The first second of each clip.
BATCH_SIZE = 32


class WordSpotter(eqx.Module):
    """Waveforms to a score for each word, on the first frame of each utterance."""

    mels: nn.LogMel
    input_norm: nn.GroupNorm
    mask: nn.SpanMask
    conv: nn.Conv
    norm: nn.BatchNorm
    lstm: nn.LSTM
    head: nn.Linear

    def __init__(self, num_words: int, key: jax.Array) -> None:
        keys = jax.random.split(key, 3)
        self.mels = nn.LogMel(SAMPLE_RATE, num_mels=24, floor=1e-3)
        self.input_norm = nn.GroupNorm(24, num_groups=1)
        self.mask = nn.SpanMask(rate=0.1, span=3)
        self.conv = nn.Conv(24, 48, nn.Window.centred(7, stride=3), key=keys[0])
        self.norm = nn.BatchNorm(48, decay=0.9)
        self.lstm = nn.LSTM(48, 48, bidirectional=True, forget_bias=1, zoneout=0.1, key=keys[1])
        self.head = nn.Linear(96, num_words, key=keys[2])

    @property
    def window(self) -> nn.Window:
        """Tells the contract how far apart packed utterances must lie."""
        return self.mels.window.then(self.conv.window)

    def __call__(self, x: nn.Seq, noise: nn.Noise | None = None) -> nn.Seq:
        x = self.mask(self.input_norm(self.mels(x)), nn.Noise.at(noise, "mask"))
        x = self.norm(self.conv(x), noise).map(jax.nn.relu)
        scores = self.head(self.lstm(x, nn.Noise.at(noise, "lstm")))
        firsts = nn.Seq(scores.values, jnp.where(x.starts, x.segments, 0), x.packed)
        return firsts.with_values(firsts.values)


class Clips:
    """A corpus in memory: padded waveforms, and the first word of each."""

    def __init__(self, manifest: Path) -> None:
        utterances = sonant.read_corpus(manifest)
        self.ids = [each.id for each in utterances]
        self.words = [each.text.split()[0] for each in utterances]
        self.waves = np.zeros((len(utterances), NUM_SAMPLES), np.float32)
        self.lengths = np.zeros(len(utterances), np.int32)
        for row, each in enumerate(utterances):
            wave = sonant.read_audio(
                each.audio, SAMPLE_RATE, offset=each.offset, duration=each.duration
            )
            self.lengths[row] = min(len(wave), NUM_SAMPLES)
            self.waves[row, : len(wave)] = wave[:NUM_SAMPLES]


class SpotWords(Task):
    """All that the loop needs: batches and a loss."""

    def __init__(self, clips: Clips) -> None:
        self.clips = clips
        self.words, self.labels = np.unique(clips.words, return_inverse=True)

    def batches(self) -> Iterator[Batch]:
        clips, rng = self.clips, np.random.default_rng(0)
        while True:
            rows = rng.permutation(len(clips.ids))[:BATCH_SIZE]
            arrays = (clips.waves[rows], clips.lengths[rows], self.labels[rows])
            yield Batch([clips.ids[row] for row in rows], arrays)

    def loss(self, model: WordSpotter, arrays: tuple, noise: nn.Noise) -> dict[str, losses.Ratio]:
        waves, lengths, labels = arrays
        scores = model(nn.Seq.from_lengths(waves, lengths), noise)
        labels = jnp.broadcast_to(labels[:, None], scores.mask.shape)
        return {"loss": losses.masked_cross_entropy.ratio(scores, labels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", nargs="?", type=Path, default=CORPUS / "train.jsonl")
    parser.add_argument("test", nargs="?", type=Path, default=CORPUS / "test.jsonl")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    task, test = SpotWords(Clips(options.train)), Clips(options.test)
    model = WordSpotter(len(task.words), jax.random.key(0))

    check_invariance(model, [test.waves[0, :2500], test.waves[1, :1700]], devices=[2])
    print("The model keeps the contract.")

    for step in fit(model, task, OptimizerConfig(learning_rate=1e-2), steps=options.steps):
        if step.number % 100 == 0:
            print(f"Step {step.number}: loss {step.metrics['loss']:.3f}")

    scores = jax.jit(WordSpotter.__call__)(
        step.model, nn.Seq.from_lengths(test.waves, test.lengths)
    )
    predicted = task.words[np.argmax(scores.values[:, 0], axis=-1)]
    print(f"Test accuracy: {np.mean(predicted == test.words):.1%} of {len(predicted)} clips")


if __name__ == "__main__":
    main()
