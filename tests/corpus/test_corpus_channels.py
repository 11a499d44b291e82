"""The channel that a corpus chooses, in each form."""

import json

import av
import numpy as np
import pytest
import soundfile

from sonant.corpus import read_corpus
from sonant.errors import CorpusError, SonantWarning


@pytest.fixture
def read(tmp_path):
    for name, count in {"mono": 1, "other": 1, "call": 2, "room": 4}.items():
        soundfile.write(tmp_path / f"{name}.wav", np.zeros((80, count)), 8_000)

    def read(files):
        for name, rows in files.items():
            text = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
            (tmp_path / name).write_text(text)
        return read_corpus(tmp_path / next(iter(files)))

    return read


def manifest(labels, audio="call.wav", key="channel"):
    return {"a.jsonl": [{"id": n, "audio": audio, key: each} for n, each in enumerate(labels)]}


def lhotse(sources, channel, **cut):
    sources = [{"source": name, "channels": ids} for name, ids in sources.items()]
    recording = {"id": "r", "sources": sources}
    part = {"id": "s", "recording_id": "r", "start": 0, "duration": 1, "channel": channel}
    if cut:
        return {"cuts.jsonl": [{"id": "c", "recording": recording, "supervisions": [part]} | cut]}
    return {"supervisions.jsonl": [part], "recordings.jsonl": [recording]}


def kaldi(first, second, files=("call", "call")):
    return {
        "wav.scp": "a {}.wav\nb {}.wav".format(*files),
        "reco2file_and_channel": f"a call {first}\nb call {second}",
    }


@pytest.mark.parametrize(
    ("files", "channels"),
    [
        (manifest([0, 1, "1", 1.0, None, [0, 1], [1]]), [0, 1, 1, 1, None, (0, 1), 1]),
        (manifest(["A", "b", " Left", "RIGHT", "ch1", "stereo"]), [0, 1, 0, 1, 1, None]),
        (manifest([1, 2], "room.wav"), [1, 2]),
        (manifest(["B"], "mono.wav"), [None]),
        (manifest(["Veritasium"] * 2), [None] * 2),
        (manifest([4_815_162_342]), [None]),
        (manifest([1, [0, 2], "average"], "room.wav", "channel_selector"), [1, (0, 2), None]),
        ({"a.csv": 'audio,Channel\ncall.wav,B\nroom.wav,"[1, 3]"\nmono.wav,'}, [1, (1, 3), None]),
        ({"a.csv": "audio,channel\ncall.wav,1\nroom.wav,BBC\nmono.wav,Arte"}, [None] * 3),
        (lhotse({"call.wav": [0, 1]}, 1), [1]),
        (lhotse({"call.wav": [0, 1]}, [0, 1]), [None]),
        (lhotse({"mono.wav": [0], "room.wav": [4, 3, 2, 1]}, [3, 1]), [(1, 3)]),
        (lhotse({"mono.wav": [0], "other.wav": [1]}, 1), [None]),
        (kaldi("A", "B"), [0, 1]),
        (kaldi(1, 2), [0, 1]),
        (kaldi(0, 1), [0, 1]),
        (kaldi("A", "B", ("mono", "other")), [0, None]),
        (kaldi("A", "B") | {"segments": "u b 0 1\nv a 0 1\nw a 0 1 1"}, [1, 0, 1]),
    ],
)
def test_the_channel_is_that_within_the_file(read, files, channels):
    assert [each.channel for each in read(files)] == channels


@pytest.mark.parametrize(
    ("of_part", "of_cut", "channel"), [(None, 1, 1), ([0, 1, 2], 2, 2), (1, [0, 1], 1)]
)
def test_a_cut_narrows_the_channels_of_its_supervision(read, of_part, of_cut, channel):
    files = lhotse({"room.wav": [0, 1, 2, 3]}, of_part, start=0)
    files["cuts.jsonl"][0]["channel"] = of_cut
    assert [each.channel for each in read(files)] == [channel]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (manifest([1, 2]), "line 2: \"channel\" is '2', but .*call.wav has the channels 0 to 1"),
        (manifest(["agent", "caller"]), "line 2: .*'caller', and 'agent' for another part"),
        (manifest(["left", "right", "rihgt"]), "line 3: .*'rihgt', unlike"),
        (kaldi("A", "far"), "reco2file_and_channel, line 2: the channel is 'far'"),
        (kaldi("A", ""), "reco2file_and_channel, line 2: not a channel"),
        ({"wav.scp": "a call.wav", "segments": "u a 0 1 x"}, "segments, line 1: the channel"),
    ],
)
def test_a_doubtful_channel_is_named(read, files, message):
    with pytest.raises(CorpusError, match=message):
        read(files)


def test_a_recording_with_one_channel_is_read_whatever_its_number(read):
    with pytest.warns(SonantWarning, match="line 1: .*have only one"):
        assert [each.channel for each in read(manifest([1], "mono.wav"))] == [None]


def test_an_id_has_its_channel_only_where_it_needs_it(read):
    rows = "audio,channel\ncall.wav,0\ncall.wav,1\ncall.wav,\nmono.wav,0"
    ids = ["call.wav:ch0", "call.wav:ch1", "call.wav", "mono.wav"]
    assert [each.id for each in read({"a.csv": rows})] == ids


@pytest.fixture
def film(tmp_path):
    """Write film.mka, with a mono track and a stereo one."""
    with av.open(tmp_path / "film.mka", "w") as film:
        streams = [film.add_stream("pcm_s16le", rate=8_000, layout=x) for x in ("mono", "stereo")]
        for count, stream in enumerate(streams, start=1):
            samples = np.zeros((1, 800 * count), np.int16)
            frame = av.AudioFrame.from_ndarray(samples, format="s16", layout=stream.layout.name)
            frame.sample_rate, frame.pts = 8_000, 0
            film.mux(stream.encode(frame) + stream.encode(None))


def test_a_track_counts_only_where_there_is_a_choice(read, film):
    named = [("film.mka", 0), ("film.mka", None), ("mono.wav", 7)]
    rows = [{"id": n, "audio": name, "track": track} for n, (name, track) in enumerate(named)]
    assert [each.track for each in read({"a.jsonl": rows})] == [0, None, None]
    with pytest.raises(CorpusError, match="line 1: \"track\" is '1 of 2'"):
        read({"a.jsonl": [{"audio": "film.mka", "track": "1 of 2"}]})


def test_a_channel_is_of_the_track_that_its_row_names(read, film):
    rows = [{"id": n, "audio": "film.mka", "track": n, "channel": "B"} for n in (0, 1)]
    assert [each.channel for each in read({"a.jsonl": rows})] == [None, 1]
