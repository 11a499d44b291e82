"""`sonant.save`, `model.network`, and families that are registered by a call or an entry point."""

import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors.numpy

import sonant
from sonant import models, nn
from sonant.errors import ModelError, UsageError
from sonant.models.family import FAMILIES
from sonant.nn.inference import beats_xla
from sonant.text import Vocabulary

STORED = Path(__file__).parent / "store"
CLIP = np.random.default_rng(0).normal(size=8_000).astype("f")
RATE, KEY = {"sample_rate": 16_000}, jax.random.key(0)
LETTERS = Vocabulary.from_texts(["ab c"])


class TinyConfig(models.NetworkConfig, frozen=True, tag="tiny"):
    mels: int = 8


class Tiny(eqx.Module):
    """No more than a network needs."""

    config: TinyConfig = eqx.field(static=True)
    log_mel: nn.LogMel
    output: nn.Linear

    def __init__(self, config, num_tokens, *, key):
        self.config, self.log_mel = config, nn.LogMel(config.sample_rate, config.mels)
        self.output = nn.Linear(config.mels, num_tokens, key=key)

    @property
    def window(self):
        return self.log_mel.window

    def __call__(self, x, noise):
        return self.output(self.log_mel(x))


class Reciting(Tiny):
    """Its decoder follows each token with the next, and the last with the end."""

    def decode(self, tokens, frames):
        following = jax.nn.one_hot((tokens.values + 1) % len(LETTERS), len(LETTERS))
        attention = jax.nn.one_hot(10 * tokens.positions + 5, frames.segments.shape[1])
        return tokens.with_values(20 * following), attention


TINY = models.Family(name="Tiny", configs=(TinyConfig,), build=Tiny)


@pytest.fixture(autouse=True)
def forget_families():
    before = list(FAMILIES)
    yield
    FAMILIES[:] = before


def test_a_registered_network_is_saved_and_loaded(tmp_path):
    network = Tiny(TinyConfig(), len(LETTERS), key=KEY)
    with pytest.raises(ModelError, match=r"'tiny'.*sonant\.models\.register"):
        sonant.save(network, tmp_path, vocabulary=LETTERS)
    models.register(TINY)
    models.register(TINY)
    model = sonant.load(sonant.save(network, tmp_path, vocabulary=LETTERS))
    expected = jax.nn.log_softmax(network(nn.Seq.from_lengths(CLIP[None]), None).values)
    np.testing.assert_allclose(model.log_probs([CLIP], **RATE), expected, atol=1e-4)
    assert eqx.tree_equal(model.network, network)
    with pytest.raises(ModelError, match="embed needs a network with `embed`, and Tiny has none"):
        model.embed(CLIP, **RATE)
    with pytest.raises(UsageError, match="already exists"):
        sonant.save(model, tmp_path)
    FAMILIES.pop()
    with pytest.raises(ModelError, match=r"is 'tiny'.*install its package"):
        sonant.load(tmp_path)


def test_an_attention_decoder_transcribes_with_times(tmp_path):
    head = models.Head("attention")
    family = {"name": "Tiny", "configs": (TinyConfig,), "build": Reciting}
    models.register(models.Family(**family, head=lambda config: head))
    sonant.save(Reciting(TinyConfig(), len(LETTERS), key=KEY), tmp_path, vocabulary=LETTERS)
    results = list(sonant.load(tmp_path).transcribe_all([CLIP, CLIP[:0], CLIP[:7_000]], **RATE))
    assert [each.text for each in results] == ["abc", "", "abc"]
    [word] = results[0].words
    assert word.start <= 0.15 and word.end >= 0.35
    assert sonant.load(tmp_path).transcribe(np.tile(CLIP, 6), **RATE).text == "abc"
    with pytest.raises(UsageError, match="--beam cannot be honoured"):
        sonant.load(tmp_path, beam=4)


