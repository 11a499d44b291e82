"""Speaking, with a small random voice."""

import json
import shutil
import wave
from pathlib import Path

import av
import numpy as np
import pytest

import sonant
from sonant.errors import ModelError, SonantWarning, TextError, UsageError
from sonant.synthesis.loading import load_voice
from sonant.synthesis.trained import to_frames
from sonant.synthesis.voice import MAX_CHARACTERS
from sonant.text.symbols import Role

pytestmark = pytest.mark.filterwarnings("ignore:The voice does not know these phonemes")

STORED = Path(__file__).parents[1] / "store"
TEXTS = [f"{'word ' * (n % 4)}number {n}?" for n in range(10)] + ["One. And two, at last."]


@pytest.fixture(scope="module")
def voice(small_voice):
    return sonant.load(small_voice)


@pytest.fixture(scope="module")
def student(espeak):
    return sonant.load(STORED / "format-6")


@pytest.fixture(scope="module")
def piper(save_piper, tmp_path_factory, espeak):
    return sonant.load(save_piper(tmp_path_factory.mktemp("piper") / "voice.onnx"))


@pytest.fixture(params=["voice", "student", "piper"])
def any_voice(request):
    return request.getfixturevalue(request.param)


def test_a_text_gives_the_same_samples_alone_and_in_any_batch(any_voice):
    voice = any_voice
    alone = [voice.speak(text, seed=3).samples for text in TEXTS]
    for order in (1, -1):
        batched = list(voice.speak_all(TEXTS[::order], seed=3))[::order]
        assert all(map(np.array_equal, batched, alone))
    assert np.array_equal(np.concatenate(list(voice.speak_sentences(TEXTS[-1], seed=3))), alone[-1])
    last = voice.speak("And two, at last.", seed=3)
    assert np.array_equal(alone[-1][-len(last) :], last)
    assert last.samples.std() > 0


@pytest.mark.parametrize("typed", ["I have 21. ", "\ufeffI HAVE\t21.\r\n", "i have twenty-one"])
def test_how_a_text_is_typed_changes_nothing(voice, typed):
    assert np.array_equal(voice.speak(typed), voice.speak("I have 21."))


def test_another_seed_gives_other_samples(any_voice):
    assert not np.array_equal(any_voice.speak("Hello"), any_voice.speak("Hello", seed=2**32 - 1))


@pytest.mark.parametrize("speed", [0.25, 0.8, 2])
def test_speed_scales_the_durations_of_a_student(student, speed):
    slow, usual = (len(student.speak(TEXTS[3], speed=each)) / 100 - 3 for each in (speed, 1))
    assert slow == pytest.approx(usual / speed, abs=2.5)


@pytest.mark.parametrize("predicted", [-9, 0, 1.7, 99, np.nan])
@pytest.mark.parametrize("speed", [0.25, 1, 4])
def test_every_sound_gets_frames_whatever_is_predicted(predicted, speed):
    roles = np.random.default_rng(0).choice(list(Role), 99)
    frames = to_frames(np.full(99, predicted, np.float32), roles, speed)
    assert frames[roles == Role.SOUND].min() >= 1
    assert not frames[roles == Role.MODIFIER].any()
    assert frames.max() <= 80 / speed + 2
    assert frames.sum() % 2 == 0


@pytest.mark.parametrize("speed", [0.25, 0.8, 4])
def test_speed_scales_the_frames(voice, speed):
    slow, usual = (len(voice.speak(TEXTS[3], speed=each)) / 200 - 3 for each in (speed, 1))
    assert slow == pytest.approx((usual - 1) / speed, abs=1)


def test_one_letter_and_a_text_with_no_breaks_are_spoken(voice):
    assert 0 < len(voice.speak("a")) < len(voice.speak("ab" * 105))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no words"),
        (" \n", "no words"),
        ("?!...", "no words"),
        ("🙂", "slightly smiling face"),
        ("a" * (MAX_CHARACTERS + 1), "limit is 200,000"),
    ],
    ids=["empty", "blank", "punctuation", "emoji", "long"],
)
def test_a_text_that_cannot_be_spoken_gets_a_message(voice, text, message):
    with pytest.raises(TextError, match=message):
        voice.speak(text)


def test_unknown_characters_are_named_and_left_out(voice):
    with pytest.warns(SonantWarning, match=r"'ж' \(cyrillic small letter zhe\), '🙂'"):
        speech = voice.speak("Hello ж there 🙂")
    assert speech.unknown == ("ж", "🙂")
    assert np.array_equal(speech, voice.speak("Hello there"))


@pytest.mark.parametrize(
    "options", [{"speed": 0}, {"speed": np.nan}, {"speed": "2"}, {"seed": -1}, {"seed": 0.5}]
)
def test_wrong_options_are_named(voice, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        voice.speak("Hello", **options)


def test_speech_is_saved_over_earlier_speech_and_nothing_else(voice, tmp_path):
    path = tmp_path / "new" / "a.wav"
    voice.speak("Hi").save(path)
    (speech := voice.speak("Hello there")).save(path)
    with wave.open(str(path)) as file:
        assert file.getparams()[:4] == (1, 2, 16_000, len(speech))
        saved = np.frombuffer(file.readframes(len(speech)), np.int16)
    np.testing.assert_allclose(saved / 32768, speech, atol=1 / 32768)
    path.write_bytes(b"RIFF a recording")
    with pytest.raises(UsageError, match="not speech that Sonant made"):
        speech.save(path)
    assert path.read_bytes() == b"RIFF a recording"
    with pytest.raises(UsageError, match=r"must be one of \.wav, \.flac"):
        speech.save(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("WAV", "pcm"), ("flac", "flac"), ("mp3", "mp3"), ("opus", "opus"), ("ogg", "opus"),
     ("m4a", "aac"), ("aac", "aac")],
)  # fmt: skip
def test_the_suffix_gives_the_format_and_each_is_known_as_synthetic(tmp_path, suffix, codec):
    path, time = tmp_path / f"a.{suffix}", np.arange(22_050, dtype=np.float32) / 22_050
    for hertz in (200, 440):
        sonant.Speech(0.5 * np.sin(2 * np.pi * hertz * time), 22_050).save(path)
    with av.open(str(path)) as file:
        assert codec in file.streams.audio[0].codec_context.name
    spectrum = np.abs(np.fft.rfft(sonant.read_audio(path, 16_000), 16_000))
    assert spectrum.argmax() == 440


def test_a_voice_and_a_recogniser_are_not_taken_for_each_other(small_voice):
    with pytest.raises(ModelError, match="is not a voice"):
        load_voice(STORED / "format-1-wav2vec2")
    with pytest.raises(UsageError, match="takes no beam"):
        sonant.load(small_voice, beam=4)
    with pytest.raises(ModelError, match="is a voice"):
        sonant.export(small_voice, small_voice / "exported")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"has_lexicon": True}, "lexicon.txt"),
        ({"symbols": ["a"]}, "must start with"),
        ({"symbols": ["<pad>", "<start>", "<end>"]}, "has shape"),
        ({"family": "later"}, "unknown family 'later'"),
        ({"language": "../en"}, "not the name of a language"),
        ({"voice": {"size": 10**9}}, "size"),
    ],
)
def test_damage_is_named(small_voice, tmp_path, change, message):
    config = shutil.copytree(small_voice, tmp_path / "voice") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        sonant.load(config.parent)
