"""From a folder of recordings to the crops that pretraining uses."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
import soundfile

from sonant import read_audio
from sonant.corpus.shared_audio import SharedAudio
from sonant.corpus.untranscribed import list_recordings
from sonant.errors import CorpusError, SonantWarning
from sonant.records import no_progress
from sonant.runs import cropping
from sonant.runs.problems import Problems
from sonant.runs.recipe import load_pretraining_recipe
from sonant.runs.splitting import AudioFingerprints
from sonant.tasks.feature_cache import FeatureCache
from sonant.tasks.reading import CropReader

RATE = 16_000
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"
CONFIG = load_pretraining_recipe(None, {}).data


def speech(seconds):
    return np.resize(read_audio(CLIP, RATE), round(seconds * RATE))


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.003, round(seconds * RATE))


def crop(folder, fingerprints=None, **changes):
    config, problems = msgspec.structs.replace(CONFIG, **changes), Problems(folder / "problems")
    recordings = list_recordings(folder)
    return cropping.crop_recordings(
        recordings,
        config,
        sample_rate=RATE,
        problems=problems,
        progress=no_progress,
        fingerprints=fingerprints,
    )


@pytest.fixture
def folder(tmp_path):
    """Speech from 0 to 20 s and from 60 to 75 s."""
    soundfile.write(tmp_path / "long.WAV", np.r_[speech(20), hiss(40), speech(15)], RATE)
    return tmp_path


def test_long_audio_is_cut_into_crops_that_cover_its_speech_once(folder):
    crops = crop(folder)
    covered = np.zeros(75 * RATE, int)
    for each, length in zip(crops.utterances, crops.num_samples, strict=True):
        covered[round(each.offset * RATE) :][:length] += 1
    assert (covered[: 20 * RATE] == 1).all() and (covered[60 * RATE :] == 1).all()
    assert not covered[21 * RATE : 59 * RATE].any()
    assert crops.num_samples.max() <= CONFIG.max_seconds * RATE
    assert len({each.id for each in crops.utterances}) == len(crops.utterances)
    assert crop(folder, skip_silence=False).num_samples.sum() == 75 * RATE


def test_a_large_corpus_is_scanned_only_if_often_silent_or_else_skips_as_it_reads(
    folder, monkeypatch
):
    monkeypatch.setattr(cropping, "is_small", lambda *_: False)
    assert crop(folder).num_samples.sum() < 37 * RATE
    soundfile.write(folder / "more.wav", speech(600), RATE)
    crops = [each for each in crop(folder).utterances if each.audio.name == "long.WAV"]
    read = CropReader(crops, FeatureCache(folder / "cache"), skip_silence=True)
    silent = [each.offset >= 20 and each.offset + each.duration <= 60 for each in crops]
    assert any(silent) and [read(each, RATE) is None for each in crops] == silent


def test_what_cannot_be_used_is_named_and_the_rest_goes_on(folder):
    soundfile.write(folder / "quiet.wav", hiss(2), RATE)
    soundfile.write(folder / "brief.wav", speech(1)[6_000:9_000], RATE)
    soundfile.write(folder / "hum.wav", 0.1 * np.sin(np.arange(20 * RATE) * np.pi / 160 + 1), RATE)
    (folder / "broken.mp3").write_text("not audio")
    with pytest.warns(SonantWarning) as warned:
        assert {each.audio.name for each in crop(folder).utterances} == {"long.WAV"}
    for parts in (
        ("silent", "quiet.wav", "hum.wav"),
        ("shorter than 0.5 s", "brief.wav"),
        ("broken.mp3",),
    ):
        assert any(all(part in str(each.message) for part in parts) for each in warned)


def test_the_crops_of_a_copy_in_another_encoding_are_known_for_copies(tmp_path):
    clips = [read_audio(path, RATE) for path in sorted(CLIP.parent.glob("test-*"))]
    for suffix in ("flac", "mp3"):
        soundfile.write(tmp_path / f"talk.{suffix}", np.concatenate(clips), RATE)
    crops = crop(tmp_path, fingerprints := AudioFingerprints())
    found = fingerprints.of(crops.utterances)
    groups = SharedAudio(crops.utterances, crops.num_samples / RATE, found).groups()
    assert len(groups) > 10
    assert groups.tolist() == 2 * list(range(len(groups) // 2))


def test_a_folder_without_audio_is_refused(tmp_path):
    with pytest.raises(CorpusError, match="holds no audio"):
        list_recordings(tmp_path)
