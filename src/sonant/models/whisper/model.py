"""Whisper (Radford et al., 2022): a Transformer from 30 s of log-mels to text tokens."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sonant import checks, nn
from sonant.core import Noise, Seq
from sonant.core.arrays import upcast
from sonant.decode.prompts import PromptFormat
from sonant.models.whisper.config import WhisperConfig
from sonant.models.whisper.tokenizer import prompt_format
from sonant.nn.decoder_attention import Memory
from sonant.nn.embedding import tied_embedding
from sonant.nn.linear import gelu
from sonant.nn.log_mel import slaney_mel_filters
from sonant.nn.window import Window
from sonant.text import Vocabulary

WINDOW_SECONDS, NUM_FRAMES = 30, 1_500
_FLOOR, _RANGE_BELS = 1e-10, 8


class WindowLogMel(nn.LogMel):
    """The log-mels of a whole window, within 80 dB of its peak. Silence fills a short waveform."""

    def filters(self, fft_size: int) -> Float[np.ndarray, "bins mels"]:
        return slaney_mel_filters(self.sample_rate, fft_size, self.num_mels)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        if x.packed:
            raise ValueError("a window holds one utterance, so x cannot be packed")
        size, window = WINDOW_SECONDS * self.sample_rate, self.window
        samples = upcast(x.cleaned())[:, :size]
        samples = jnp.pad(samples, ((0, 0), (0, size - samples.shape[1])))
        mirrored = Seq.from_lengths(jnp.pad(samples, ((0, 0), window.padding), "reflect"))
        power = self.power(Window(window.size, window.stride).unfold(mirrored), window.size)
        bels = jnp.log10(jnp.maximum(power, self.floor))
        bels = jnp.maximum(bels, bels.max((1, 2), keepdims=True) - _RANGE_BELS)
        mask = jnp.broadcast_to(x.mask.any(axis=1, keepdims=True), bels.shape[:2])
        return Seq.from_mask(bels, mask).map(lambda each: (each / 4 + 1).astype(x.values.dtype))


class EncoderLayer(eqx.Module):
    """Attention and a feed-forward block, each with a norm before it."""

    attention_norm: nn.LayerNorm
    attention: nn.SelfAttention
    feed_forward_norm: nn.LayerNorm
    feed_forward: nn.FeedForward
    dropout: nn.Dropout

    def __init__(self, config: WhisperConfig, *, key: PRNGKeyArray) -> None:
        size, keys = config.size, jax.random.split(key)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.attention = nn.SelfAttention(size, config.num_heads, key=keys[0])
        self.feed_forward = nn.FeedForward(size, config.hidden_size, key=keys[1])
        self.dropout = nn.Dropout(config.dropout)

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        update = self.dropout(self.attention(self.attention_norm(x)), Noise.at(noise, "attention"))
        x, normed = self.feed_forward_norm.after_residual(x, update, 1.0)
        return x + self.dropout(self.feed_forward(normed), Noise.at(noise, "feed_forward"))


class DecoderLayer(eqx.Module):
    """The same with causal attention, and with cross attention between the two."""

    attention_norm: nn.LayerNorm
    attention: nn.CausalSelfAttention
    cross_attention_norm: nn.LayerNorm
    cross_attention: nn.CrossAttention
    feed_forward_norm: nn.LayerNorm
    feed_forward: nn.FeedForward
    dropout: nn.Dropout

    def __init__(self, config: WhisperConfig, *, key: PRNGKeyArray) -> None:
        size, heads, keys = config.size, config.decoder_heads, jax.random.split(key, 3)
        self.attention_norm, self.cross_attention_norm, self.feed_forward_norm = (
            nn.LayerNorm(size) for _ in range(3)
        )
        self.attention = nn.CausalSelfAttention(
            size, heads, capacity=config.max_tokens, key=keys[0]
        )
        self.cross_attention = nn.CrossAttention(size, heads, key=keys[1])
        self.feed_forward = nn.FeedForward(size, config.decoder_hidden_size, key=keys[2])
        self.dropout = nn.Dropout(config.dropout)

    def __call__(self, x: Seq, noise: Noise | None = None, *, memory: Seq) -> Seq:
        update = self.attention(self.attention_norm(x))
        return self._after_attention(x, update, self.cross_attention.project(memory), noise)[0]

    def step(
        self, x: Seq, cache: nn.KeyValueCache, memory: Memory
    ) -> tuple[Seq, nn.KeyValueCache, Float[Array, "batch heads time frames"]]:
        update, cache = self.attention.step(self.attention_norm(x), cache)
        x, weights = self._after_attention(x, update, memory, None)
        return x, cache, weights

    def _after_attention(
        self, x: Seq, update: Seq, memory: Memory, noise: Noise | None
    ) -> tuple[Seq, Array]:
        update = self.dropout(update, Noise.at(noise, "attention"))
        x, normed = self.cross_attention_norm.after_residual(x, update, 1.0)
        update, weights = self.cross_attention.attend(normed, memory)
        update = self.dropout(update, Noise.at(noise, "cross_attention"))
        x, normed = self.feed_forward_norm.after_residual(x, update, 1.0)
        update = self.dropout(self.feed_forward(normed), Noise.at(noise, "feed_forward"))
        return x + update, weights


class Whisper(eqx.Module):
    """Waveforms `[batch, samples]` of up to 30 s to the 1,500 frames that its decoder attends to.

    `decode` scores whole texts, and `step` a few tokens at a time. A tied model has no
    `embedding`, and takes its tokens' vectors from its `head`.
    """

    config: WhisperConfig = eqx.field(static=True)
    log_mel: WindowLogMel
    convs: tuple[nn.Conv, nn.Conv]
    frame_positions: Float[Array, "frames size"]
    encoder: nn.Stack
    encoder_norm: nn.LayerNorm
    embedding: nn.Embedding | None
    token_positions: nn.Embedding
    decoder: nn.Stack
    decoder_norm: nn.LayerNorm
    head: nn.Linear

    def __init__(self, config: WhisperConfig, num_tokens: int, *, key: PRNGKeyArray) -> None:
        checks.divides("200", 200, config.sample_rate, other_name="sample_rate")
        size, keys = config.size, jax.random.split(key, 8)
        self.config = config
        self.log_mel = WindowLogMel(config.sample_rate, config.num_mels, floor=_FLOOR)
        self.convs = (
            nn.Conv(config.num_mels, size, Window.centred(3), key=keys[0]),
            nn.Conv(size, size, Window.centred(3, 2), key=keys[1]),
        )
        self.frame_positions = nn.Embedding(NUM_FRAMES, size, key=keys[2]).table
        self.encoder = nn.Stack(partial(EncoderLayer, config), config.num_layers, key=keys[3])
        self.embedding = None if config.is_tied else nn.Embedding(num_tokens, size, key=keys[4])
        self.token_positions = nn.Embedding(config.max_tokens, size, key=keys[5])
        self.decoder = nn.Stack(partial(DecoderLayer, config), config.decoder_layers, key=keys[6])
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.head = nn.Linear(size, num_tokens, use_bias=False, key=keys[7])

    @property
    def window(self) -> Window:
        return self.log_mel.window.then(*(conv.window for conv in self.convs))

    @property
    def classify_window(self) -> Window:
        return Window(1)

    @property
    def window_samples(self) -> int:
        return WINDOW_SECONDS * self.config.sample_rate

    def features(self, waveform: Seq) -> Seq:
        x = self.log_mel(waveform)
        for conv in self.convs:
            x = conv.activated(x, gelu)
        return x.with_values(x.values + self.frame_positions[None].astype(x.values.dtype))

    def embed(self, features: Seq, layers: Sequence[int]) -> list[Seq]:
        outputs = zip(layers, self.encoder.outputs(features, layers), strict=True)
        return [self.encoder_norm(x) if n == self.encoder.count else x for n, x in outputs]

    def classify(self, features: Seq, noise: Noise | None = None) -> Seq:
        return self.encoder_norm(self.encoder(features, Noise.at(noise, "encoder")))

    classify_embedded = classify

    def __call__(self, x: Seq, noise: Noise | None = None) -> Seq:
        checks.at_most("the samples of x", x.segments.shape[1], self.window_samples)
        return self.classify(self.features(x), noise)

    def decode(self, tokens: Seq, frames: Seq, noise: Noise | None = None) -> Seq:
        """The logits of the token after each of these."""
        x = self._embedded(tokens, tokens.positions).map(lambda x: x.astype(frames.values.dtype))
        x = self.decoder(x, Noise.at(noise, "decoder"), memory=frames)
        return self.head(self.decoder_norm(x))

    def prompt_format(self, vocabulary: Vocabulary) -> PromptFormat:
        return prompt_format(self.config, vocabulary)

    def project(self, frames: Seq) -> Memory:
        def project_layer(_: None, layer: DecoderLayer, index: Array) -> tuple[None, Memory]:
            return None, layer.cross_attention.project(frames)

        return self.decoder.scan(project_layer, None)[1]

    def init_cache(self, batch_size: int) -> nn.KeyValueCache:
        return self.decoder.layers.attention.init_state(batch_size, self.decoder.count)

    def step(
        self, tokens: Seq, cache: nn.KeyValueCache, memory: Memory
    ) -> tuple[Seq, nn.KeyValueCache, Float[Array, "batch time frames"]]:
        shares = jnp.asarray(self._alignment_shares())

        def step_layer(carry: tuple, layer: DecoderLayer, index: Array) -> tuple[tuple, None]:
            x, cache, attention = carry
            x, cache, weights = layer.step(x, cache.at(index), memory.at(index))
            attention += (weights * shares[index][None, :, None, None]).sum(axis=1)
            return (x, cache, attention), None

        x = self._embedded(tokens, cache.lengths[0][:, None] + tokens.positions)
        attention = jnp.zeros((*tokens.segments.shape, memory.segments.shape[-1]))
        (x, after, attention), _ = self.decoder.scan(step_layer, (x, cache, attention))
        return self.decoder_norm(x), dataclasses.replace(after, layer=cache.layer), attention

    def _embedded(self, tokens: Seq, positions: Array) -> Seq:
        x = self.embedding(tokens) if self.embedding else tied_embedding(self.head, tokens)
        return x + self.token_positions(tokens.with_values(positions))

    def _alignment_shares(self) -> Float[np.ndarray, "layers heads"]:
        """A distilled model may still list its teacher's heads, which it lacks."""
        config = self.config
        layers, heads = shape = config.decoder_layers, config.decoder_heads
        shares, listed = np.zeros(shape, np.float32), config.alignment_heads
        if listed and all(layer < layers and head < heads for layer, head in listed):
            shares[tuple(zip(*listed, strict=True))] = 1
        else:
            shares[layers // 2 :] = 1
        return shares / shares.sum()
