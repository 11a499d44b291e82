"""Tags, in whatever encoding, never stand in the way of the sound."""

import struct

import numpy as np

from sonant.audio import read_audio


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content


def test_a_title_that_is_not_utf8_is_passed_over(tmp_path):
    shape = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 16_000, 32_000, 2, 16))
    tags = chunk(b"LIST", b"INFO" + chunk(b"INAM", "Cafés\0".encode("cp1252")))
    samples = np.arange(1600, dtype="<i2")
    path = tmp_path / "tagged.wav"
    path.write_bytes(chunk(b"RIFF", b"WAVE" + shape + tags + chunk(b"data", samples.tobytes())))
    np.testing.assert_array_equal(read_audio(path, 16_000), samples / 32_768)
