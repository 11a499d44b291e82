"""The network of a voice and its losses, against PyTorch and the contract."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sonant.batching import pad_rows
from sonant.core import Seq
from sonant.models.dctts.model import DCTTS, DCTTSConfig, init_synthesis, synthesize_steps
from sonant.models.spectra import Spectra
from sonant.nn import Window
from sonant.tasks.voice import VoiceBatch, VoiceLossConfig, VoiceTask
from sonant.testing import check_invariance

CONFIG = DCTTSConfig(
    sample_rate=8_000, num_mels=8, frames_per_step=2, size=8, text_layers=1, text_kernel=3,
    audio_layers=1, decoder_layers=2, vocoder_size=4,
)  # fmt: skip
TEXTS = [np.array([1, 3, 4, 5, 3, 6, 4, 5, 2], np.int32), np.array([1, 6, 2], np.int32)]
RNG = np.random.default_rng(0)
STEPS = [RNG.normal(size=(n, 16 + 201)).astype(np.float32) for n in (11, 5)]


@pytest.fixture(scope="module")
def network(randomized):
    return randomized(lambda: DCTTS(CONFIG, 7, key=jax.random.key(0)))


def terms(network, arrays, noise):
    task = VoiceTask(None, None, VoiceLossConfig(guide_weight=3, guide_width=0.2, stop_weight=0.5))
    return task._terms(network, arrays, noise)[0]


class Objective(eqx.Module):
    """Every term, for a text that follows from the steps: a symbol for each of them."""

    network: DCTTS
    window = Window.causal(3)

    def __call__(self, steps, noise):
        text = steps.with_values(steps.cleaned()[..., :7].argmax(axis=2))
        found = terms(self.network, VoiceBatch(text, steps), noise)
        total = jnp.stack([each.total for each in found.values()])
        return found["loss"]._replace(total=total)


@pytest.mark.slow
def test_the_losses_and_scores_keep_the_contract(network):
    check_invariance(Objective(network), STEPS, devices=[2], training=True)


def test_the_losses_are_those_of_pytorch_on_each_utterance(network):
    text, steps = pad_rows(TEXTS, 3, 12), pad_rows(STEPS, 3, 13)
    found = jax.jit(terms)(network, VoiceBatch(text, steps), None)
    mels = CONFIG.spectra.split(steps)[0]
    first = mels.with_values(mels.values[..., :8])
    predicted, vocoded = jax.jit(lambda n: (n(text, mels), n.vocoder(first)))(network)
    expected = []
    for row, (ids, true) in enumerate(zip(TEXTS, map(torch.tensor, STEPS), strict=True)):
        outputs = predicted.mels.values, vocoded.values, predicted.stop.values, predicted.attention
        mel, linear, stop, attention = (
            torch.tensor(np.array(x[row, : len(true)])) for x in outputs
        )
        n, t = (torch.arange(size) / size for size in (len(true), len(ids)))
        guide = 1 - torch.exp(-((n[:, None] - t) ** 2) / (2 * 0.2**2))
        labels = (torch.arange(len(true)) >= len(true) - 2).long()
        expected.append(
            torch.nn.functional.l1_loss(mel, true[:, :16])
            + torch.nn.functional.l1_loss(linear, true[:, 16:])
            + 0.5 * torch.nn.functional.cross_entropy(stop, labels)
            + 3 * (guide * attention[:, : len(ids)]).mean()
        )
    assert found["loss"].mean() == pytest.approx(np.mean(expected), rel=1e-5)


def test_the_spectra_are_those_of_pytorch():
    spectra, samples = Spectra(16_000, 8, 4), RNG.normal(0, 0.1, 3_300).astype(np.float32)
    mels, first = spectra.split(jax.jit(lambda x: spectra(x))(pad_rows([samples], 1, 3_300)))
    padded, window = torch.tensor(np.pad(samples, (600, 0))), torch.hann_window(800)
    expected = torch.stft(padded, 800, 200, window=window, center=False, return_complex=True)
    expected = expected.abs().T.numpy()[:16]
    np.testing.assert_allclose(spectra.unscaled(first.values[0]), expected[::4], atol=1e-4)
    found = spectra.unscaled(mels.values.reshape(16, 8))
    np.testing.assert_allclose(found, expected @ spectra.filters(), atol=1e-4)


@jax.jit
def spoken(network, text):
    memory = network.encode_text(text)
    return synthesize_steps(network, memory, init_synthesis(network, memory), 200)


def with_stop_bias(network, bias):
    return eqx.tree_at(lambda each: each.to_stop.bias, network, np.float32([0, bias]))


def test_speaking_step_by_step_is_what_training_computes_at_once(network):
    """Both symbols of this text are always within reach, so forcing changes nothing."""
    network = with_stop_bias(network, -50)
    text = pad_rows([np.array([1, 2], np.int32)], 1, 4)
    mels = Seq.from_lengths(spoken(network, text)[1][:12].swapaxes(0, 1))
    offline = jax.jit(lambda network: network(text, mels).mels.values)(network)
    np.testing.assert_allclose(mels.values, offline, atol=1e-5)


@pytest.mark.parametrize("bias", [50, -50, np.nan])
def test_a_sentence_reaches_its_end_and_then_ends_whatever_the_weights(network, bias):
    network = with_stop_bias(network, bias)
    if np.isnan(bias):
        network = jax.tree.map(lambda leaf: leaf * np.nan, network)
    speaking, mels = spoken(network, pad_rows(TEXTS, 3, 12))
    assert not speaking.remaining.any()
    assert speaking.stopped.tolist() == [bias > 0, bias > 0, False]
    assert speaking.symbol[0] >= len(TEXTS[0]) - 5
    assert speaking.num_steps[2] == 0
    assert not mels[speaking.num_steps[1] :, 1].any()
