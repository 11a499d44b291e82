"""The prediction network and the joint network of a transducer (Graves, 2012)."""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks
from sonant.nn.linear import Linear
from sonant.nn.lstm import LSTMCell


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
        embedding_key, projection_key, joint_key, *keys = jax.random.split(key, 3 + num_layers)
        self.embedding = jax.random.normal(embedding_key, (num_tokens, size))
        self.cells = tuple(LSTMCell(size, size, cell_cap=None, key=each) for each in keys)
        self.projection = Linear(size, size, key=projection_key)
        self.joint = Linear(size, num_tokens + len(durations), key=joint_key)
        self.blank, self.durations, self.max_symbols = blank, tuple(durations), max_symbols
