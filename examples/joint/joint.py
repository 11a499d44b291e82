"""A joint CTC and attention recogniser (Kim et al., 2017): python joint.py CORPUS OUT [STEPS]."""

import sys
from collections.abc import Iterator
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import sonant
from sonant import losses, models, nn
from sonant.testing import check_invariance
from sonant.training import Batch, Checkpoints, Task, fit


class JointConfig(models.NetworkConfig, frozen=True, tag="joint"):
    size: int = 96


class Joint(eqx.Module):
    config: JointConfig = eqx.field(static=True)
    mels: nn.LogMel
    norm: nn.GroupNorm
    conv: nn.Conv
    encoder: nn.LSTM
    embedding: nn.Embedding
    decoder: nn.LSTM
    attention: nn.CrossAttention
    ctc_head: nn.Linear
    head: nn.Linear

    def __init__(self, config: JointConfig, num_tokens: int, *, key: jax.Array) -> None:
        size, keys, self.config = config.size, iter(jax.random.split(key, 7)), config
        self.mels = nn.LogMel(config.sample_rate, num_mels=24, floor=1e-4)
        self.norm = nn.GroupNorm(24, num_groups=1)
        self.conv = nn.Conv(24, size, nn.Window.centred(7, stride=2), key=next(keys))
        self.encoder = nn.LSTM(size, size // 2, bidirectional=True, forget_bias=1, key=next(keys))
        self.embedding = nn.Embedding(num_tokens, size, key=next(keys))
        self.decoder = nn.LSTM(size, size, key=next(keys))
        self.attention = nn.CrossAttention(size, num_heads=4, key=next(keys))
        self.ctc_head, self.head = (nn.Linear(size, num_tokens, key=each) for each in keys)

    window = property(lambda self: self.mels.window.then(self.conv.window))

    def __call__(self, audio: nn.Seq, noise: nn.Noise | None = None) -> nn.Seq:
        x = nn.SpecAugment(1, 4, 2, 0.1)(self.norm(self.mels(audio)), nn.Noise.at(noise, "masks"))
        return nn.Dropout(0.1)(self.encoder(self.conv(x).map(jax.nn.relu)), noise)

    def decode(self, tokens: nn.Seq, frames: nn.Seq) -> tuple[nn.Seq, jax.Array]:
        state = self.decoder(self.embedding(tokens))
        context, weights = self.attention.attend(state, self.attention.project(frames))
        return self.head((state + context).map(jnp.tanh)), weights

    def loss(self, audio: nn.Seq, text: nn.Seq, noise: nn.Noise | None) -> losses.WeightedSum:
        frames, ids = self(audio, noise), text.cleaned()  # Token 0 is the blank, start and end.
        scores, sizes = self.ctc_head(frames).values, text.lengths
        ctc = losses.ctc_loss(scores, frames.lengths, ids, sizes, zero_infeasible=True)
        before, after = (jnp.pad(ids, [(0, 0), side]) for side in ((1, 0), (0, 1)))
        tokens = nn.Seq.from_lengths(before, jnp.where(frames.lengths > 0, sizes + 1, 0))
        logits, weights = self.decode(tokens, frames)
        return (
            0.3 * losses.Ratio(ctc.sum(), sizes.sum())
            + 0.7 * losses.masked_cross_entropy.ratio(logits, after, label_smoothing=0.1)
            + losses.guided_attention_loss.ratio(weights, tokens, frames, width=0.4)
        )


HEAD = models.Head("attention")
FAMILY = models.Family(name="Joint", configs=(JointConfig,), build=Joint, head=lambda _: HEAD)


def main(corpus: str, out: str, steps: str = "1500") -> None:
    data = sonant.CorpusBatches(corpus, sample_rate=8_000, batch_seconds=20, num_shapes=2)

    class Training(Task):
        def batches(self) -> Iterator[Batch]:
            return iter(data)

        def loss(self, model: Joint, arrays: tuple, noise: nn.Noise) -> dict:
            return {"loss": model.loss(*arrays, noise)}

    network = Joint(JointConfig(sample_rate=8_000), len(data.vocabulary), key=jax.random.key(0))
    clips = [(jnp.sin(jnp.arange(900.0 * n) ** 1.3), jnp.arange(1, n + 1)) for n in (2, 3)]
    check_invariance(network.loss, clips, devices=[2], packing=False, training=True)

    rate = optax.warmup_cosine_decay_schedule(0, 8e-3, int(steps) // 10, int(steps))
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate))
    with Checkpoints(Path(out, "checkpoints")) as saved, sonant.TrainingLog(out) as log:
        for step in fit(network, Training(), optimizer, steps=int(steps), checkpoints=saved):
            log.log(step)
        models.register(FAMILY)
        sonant.save(saved.load_model(network), Path(out, "model"), vocabulary=data.vocabulary)


if __name__ == "__main__":
    main(*sys.argv[1:])
