"""Multi-head self-attention within each utterance."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sonant import checks
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.core.noise import is_training
from sonant.kernels.attention import native_attention
from sonant.kernels.ffi import trains_natively
from sonant.kernels.matmul import FrozenWeights, PackedWeights
from sonant.nn.dropout import Dropout
from sonant.nn.linear import Linear, check_width
from sonant.nn.relative_positions import RelativePositions
from sonant.nn.streaming import LeftContext
from sonant.nn.window import Window


class SelfAttention(eqx.Module):
    """Scaled dot-product attention (Vaswani et al., 2017) among the frames of one utterance.

    With `rotary`, queries and keys are rotated by their position (Su et al., 2021), so that
    scores depend on how far apart two frames are. With `relative`, that distance has keys of its
    own. With a `chunk` of so many frames, a frame sees only its own chunk and the `left_chunks`
    before it, so the layer streams.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    dropout: Dropout
    relative: RelativePositions | None
    num_heads: int = eqx.field(static=True)
    rotary: bool = eqx.field(static=True)
    chunk: int | None = eqx.field(static=True)
    left_chunks: int = eqx.field(static=True)

    def __init__(
        self,
        size: int,
        num_heads: int,
        *,
        rotary: bool = False,
        relative: bool = False,
        use_bias: bool = True,
        dropout: float = 0.0,
        chunk: int | None = None,
        left_chunks: int = 0,
        key: PRNGKeyArray,
    ) -> None:
        checks.count("size", size)
        checks.divides("num_heads", num_heads, size, other_name="size")
        if rotary:
            checks.divides("with rotary, 2 * num_heads", 2 * num_heads, size, other_name="size")
        if relative:
            checks.divides("with relative, 2", 2, size, other_name="size")
        checks.between("dropout", dropout, 0, 1, open_high=True)
        checks.count("left_chunks", left_chunks, 0)
        if chunk is not None or left_chunks:
            checks.count("chunk", chunk)
        self.query, self.key, self.value, self.output = (
            Linear(size, size, use_bias=use_bias, key=part) for part in jax.random.split(key, 4)
        )
        self.dropout = Dropout(dropout)
        self.relative = None
        if relative:
            self.relative = RelativePositions(size, num_heads, key=jax.random.fold_in(key, 4))
        self.num_heads = num_heads
        self.rotary, self.chunk, self.left_chunks = rotary, chunk, left_chunks

    def __call__(self, x: Seq, noise: Noise | None = None, *, bias: Array | None = None) -> Seq:
        """`bias`, `[batch, heads, time, time]`, is added to the scaled scores."""
        check_width(x, self.query.weight.shape[0], rank=3)
        noise = noise if is_training(noise) and self.dropout.rate else None
        x = noise.flag_missing_ids(x) if noise else x
        # Unless it is rotated, the key's bias adds a constant to each query's scores, which the
        # softmax removes. Pretrained models have let it drift, until it costs four digits.
        query, key, value = (
            project_heads(layer, x, self.num_heads, use_bias=use_bias).swapaxes(1, 2)
            for layer, use_bias in ((self.query, True), (self.key, self.rotary), (self.value, True))
        )
        if self.rotary:
            query, key = _rotate(query, x.positions), _rotate(key, x.positions)
        by_time = query.swapaxes(1, 2), key.swapaxes(1, 2), value.swapaxes(1, 2)
        # No kernel has dropout, chunks or a bias.
        weight, relative = self.query.weight, self.relative
        is_whole = not self.chunk and bias is None
        is_plain = is_whole and relative is None
        suits_kernel = is_plain and noise is None
        if relative is not None and is_whole and relative.suits_kernel(x):
            context = relative.attend_natively(*by_time, x.segments)
        elif isinstance(weight, PackedWeights) and is_plain:
            context = native_attention(*by_time, x.segments, allow_bfloat16=weight.is_quantized)
        elif isinstance(weight, FrozenWeights) and suits_kernel:
            is_rounded = weight.forward.is_quantized
            context = native_attention(*by_time, x.segments, allow_bfloat16=is_rounded)
        elif suits_kernel and trains_natively(upcast(query)):
            context = native_attention(*by_time, x.segments)
        elif suits_kernel and jax.default_backend() != "cpu" and query.dtype != jnp.float64:
            context = jax.nn.dot_product_attention(*by_time, mask=_same_utterance(x))
        else:
            context = self._attend(x, query, key, value, noise, bias).swapaxes(1, 2)
        return self.output(Seq(context.reshape(x.values.shape), x.segments, x.packed))

    @property
    def streams(self) -> bool:
        """Whether `init_state` and `step` can be used."""
        return self.chunk is not None

    def init_state(self, batch_size: int) -> LeftContext:
        """The state at the start of each stream."""
        if self.chunk is None:
            raise ValueError("a SelfAttention streams only with a chunk")
        window = Window.causal(self.left_chunks * self.chunk + 1)
        return LeftContext.empty(batch_size, window, self.query.weight.shape[-1])

    def step(
        self, x: Seq, state: LeftContext, noise: Noise | None = None
    ) -> tuple[Seq, LeftContext]:
        """Continue each row's stream with the frames of `x`, which are whole chunks.

        Positions count from the oldest frame that is kept, so they never grow with the stream.
        """
        return state.step(self, x, noise)

    def _attend(
        self,
        x: Seq,
        query: Array,
        key: Array,
        value: Array,
        noise: Noise | None,
        bias: Array | None,
    ) -> Float[Array, "batch heads time head_size"]:
        scale, by_position = query.shape[-1] ** -0.5, None
        if self.relative is not None:
            by_position = upcast(self.relative.scores(x, query)) * scale
            query = query + self.relative.content_bias[None, :, None].astype(query.dtype)
        scores = upcast(jnp.einsum("bhqd,bhkd->bhqk", query * scale, key))
        scores = scores if by_position is None else scores + by_position
        scores = scores if bias is None else scores + bias
        visible = _same_utterance(x)
        if self.chunk:
            chunks = x.positions // self.chunk
            behind = chunks[:, None, :, None] - chunks[:, None, None, :]
            visible &= (behind >= 0) & (behind <= self.left_chunks)
        scores = jnp.where(visible, scores, -jnp.inf)
        weights = jnp.exp(
            scores - jax.lax.stop_gradient(scores).max(-1, keepdims=True, initial=-jnp.inf)
        )
        total = weights.sum(-1, keepdims=True)
        if noise is not None:
            weights = self.dropout.drop(weights, noise.per_pair(x, self.num_heads))
        # Dividing after the matmul spares the softmax a pass over its [time, time] weights.
        context = jnp.einsum("bhqk,bhkd->bhqd", weights.astype(value.dtype), value) / total
        return context.astype(value.dtype)


def _same_utterance(x: Seq) -> Bool[Array, "batch 1 time time"]:
    """Padding attends to padding, whose values are zero, so that no softmax is empty."""
    return x.segments[:, None, :, None] == x.segments[:, None, None, :]


def project_heads(
    layer: Linear, x: Seq, num_heads: int, *, use_bias: bool = True
) -> Float[Array, "batch time heads head_size"]:
    if not use_bias and layer.bias is not None:
        layer = eqx.tree_at(lambda each: each.bias, layer, None)
    values = layer(x).values
    return values.reshape(*values.shape[:2], num_heads, values.shape[2] // num_heads)


def _rotate(
    heads: Float[Array, "batch heads time head_size"], positions: Int[Array, "batch time"]
) -> Float[Array, "batch heads time head_size"]:
    time, half = heads.shape[2], heads.shape[3] // 2
    # A table, since XLA would otherwise compute each sine again for every head and layer.
    angles = np.outer(np.arange(time), 10_000.0 ** (-np.arange(half) / half))
    cos, sin = (jnp.asarray(f(angles), heads.dtype)[positions][:, None] for f in (np.cos, np.sin))
    first, second = heads[..., :half], heads[..., half:]
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)
