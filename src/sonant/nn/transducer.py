"""The prediction network and the joint network of a transducer (Graves, 2012)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.losses.joint import joint_loss
from sonant.losses.transducer import Lattice, checked_durations
from sonant.nn.dropout import Dropout
from sonant.nn.linear import Linear
from sonant.nn.lstm import LSTMCell, LSTMState


class PredictionState(NamedTuple):
    """What the prediction network keeps of the tokens so far, and its `output` for the joint."""

    cells: tuple[LSTMState, ...]
    output: Float[Array, "batch size"]


class Transducer(eqx.Module):
    """Scores the next token, given an encoder's frame and the tokens so far.

    logits = joint(relu(frame + projection(LSTM(embedding(tokens))))), where the tokens start with
    the blank. With `durations` it is a token-and-duration transducer (Xu et al., 2023), whose last
    logits score how many frames to advance. At most `max_symbols` tokens are emitted on one frame.
    """

    embedding: Float[Array, "tokens size"]
    cells: tuple[LSTMCell, ...]
    projection: Linear
    joint: Linear
    blank: int = eqx.field(static=True)
    durations: tuple[int, ...] = eqx.field(static=True)
    max_symbols: int = eqx.field(static=True)

    def __init__(
        self,
        num_tokens: int,
        size: int,
        *,
        num_layers: int,
        blank: int,
        durations: tuple[int, ...] = (),
        max_symbols: int = 10,
        key: PRNGKeyArray,
    ) -> None:
        checks.between("blank", blank, 0, num_tokens - 1)
        checks.count("max_symbols", max_symbols)
        if durations:
            checked_durations(durations)
        embedding_key, projection_key, joint_key, *keys = jax.random.split(key, 3 + num_layers)
        self.embedding = jax.random.normal(embedding_key, (num_tokens, size))
        self.cells = tuple(LSTMCell(size, size, cell_cap=None, key=each) for each in keys)
        self.projection = Linear(size, size, key=projection_key)
        self.joint = Linear(size, num_tokens + len(durations), key=joint_key)
        self.blank, self.durations, self.max_symbols = blank, tuple(durations), max_symbols

    def init_state(self, batch_size: int) -> PredictionState:
        """The state before the blank that every text starts with."""
        cells = tuple(cell.init_state(batch_size) for cell in self.cells)
        return PredictionState(cells, jnp.zeros((batch_size, self.embedding.shape[1]), jnp.float32))

    def predict(
        self, tokens: Int[Array, " batch"], state: PredictionState, *, mask: Bool[Array, " batch"]
    ) -> PredictionState:
        """The state after one more token. A row where `mask` is false keeps its own."""
        values, cells = jnp.asarray(self.embedding).at[tokens].get(mode="clip"), []
        for cell, before in zip(self.cells, state.cells, strict=True):
            cells.append(cell(values, before, mask=mask))
            values = cells[-1].output
        output = _on_rows(self.projection, values, mask)
        return PredictionState(tuple(cells), jnp.where(mask[:, None], output, state.output))

    def join(
        self,
        frames: Float[Array, "batch size"],
        state: PredictionState,
        *,
        mask: Bool[Array, " batch"],
    ) -> tuple[Float[Array, "batch tokens"], Float[Array, "batch durations"]]:
        """The logits of the next token and of its duration, or zeros where `mask` is false."""
        logits = _joined(self.joint, frames, state.output, mask)
        return logits[:, : len(self.embedding)], logits[:, len(self.embedding) :]

    def predictions(self, labels: Seq) -> Seq:
        """The `output` of `predict` before each label, and after the last."""
        tokens = jnp.pad(labels.cleaned(), [(0, 0), (1, 0)], constant_values=self.blank)
        values = jnp.asarray(self.embedding).at[tokens].get(mode="clip")
        x = Seq.from_mask(values, jnp.pad(labels.mask, [(0, 0), (1, 0)], constant_values=True))
        for cell in self.cells:
            x = cell.over(x)
        return self.projection(x)

    def loss(
        self, frames: Seq, labels: Seq, noise: Noise | None = None, *, dropout: float = 0.0
    ) -> Float[Array, " batch"]:
        """The RNN-T or TDT loss of each row, with the joint's output never whole in memory.

        Both have one utterance a row, padded on the right. In training, `dropout` is applied to
        the predictions.
        """
        if frames.packed or labels.packed:
            raise ValueError("frames and labels must have one utterance a row: unpack them first")
        checks.equal("the rows of labels", len(labels.segments), len(frames.segments))
        predictions = Dropout(dropout)(self.predictions(labels), noise)
        targets = frames.lengths, labels.values, labels.lengths
        return joint_loss(
            jax.tree_util.Partial(_joined, self.joint),
            frames.cleaned(),
            predictions.values.astype(frames.values.dtype),
            jax.tree.map(lambda each: jnp.asarray(each, jnp.int32), targets),
            lattice=Lattice(self.blank, self.durations),
            num_tokens=len(self.embedding),
        )


def _joined(joint: Linear, frames: Array, predictions: Array, mask: Array) -> Array:
    return _on_rows(joint, jax.nn.relu(frames + predictions), mask)


def _on_rows(layer: Linear, values: Array, mask: Array) -> Array:
    return layer(Seq.from_mask(values[None], mask[None])).values[0]
