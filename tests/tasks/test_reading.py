from pathlib import Path

import numpy as np
import pytest
import soundfile

from sonant import Utterance, read_audio
from sonant.errors import AudioError
from sonant.tasks.feature_cache import FeatureCache
from sonant.tasks.reading import CropReader

RATE = 16_000
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"


def test_crops_deep_in_a_compressed_file_are_those_of_the_whole(tmp_path):
    soundfile.write(
        path := tmp_path / "long.mp3", np.resize(read_audio(CLIP, RATE), 80 * RATE), RATE
    )
    whole, offsets = read_audio(path, RATE), [70, 3, 61.5, 63, 200]
    crops = [Utterance(str(offset), path, duration=4, offset=offset) for offset in offsets]
    read = CropReader(crops, FeatureCache(tmp_path / "cache"), skip_silence=False)
    for crop in crops[:-1]:
        np.testing.assert_allclose(
            read(crop, RATE), whole[round(crop.offset * RATE) :][: 4 * RATE], atol=1e-3
        )
    with pytest.raises(AudioError, match="ends before"):
        read(crops[-1], RATE)


def test_the_crops_of_two_channels_are_cached_apart(tmp_path):
    soundfile.write(tmp_path / "a.caf", np.tile([0.25, 0.5], (63_000, 1)), 1000)
    crops = [Utterance("a", tmp_path / "a.caf", offset=61, duration=1, channel=n) for n in (0, 1)]
    read = CropReader(crops, FeatureCache(tmp_path / "cache"), skip_silence=False)
    assert [read(each, 1000).mean() for each in crops] == [0.25, 0.5]
