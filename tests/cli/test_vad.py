import json

import numpy as np
import pytest
import soundfile


@pytest.fixture
def folder(tmp_path):
    """A stereo recording with a tone in its left channel from 1 to 2 s, and a silent one."""
    samples = np.zeros((48_000, 2))
    soundfile.write(tmp_path / "c.wav", samples, 16_000)
    samples[16_000:32_000, 0] = 0.5 * np.sin(np.arange(16_000) / 5)
    soundfile.write(tmp_path / "a.wav", samples, 16_000)
    return tmp_path


def test_a_folder_gets_a_line_for_each_recording_and_a_bad_one_does_not_stop_it(sonant, folder):
    (folder / "b.wav").write_text("not audio")
    status, out, [error] = sonant("vad", folder)
    tone, silent = map(json.loads, out)
    assert (status, "b.wav" in error) == (1, True)
    assert tone["speech"] == [pytest.approx({"start": 0.9, "end": 2.1}, abs=0.05)]
    assert silent == {"audio": str(folder / "c.wav"), "duration": 3, "speech": []}


def test_channels_and_tracks_are_chosen_as_for_transcribe(sonant, folder):
    status, [line], _ = sonant("vad", folder / "a.wav", "--channels", "split")
    assert (status, [region["channel"] for region in json.loads(line)["speech"]]) == (0, [0])
    assert json.loads(sonant("vad", folder / "a.wav", "--channels", "1")[1][0])["speech"] == []
    assert sonant("vad", folder / "a.wav", "--track", "3")[:2] == (1, [])
    assert sonant("vad", folder / "a.wav", "--channels", "left")[:2] == (2, [])
