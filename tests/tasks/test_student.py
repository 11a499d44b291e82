"""The student's network, losses and cuts, against PyTorch and the contract."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sonant.batching.padding import fill_rows
from sonant.core import Ratio
from sonant.models.fastpitch.model import FastPitch, FastPitchConfig, describe_frames, scale_pitch
from sonant.nn import Window
from sonant.tasks.student import Example, Prosody, StudentBatch, _terms, cut_phrase
from sonant.testing import check_invariance
from sonant.text.symbols import Role

CONFIG = FastPitchConfig(
    sample_rate=8_000, num_mels=8, size=8, text_layers=1, text_kernel=3, prosody_layers=1,
    decoder_layers=2, decoder_kernel=3, vocoder_size=4, dropout=0.2,
)  # fmt: skip
RNG = np.random.default_rng(0)


def utterance(durations):
    durations, pitch = np.array(durations), RNG.normal(size=len(durations))
    frames = describe_frames(durations, pitch)
    steps, scored = RNG.normal(size=(len(frames), 16 + 201)), np.arange(len(frames)) != 1
    ids = RNG.integers(7, size=len(durations), dtype=np.int32)
    return ids, *(np.float32(each) for each in (durations, pitch, frames, steps, scored))


UTTERANCES = [utterance([2, 3, 0, 5, 1, 0, 3]), utterance([1, 4, 1])]


def batch_of(rows, **layout):
    return StudentBatch._make(
        fill_rows([[each[field] for each in row] for row in rows], 16, like=like, **layout)
        for field, like in enumerate(UTTERANCES[0])
    )


@pytest.fixture(scope="module")
def network(randomized):
    return randomized(lambda: FastPitch(CONFIG, 7, key=jax.random.key(0)))


def test_padded_or_packed_the_losses_are_those_of_pytorch_on_each_utterance(network):
    @jax.jit
    def predict(arrays):
        encoded, first = network.encode_text(arrays.text), arrays.steps.map(lambda x: x[..., :8])
        mels = network.decode(encoded.symbols, arrays.frames)
        return [x.values[0] for x in (mels, network.vocoder(first), *encoded[1:])]

    pairs = {name: [] for name in ("mel_loss", "vocoder_loss", "duration_loss", "pitch_loss")}
    for each in UTTERANCES:
        _, durations, pitch, _, steps, scored = each
        mels, linear, log_durations, found = map(np.array, predict(batch_of([[each]])))
        counted, lasting = np.flatnonzero(scored), np.flatnonzero(durations)
        pairs["mel_loss"].append((mels[counted], steps[counted, :16]))
        pairs["vocoder_loss"].append((linear[: len(steps)], steps[:, 16:]))
        pairs["duration_loss"].append((log_durations[: len(pitch)], np.log1p(durations)))
        pairs["pitch_loss"].append((found[lasting], pitch[lasting]))
    padded, packed = [UTTERANCES[:1], [], UTTERANCES[1:]], [UTTERANCES]
    for arrays in (batch_of(padded), batch_of(packed, packed=True, gap=network.text_gap)):
        for name, term in jax.jit(_terms)(network, arrays).items():
            found, true = (torch.tensor(np.concatenate(x)) for x in zip(*pairs[name], strict=True))
            expected = torch.nn.functional.l1_loss(found, true).item()
            assert term.mean() == pytest.approx(expected, rel=1e-5)


class Objective(eqx.Module):
    """Every term, for a text that follows from the steps: a symbol for each of them."""

    network: FastPitch
    window = Window.centred(3)

    def __call__(self, steps, noise):
        values = steps.cleaned()
        frames = values[..., :14].reshape(*values.shape[:2], 2, 7)
        frames = frames.at[..., 0].set(steps.positions[..., None])
        text, ones = values[..., :7].argmax(axis=2), jnp.ones(values.shape[:2])
        fields = text, 2 * ones, values[..., 0], frames, values, ones
        terms = _terms(self.network, StudentBatch._make(map(steps.with_values, fields)), noise)
        return Ratio(jnp.stack([each.total for each in terms.values()]), terms["mel_loss"].weight)


@pytest.mark.slow
def test_the_losses_keep_the_contract(network):
    steps = [each[4] for each in UTTERANCES]
    check_invariance(Objective(network), steps, devices=[2], training=True)


def test_the_harmonics_peak_at_multiples_of_the_pitch(randomized):
    config = FastPitchConfig(
        **{key: getattr(CONFIG, key) for key in CONFIG.__struct_fields__} | {"num_mels": 80}
    )
    network = jax.tree.map(
        jnp.zeros_like, randomized(lambda: FastPitch(config, 7, key=jax.random.key(0)))
    )
    network = eqx.tree_at(lambda each: each.to_depth.bias, network, jnp.ones(160))
    frames = describe_frames(np.array([2]), scale_pitch(np.array([200.0])))
    text, steps = (fill_rows([[x]], 1, like=x) for x in (np.int32([3]), frames))
    mels = network.decode(network.encode_text(text).symbols, steps).values[0, 0, :80]
    band_of = config.spectra.filters().argmax(axis=1)  # Bins are 20 Hz apart.
    assert (mels[band_of[[10, 20, 30]]] > 0.5).all()
    assert (mels[band_of[[5, 15, 25]]] < -1).all()


def test_a_cut_is_the_end_of_a_phrase_with_its_own_frames():
    text = "^ab c'd ef, gh ij kl mn.$"
    kinds = dict.fromkeys("^,.$", Role.PAUSE) | {" ": Role.SPACE, "'": Role.MODIFIER}
    roles = np.array([kinds.get(each, Role.SOUND) for each in text])
    durations = np.array([{" ": 0, "'": 0, "$": 0, ",": 9, ".": 6}.get(each, 3) for each in text])
    places = np.repeat(np.arange(len(text)), durations)
    steps = places.reshape(-1, 2)
    example = Example(np.arange(len(text)), Prosody(durations, places), steps, np.ones(len(steps)))
    masked = {}
    for seed in range(60):
        ids, prosody, steps, scored = cut_phrase(example, roles, np.random.default_rng(seed))
        own, sounds = np.repeat(ids, prosody.durations), ids[roles[ids] == Role.SOUND]
        assert np.array_equal(steps.ravel(), prosody.pitch)
        assert np.array_equal(own[own > 0], prosody.pitch[own > 0])
        assert np.array_equal(prosody.durations[np.isin(ids, sounds)], durations[sounds])
        masked["".join(text[each] for each in ids)] = int((scored == 0).sum())
    assert masked == {
        "^ab c'd ef,$": 0, "^c'd ef,$": 2, "^ef,$": 2, "^ij kl mn.$": 2, "^kl mn.$": 2, "^mn.$": 2,
    }  # fmt: skip
