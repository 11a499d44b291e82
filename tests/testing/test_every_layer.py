"""Every exported layer, loss and model keeps the invariance contract.

The fast tier checks the first case of each, in one noise mode and without XLA's optimisations. The
slow tier checks every case in both modes and every layout, compiled as a user's program is.
"""

import inspect
import itertools
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from sonant import losses, models, nn
from sonant.losses import Ratio
from sonant.losses.contrastive import contrastive_loss, sample_negatives
from sonant.models.spectra import Spectra
from sonant.testing import check_invariance

KEY = jax.random.key(0)
FRAMES = [(7, 8), (12, 8), (1, 8)]
TWO = FRAMES[:2]
BANDS = [(5, 3, 4), (2, 3, 4)]
WAVEFORMS = [(2900,), (1300,)]


def conformer(**options):
    config = models.ConformerConfig(
        num_mels=8, subsampling_channels=2, size=8, num_layers=2, num_heads=2, hidden_size=8,
        kernel_size=3, band_width=3, time_share=0.3, conv_norm_groups=2, **options,
    )  # fmt: skip
    return models.Conformer(config, 5, key=KEY)


def wav2vec2(**options):
    options = {"conv_sizes": (4, 4), "conv_kernels": (10, 3), "conv_strides": (5, 2)} | options
    config = models.Wav2Vec2Config(
        position_kernel=4, position_groups=2, size=8, num_layers=1, num_heads=2, hidden_size=8,
        **options,
    )  # fmt: skip
    return models.Wav2Vec2(config, 5, key=KEY)


def streaming(kind, **options):
    config = kind(
        sample_rate=4_000, num_mels=8, subsampling_channels=2, chunk_frames=2, size=8, num_layers=1,
        hidden_size=8, band_width=3, time_share=0.3, **options,
    )  # fmt: skip
    return models.StreamingNetwork(config, 5, key=KEY)


def parakeet():
    config = models.ParakeetConfig(
        sample_rate=4_000, num_mels=8, subsampling_channels=2, size=8, num_layers=1, num_heads=2,
        hidden_size=8, kernel_size=3,
    )  # fmt: skip
    return models.Parakeet(config, 5, key=KEY)


def whisper():
    config = models.WhisperConfig(
        sample_rate=4_000, num_mels=8, size=8, num_layers=1, num_heads=1, hidden_size=8,
        decoder_layers=2, decoder_heads=2, decoder_hidden_size=8, max_tokens=16, dropout=0.2,
    )  # fmt: skip
    return models.Whisper(config, 8, key=KEY)


def filterbank():
    sizes = {"conv_sizes": (24, 24, 8), "conv_kernels": (40, 1, 4), "conv_strides": (20, 1, 2)}
    return wav2vec2(filterbank=True, conv_bias=True, **sizes).front_end


class ScannedCell(eqx.Module):
    cell: nn.LSTMCell

    def __call__(self, x, noise):
        def step(state, frame):
            values, mask, reset, draws = frame
            inputs = jnp.split(values, [3], axis=1)
            state = self.cell(inputs, state, mask=mask, reset=reset, draws=draws)
            return state, state.output

        draws = noise and noise.per_frame(x, self.cell.state_size)
        frames = jax.tree.map(lambda a: a.swapaxes(0, 1), (x.values, x.mask, x.starts, draws))
        start = jax.tree.map(
            lambda a: jnp.zeros_like(x.values, shape=a.shape), self.cell.init_state(len(x.mask))
        )
        return x.with_values(jax.lax.scan(step, start, frames)[1].swapaxes(0, 1))


class AttendsToItsOwnFrames(eqx.Module):
    """The memory has half as many frames, of another size."""

    conv: nn.Conv
    attention: nn.CrossAttention
    window = nn.Window.centred(3, 2)

    def __call__(self, x, noise):
        return self.attention(x, noise, memory=self.conv(x))


class OfIds(eqx.Module):
    """A layer of token ids, which are each frame's largest channel."""

    layer: nn.Embedding

    def __call__(self, x, noise):
        return self.layer(nn.Seq(x.values.argmax(-1) - 99 * ~x.mask, x.segments, x.packed))


