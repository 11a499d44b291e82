"""Piper's voices: a stand-in graph, and the real ones in the slow tier."""

import numpy as np
import onnx
import onnxruntime
import pytest

import sonant
from sonant.catalog import VOICES, piper_path
from sonant.errors import ModelError, SonantWarning
from sonant.synthesis.piper import PiperSymbols
from sonant.text.scoring_normalizers import normalize_english
from sonant.weights.cache import VARIABLE

pytestmark = pytest.mark.usefixtures("espeak")

# As piper-tts 1.8 gives them, for each of the three listed voices.
HELLO, HELLO_IDS = "həlˈəʊ!", (1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 59, 0, 100, 0, 4, 0, 2)


@pytest.fixture
def path(save_piper, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    return save_piper(tmp_path / "voice.onnx")


def test_the_ids_are_those_of_piper():
    ids = dict(zip("_^$!həlˈʊ", [0, 1, 2, 4, 20, 59, 24, 120, 100], strict=True))
    assert PiperSymbols({x: (id,) for x, id in ids.items()}, "en").to_ids(HELLO) == HELLO_IDS


def test_the_rewritten_graph_gives_the_original_plus_normal_noise(path):
    voice = sonant.load(f"{path}.json")
    text = "Hello there " * 9
    [sentence] = voice.synthesizer.encode(text).sentences
    inputs = {"input": [sentence.ids], "input_lengths": [len(sentence.ids)], "scales": [0.0, 1, 0]}
    noise = voice.speak(text).samples - onnxruntime.InferenceSession(path).run(None, inputs)[0][0]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.1), abs=0.002)
    assert voice.sample_rate == 22_050


def test_the_cache_changes_no_sample_and_is_never_stale(path, tmp_path, monkeypatch):
    first = sonant.load(path).speak("Hello")
    [arrays] = tmp_path.glob("cache/*/arrays")
    with monkeypatch.context() as patch:
        patch.setattr("sonant.synthesis.piper_graph.prepare_graph", None)
        assert np.array_equal(sonant.load(path).speak("Hello"), first)
    arrays.write_bytes(arrays.read_bytes()[:-9])
    assert np.array_equal(sonant.load(path).speak("Hello"), first)
    with monkeypatch.context() as patch:
        patch.setenv(VARIABLE, "off")
        assert np.array_equal(sonant.load(path).speak("Hello"), first)
    model = onnx.load(path)
    model.graph.initializer[0].float_data[0] = 0.01
    onnx.save(model, path)
    assert not np.array_equal(sonant.load(path).speak("Hello"), first)


def test_a_phoneme_that_the_map_lacks_is_named(path):
    with pytest.warns(SonantWarning, match=r"these phonemes.*'x' \(latin small letter x\)"):
        assert sonant.load(path).speak("The loch").unknown == ("x",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"phoneme_id_map": {"a": [3]}}, "phoneme_id_map lacks '_'"),
        ({"phoneme_type": "text"}, "phoneme_type is 'text'"),
        ({"espeak": {"voice": "../../etc"}}, "not the name of a language"),
        ({"espeak": {"voice": "xx"}}, "no language 'xx'"),
        ({"audio": {}}, "sample_rate"),
    ],
)
def test_a_config_that_will_not_do_is_named(save_piper, path, changes, message):
    with pytest.raises(ModelError, match=message):
        sonant.load(save_piper(path, **changes)).speak("Hello")


def test_a_file_that_is_missing_or_of_another_kind_is_named(path):
    model = onnx.load(path)
    model.graph.input[1].name = "pixels"
    other = model.SerializeToString()
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    for content, message in {
        other: "its inputs are input, pixels, scales",
        other[:500]: "cut short",
        b"": "cut short",
        model.SerializeToString(): "weights in other files",
    }.items():
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"voice.onnx is not a Piper voice: .*{message}"):
            sonant.load(path)
    path.with_suffix(".onnx.json").unlink()
    with pytest.raises(ModelError, match=r"has no config.*put voice\.onnx\.json beside it"):
        sonant.load(path)
    with pytest.raises(ModelError, match="There is no file"):
        sonant.load(path.with_name("none.onnx"))


def test_names():
    assert piper_path("EN-us-John-Medium") == "en/en_US/john/medium/en_US-john-medium.onnx"
    assert piper_path("de_DE-eva_k-x_low") == "de/de_DE/eva_k/x_low/de_DE-eva_k-x_low.onnx"
    assert piper_path("en_US-../x-low") is None
    with pytest.raises(ModelError, match=r"Did you mean piper:en_US-john-medium\?"):
        sonant.load("piper:en_US-john")
    with pytest.raises(ModelError, match=r"Piper voice en_GB-cori-high\. .*offline"):
        sonant.load("piper:en_GB-cori-high")


def test_it_cannot_be_saved(path, tmp_path):
    with pytest.raises(ModelError, match="not train or save"):
        sonant.save(sonant.load(path), tmp_path / "saved")


@pytest.mark.slow
@pytest.mark.parametrize("name", VOICES)
def test_a_real_voice_is_understood_and_keeps_to_its_seed(name):
    voice, text = sonant.load(name), "The ticket costs $12.50. Bring it on 3 March."
    assert voice.symbols.to_ids(HELLO) == HELLO_IDS
    speech = voice.speak(text, seed=1)
    assert not np.array_equal(voice.speak(text, seed=2), speech)
    assert np.array_equal(voice.speak(text, seed=1), speech)
    assert len(voice.speak(text, speed=2)) < 0.7 * len(speech)
    found = sonant.load("parakeet").transcribe(speech.samples, sample_rate=voice.sample_rate).text
    assert {"ticket", "$12.50", "3rd", "march"} <= set(normalize_english(found).split()), found
