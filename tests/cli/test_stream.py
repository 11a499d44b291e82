"""`sonant stream`, on a file and on standard input."""

import io
import json
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sonant import read_audio

STORED = Path(__file__).parents[1] / "store" / "format-1"
CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"
PCM = (read_audio(CLIP, 8_000) * 2**14).astype("<i2")


@pytest.fixture
def piped(sonant, monkeypatch):
    def run(data, *options, reader=io.BytesIO):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(reader(data)))
        return sonant("stream", "-", "--model", STORED, *options)

    return run


def test_a_file_and_its_pcm_give_the_same_lines(sonant, piped, tmp_path):
    soundfile.write(tmp_path / "a.wav", PCM, 8_000)
    status, out, err = sonant("stream", tmp_path / "a.wav", "--model", STORED, "--push-ms", 333)
    assert (status, err) == (0, [])
    events = [json.loads(line) for line in out]
    assert [events[0]["type"], events[-1]["type"]] == ["partial", "final"]
    assert events[-1]["text"] == " ".join(word["word"] for word in events[-1]["words"]) != ""
    status, same, [warning] = piped(PCM.tobytes() + b"\0", "--rate", 8_000, "--push-ms", 0.1)
    assert (status, same) == (0, out) and "middle of a sample" in warning


def test_ctrl_c_still_gives_the_last_phrase(piped):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if self.tell() == 19_200:
                signal.raise_signal(signal.SIGINT)
            return super().read(size)

    status, out, _ = piped(np.tile(PCM, 9).tobytes(), "--rate", 8_000, reader=Interrupted)
    assert (status, json.loads(out[-1])["type"], json.loads(out[-1])["seconds"]) == (
        130,
        "final",
        1.3,
    )


def test_wrong_calls_are_named(sonant, piped):
    for (status, out, [message]), expected, part in (
        (piped(b""), 2, "--rate is missing"),
        (piped(CLIP.read_bytes(), "--rate", 8_000), 1, "not raw PCM"),
        (piped(b"ID3\4" + bytes(99), "--rate", 8_000), 1, "not raw PCM"),
        (piped(b"\0\0\0 ftypM4A ", "--rate", 8_000, "--push-ms", 0.1), 1, "not raw PCM"),
        (piped(b"", "--rate", "9" * 400), 2, "not a sample rate"),
        (sonant("stream", CLIP, "--rate", 8_000), 2, "states its own rate"),
        (sonant("stream", CLIP, "--push-ms", 0), 2, "--push-ms"),
        (sonant("stream", "missing.wav"), 1, "missing.wav"),
    ):
        assert (status, out) == (expected, []) and part in message


def test_one_channel_of_a_file_is_streamed_and_what_cannot_be_is_refused(sonant, piped, tmp_path):
    soundfile.write(path := tmp_path / "call.wav", np.c_[PCM[::-1], PCM], 8_000)
    expected = piped(PCM.tobytes(), "--rate", 8_000)
    assert sonant("stream", path, "--model", STORED, "--channels", 1, "--track", 0) == expected
    for (status, out, [message]), part in (
        (sonant("stream", path, "--channels", "split"), "--channels split"),
        (piped(b"", "--rate", 8_000, "--channels", 1), "--channels 1"),
        (piped(b"", "--rate", 8_000, "--track", "fr"), "--track fr"),
    ):
        assert (status, out) == (2, []) and part in message