class WhisperDecoder(eqx.Module):
    """With frames for its memory, and their largest channels for its tokens."""

    network: models.Whisper

    def __call__(self, x, noise):
        return self.network.decode(x.with_values(x.cleaned().argmax(-1)), x, noise)


class CodeUsage(eqx.Module):
    quantizer: nn.GumbelQuantizer

    def __call__(self, x, noise):
        return self.quantizer.quantize(x, noise).usage


def prefix_moments(x, noise):
    mean, variance = nn.moments(x.values, x.mask[..., None], 2, cumulative_axis=1, keepdims=True)
    return x.with_values(mean + variance)


def labels_of(x):
    """Labels that follow from an utterance: one for every third frame, from that frame's values."""
    labels = 1 + x.cleaned()[..., :7].argmax(-1)
    return nn.Seq(labels, jnp.where(x.positions % 3 == 2, x.segments, 0), x.packed)


def ctc_arrays(x):
    """A packed batch as the plain CTC functions take it."""
    logits, labels = x.unpacked(2) if x.packed else x, labels_of(x).unpacked(1 + x.packed)
    return logits.values, logits.lengths, labels.values, labels.lengths


def ctc(x, noise):
    return Ratio(losses.ctc_loss(*ctc_arrays(x)).sum(), x.starts.sum())


def packed_ctc(x, noise):
    return Ratio(losses.packed_ctc_loss(x, labels_of(x), num_segments=2).sum(), x.starts.sum())


def lattice(x, noise):
    terms = [
        jnp.where(jnp.isinf(term), 0, term).sum() for term in losses.ctc_lattice(*ctc_arrays(x))
    ]
    return Ratio(jnp.stack(terms), x.starts.sum())