def test_a_network_that_would_not_load_is_not_saved(tmp_path):
    models.register(TINY)
    network = Tiny(TinyConfig(), 9, key=KEY)
    with pytest.raises(ModelError, match=r"output.weight is \(8, 9\) in this .* \(8, 5\)"):
        sonant.save(network, tmp_path / "a", vocabulary=LETTERS)
    with pytest.raises(UsageError, match="Give vocabulary="):
        sonant.save(network, tmp_path / "a")
    with pytest.raises(UsageError, match="is a Linear"):
        sonant.save(network.output, tmp_path / "a", vocabulary=LETTERS)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("change", [np.asfortranarray, lambda x: x.astype("bfloat16")])
def test_a_weight_of_any_layout_is_stored_in_float32(change, tmp_path):
    models.register(TINY)
    network = jax.tree.map(change, Tiny(TinyConfig(), len(LETTERS), key=KEY))
    sonant.save(network, tmp_path, vocabulary=LETTERS)
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")["output.weight"]
    assert stored.dtype == np.float32 and np.array_equal(stored, network.output.weight)


class Extended(Tiny):
    extra: object = None
    activation: object = eqx.field(static=True, default=None)

    def __init__(self, config, num_tokens, *, key, extra=None, scale=1):
        super().__init__(config, num_tokens, key=key)
        self.extra, self.activation = extra, (lambda x: x, scale)


class Windowless(Tiny):
    window = property()


class Unmasked(Tiny):
    def __call__(self, x, noise):
        return super().__call__(x, noise).values


class Tied(Tiny):
    def __call__(self, x, noise):
        return self.log_mel(x).map(lambda values: values @ self.output.weight)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (Extended, {"scale": 2}, "activation.1 is 2 in this network, and 1 in"),
        (Extended, {"extra": jax.nn.relu}, "extra is a .*static=True"),
        (Extended, {"extra": eqx.nn.Dropout()}, "extra.p is a float.*static=True"),
        (Extended, {"extra": np.arange(2)}, "extra is an array of int"),
        (Extended, {"extra": np.array([-np.inf])}, "extra holds NaN or infinity"),
        (Windowless, {}, "needs a `window`"),
        (Unmasked, {}, "must return an nn.Seq"),
        (Tied, {}, "Keep a shared weight in an array of its own"),
    ],
)
def test_what_would_not_load_or_run_is_named(build, options, message, tmp_path):
    if build is Tied and not beats_xla():
        pytest.skip("weights are not packed here")
    models.register(models.Family(name="Tiny", configs=(TinyConfig,), build=build))
    network = build(TinyConfig(), len(LETTERS), key=KEY, **options)
    with pytest.raises(ModelError, match=message):
        sonant.save(network, tmp_path, vocabulary=LETTERS)


def test_a_family_cannot_take_the_tag_of_another():
    with pytest.raises(UsageError, match="Conformer has the name 'conformer'"):
        models.register(models.Family(name="Mine", configs=(models.ConformerConfig,), build=Tiny))


def test_a_broken_entry_point_is_named(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sonant.families]\nmine = no_such_module:FAMILY\n")
    config = {"format_version": 4, "network": {"type": "mine"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModelError, match="'mine' is installed as no_such_module:FAMILY"):
        sonant.load(tmp_path)


def test_a_quantised_model_gives_its_float32_network_to_build_on(tmp_path):
    model = sonant.load(STORED / "parakeet-ctc", precision="int8")
    adapted = nn.add_adapters(model.network, 2, where=lambda name: name == "head", key=KEY)
    texts = {"vocabulary": model.vocabulary, "normalizer": model.normalizer}
    for saved in (
        sonant.save(model, tmp_path / "a"),
        sonant.save(adapted, tmp_path / "b", **texts),
    ):
        assert eqx.tree_equal(sonant.load(saved).network, model.network)


def test_a_voice_and_a_pretrained_model_are_saved(small_voice, tmp_path):
    for name, folder in {"voice": small_voice, "pretrained": STORED / "format-2"}.items():
        model = sonant.load(folder)
        assert eqx.tree_equal(
            sonant.load(sonant.save(model, tmp_path / name)).network, model.network
        )