def feasible(x, noise):
    _, lengths, *labels = ctc_arrays(x)
    return Ratio((losses.ctc_feasible(lengths // 3, *labels) & (lengths > 0)).sum(), x.starts.sum())


def transducer_arrays(x):
    """Each node's logits are the sum of a frame and a function of the label's position."""
    frames, lengths, labels, counts = ctc_arrays(x)
    by_position = jnp.sin(jnp.arange(5.0)[:, None] * jnp.arange(8.0)[None])
    return frames[:, :, None] + by_position[None, None], lengths, labels[:, :4], counts


def rnnt(x, noise):
    return Ratio(losses.rnnt_loss(*transducer_arrays(x)).sum(), x.starts.sum())


def tdt(x, noise):
    logits, *targets = transducer_arrays(x)
    return Ratio(losses.tdt_loss(logits, -logits[..., :5], *targets).sum(), x.starts.sum())


def guide(x, noise):
    weights = losses.attention_guide(x, labels_of(x), (*x.mask.shape, x.mask.shape[1]), 0.3)
    return x.with_values(weights @ x.cleaned())


def guided_attention(x, noise):
    attention = x.cleaned() @ x.cleaned().swapaxes(1, 2)
    attention = jnp.where(x.mask[:, None] & x.mask[..., None], attention, jnp.nan)
    return losses.guided_attention_loss.ratio(attention, x, labels_of(x), 0.3)


def mean(x, noise):
    return losses.weighted_mean.ratio(x, x.values[..., :1] > 0)


def l1(x, noise):
    return losses.masked_l1.ratio(x, x.values[..., :1])


def cross_entropy(x, noise):
    return losses.masked_cross_entropy.ratio(x, jnp.where(x.mask, x.values.argmin(-1), -100))


def contrastive(x, noise):
    negatives = sample_negatives(x, x.positions % 4 != 1, 3, noise)
    codes = x.cleaned()[..., :4].reshape(*x.mask.shape, 2, 2).argmax(-1)
    terms = contrastive_loss(x, x.map(jnp.sin), codes, negatives, 0.1)
    return Ratio(jnp.stack([term.total for term in terms]), terms.loss.weight)


LAYERS = {
    "Linear": (lambda: nn.Linear(8, 3, key=KEY), FRAMES),
    "LoRALinear": (lambda: nn.LoRALinear(nn.Linear(8, 3, key=KEY), 2, key=KEY), TWO),
    "FeedForward": (lambda: nn.FeedForward(8, 6, dropout=0.3, key=KEY), TWO),
    "Dropout": (lambda: nn.Dropout(0.4), FRAMES),
    "LayerNorm": (lambda: nn.LayerNorm(8), TWO),
    "BatchNorm": (lambda: nn.BatchNorm(8), FRAMES),
    "BatchNorm-running": (lambda: nn.BatchNorm(4, use_running=True), BANDS),
    "GroupNorm": (lambda: nn.GroupNorm(4, num_groups=2), BANDS),
    "GroupNorm-cumulative": (lambda: nn.GroupNorm(8, num_groups=2, cumulative=True), TWO),
    "Conv-strided": (lambda: nn.Conv(8, 3, nn.Window(3, 2), key=KEY), FRAMES),
    "Conv-grouped": (lambda: nn.Conv(8, 4, nn.Window.centred(4), groups=2, key=KEY), TWO),
    "Conv-long": (lambda: nn.Conv(8, 4, nn.Window.centred(32), groups=2, key=KEY), TWO),
    "Conv-causal": (lambda: nn.Conv(8, 3, nn.Window.causal(5, 2), key=KEY), TWO),
    "Conv-depthwise": (lambda: nn.Conv(8, 8, nn.Window.centred(3), groups=8, key=KEY), TWO),
    "SelfAttention": (lambda: nn.SelfAttention(8, 2, rotary=True, dropout=0.3, key=KEY), TWO),
    "SelfAttention-chunked": (
        lambda: nn.SelfAttention(8, 2, rotary=True, dropout=0.3, chunk=2, left_chunks=1, key=KEY),
        TWO,
    ),
    "SelfAttention-relative": (
        lambda: nn.SelfAttention(8, 2, relative=True, use_bias=False, dropout=0.3, key=KEY),
        FRAMES,
    ),
    "CausalSelfAttention": (lambda: nn.CausalSelfAttention(8, 2, capacity=12, key=KEY), FRAMES),
    "CrossAttention": (
        lambda: AttendsToItsOwnFrames(
            nn.Conv(8, 3, AttendsToItsOwnFrames.window, key=KEY),
            nn.CrossAttention(8, 2, memory_size=3, key=KEY),
        ),
        FRAMES,
    ),
    "Embedding": (lambda: OfIds(nn.Embedding(8, 3, key=KEY)), TWO),
    "RunningMeanNorm": (lambda: nn.RunningMeanNorm(8, 3, silence=2.3, emphasis=0.3), TWO),
    "LSTMCell": (lambda: ScannedCell(nn.LSTMCell([3, 5], 4, zoneout=0.3, key=KEY)), TWO),
    "LSTM": (lambda: nn.LSTM(8, 5, projection_size=3, zoneout=0.3, cell_cap=0.5, key=KEY), FRAMES),
    "LSTM-bidirectional": (
        lambda: nn.LSTM(8, 3, coupled=True, zoneout=0.3, bidirectional=True, key=KEY),
        TWO,
    ),
    "GumbelQuantizer": (lambda: nn.GumbelQuantizer(8, 6, entries=5, depth=2, key=KEY), TWO),
    "GumbelQuantizer-usage": (lambda: CodeUsage(nn.GumbelQuantizer(8, 6, entries=5, key=KEY)), TWO),
    "SpanMask": (lambda: nn.SpanMask(0.6, 2, "poisson"), FRAMES),
    "SpanMask-apart": (lambda: nn.SpanMask(0.6, 2, "normal", 1, no_overlap=True, min_gap=1), TWO),
    "SpanMask-channels": (lambda: nn.SpanMask(0.5, 1, "uniform", axis="channels"), BANDS),
    "LogMel": (lambda: nn.LogMel(num_mels=8), WAVEFORMS),
    "SpecAugment": (lambda: nn.SpecAugment(1, 3, 2, 0.3), TWO),
    "Stack": (
        lambda: nn.Stack(
            partial(nn.Conv, 8, 8, nn.Window.centred(3)), 2, drop=0.4, remat=True, key=KEY
        ),
        TWO,
    ),
    "Stack-streaming": (lambda: nn.Stack(partial(nn.LSTM, 8, 8, zoneout=0.3), 2, key=KEY), TWO),
    "Subsampling": (lambda: nn.Subsampling(8, 3, 4, key=KEY), TWO),
    "SeparableSubsampling": (lambda: nn.SeparableSubsampling(8, 3, 4, key=KEY), [(25, 8), (9, 8)]),
    "Conformer": (partial(conformer, conv_norm="group"), WAVEFORMS),
    "Conformer-batch": (partial(conformer, conv_norm="batch"), WAVEFORMS),
    "Parakeet": (parakeet, WAVEFORMS),
    "Whisper-decoder": (lambda: WhisperDecoder(whisper()), TWO),
    "StreamingNetwork-lstm": (partial(streaming, models.StreamingLSTMConfig), WAVEFORMS),
    "StreamingNetwork-conformer": (
        partial(
            streaming,
            models.StreamingConformerConfig,
            num_heads=2,
            left_chunks=1,
            kernel_size=3,
            conv_norm_groups=2,
        ),
        WAVEFORMS,
    ),
    "Wav2Vec2-layer": (
        lambda: wav2vec2(conv_norm="layer", conv_bias=True, pre_norm=True),
        [(131,), (64,)],
    ),
    "Wav2Vec2-group": (wav2vec2, [(731,), (64,)]),
    "Wav2Vec2-conformer": (  # With a first window as long as a filterbank's.
        lambda: wav2vec2(conv_kernels=(40, 3), depthwise_kernel=3, pre_norm=True),
        [(161,), (94,)],
    ),
    "FrontEnd-filterbank": (filterbank, [(700,), (330,)]),
    "Spectra": (lambda: Spectra(sample_rate=1_600, num_mels=4, frames_per_step=2), [(190,), (90,)]),
}
FUNCTIONS = {
    "moments": prefix_moments,
    "ctc_loss": ctc,
    "packed_ctc_loss": packed_ctc,
    "ctc_lattice": lattice,
    "ctc_feasible": feasible,
    "rnnt_loss": rnnt,
    "tdt_loss": tdt,
    "attention_guide": guide,
    "guided_attention_loss": guided_attention,
    "weighted_mean": mean,
    "masked_l1": l1,
    "masked_cross_entropy": cross_entropy,
    "contrastive_loss": contrastive,
}
NOT_EXPORTED = {"FrontEnd", "Spectra", "contrastive_loss"}
# They take no frames. tests/nn/test_batch_norm.py holds those of statistics to the same layouts.
NOT_LAYERS = {"hash_ids", "gradient_and_statistics", "update_statistics"}
NOT_LAYERS |= {"add_adapters", "is_adapter", "merge_adapters", "register"}


@pytest.fixture(autouse=True)
def nothing_is_cached():
    """No other test runs these programs, so writing them to disk only takes time."""
    name = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[name]
    jax.config.update(name, 1e6)
    yield
    jax.config.update(name, before)


@pytest.fixture
def default_compiler(monkeypatch):
    """XLA's default flags, in place of the quick ones of conftest.py and of `check_invariance`."""
    defaults = {"xla_cpu_use_fusion_emitters": True, "xla_cpu_parallel_codegen_split_count": 32}
    monkeypatch.setattr("sonant.testing.runner._COMPILER_OPTIONS", defaults)


def name_of(case):
    return case.partition("-")[0]


FIRST_CASES = [next(cases) for _, cases in itertools.groupby(LAYERS, name_of)]


def utterances(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.normal(1, 1, shape).astype(dtype) for shape in shapes]


def build(case, randomized):
    if case == "FrontEnd-filterbank":  # Its fixed weights are what makes it a filterbank.
        return jax.jit(LAYERS[case][0])()
    layer = randomized(LAYERS[case][0])
    assert name_of(case) in repr(layer)
    return jax.tree.map_with_path(
        lambda path, leaf: 1 + leaf if "variance" in jax.tree_util.keystr(path) else leaf, layer
    )


def check_function(name, *, holes, **options):
    # Plain arrays have a mask and no segments, or, for these losses, lengths and no mask.
    has_mask = not name.startswith(("ctc", "rnnt", "tdt"))
    layouts = {"packing": name != "moments", "holes": holes and has_mask}
    # The contrastive loss needs noise for its negatives, and the others never read it.
    training = name == "contrastive_loss"
    check_invariance(FUNCTIONS[name], utterances(TWO), training=training, **layouts, **options)


@pytest.mark.parametrize("case", FIRST_CASES)
def test_a_layer_keeps_the_contract(case, randomized):
    layer, shapes = build(case, randomized), LAYERS[case][1][:2]
    if name_of(case) not in nn.__all__:  # Each length is one more compilation of a whole model.
        shapes = shapes[:1] * 2
    training = getattr(layer, "streams_in_training", True)
    check_invariance(layer, utterances(shapes), devices=[1], training=training)


@pytest.mark.slow
@pytest.mark.optimized
def test_whispers_encoder_keeps_the_contract_with_one_utterance_in_a_window(randomized):
    check_invariance(randomized(whisper), utterances(WAVEFORMS), devices=[2], packing=False)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_the_contract(name):
    check_function(name, holes=False, devices=[1])


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("case", LAYERS)
def test_an_optimized_layer_keeps_the_contract_in_both_modes(case, randomized, default_compiler):
    # Each number of devices is one more compilation, so only a layer's first case takes them all.
    # A model is made of layers that have.
    takes_all = case in FIRST_CASES and name_of(case) in nn.__all__
    devices = [1, 2, 4, 8] if takes_all else [4]
    layer, shapes = build(case, randomized), LAYERS[case][1]
    check_invariance(layer, utterances(shapes), devices=devices, holes=not hasattr(layer, "window"))


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_optimized_function_keeps_the_contract_on_every_mesh(name, default_compiler):
    check_function(name, holes=True)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case in FIRST_CASES else pytest.mark.slow) for case in LAYERS],
)
def test_a_layer_keeps_bfloat16_and_can_be_differentiated_under_a_typed_shard_map(case, randomized):
    """The contract's own `shard_map` does not check types, as the one that users get does."""
    layer, (shape, *_) = build(case, randomized), LAYERS[case][1]
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))

    def gradient(layer, x, ids):
        def total(layer):
            output = layer(x, nn.Noise.create(0, 0, ids, axis_name="rows"))
            if isinstance(output, Ratio):
                return jax.lax.psum(output.total.sum(), "rows"), None
            # Spectra gives the targets of a loss, which are always float32. Ids have no precision.
            is_wide = case in ("Spectra", "Embedding")
            assert output.values.dtype == (jnp.float32 if is_wide else jnp.bfloat16)
            return jax.lax.psum(output.values.sum(), "rows"), None

        return nn.gradient_and_statistics(total, layer)[0]

    x = nn.Seq.from_lengths(jnp.ones((2, *shape), jnp.bfloat16))
    rows, whole = PartitionSpec("rows"), PartitionSpec()
    sharded = jax.shard_map(gradient, mesh=mesh, in_specs=(whole, rows, rows), out_specs=whole)
    result = jax.eval_shape(sharded, layer, x, np.arange(2))
    assert jax.tree.map(jnp.shape, result) == jax.tree.map(jnp.shape, layer)


def test_every_exported_layer_loss_and_model_has_a_case():
    modules = (nn, losses, models)
    exported = {name: getattr(module, name) for module in modules for name in module.__all__}
    called = {
        name
        for name, value in exported.items()
        if ("__call__" in dir(value) if inspect.isclass(value) else callable(value))
    }
    assert called - NOT_LAYERS == set(map(name_of, LAYERS | FUNCTIONS)) - NOT_EXPORTED
