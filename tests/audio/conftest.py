import av
import numpy as np
import pytest
import soxr
from scipy import signal


@pytest.fixture
def sound():
    """Make seeded float32 samples in which no two windows are alike."""

    def make(seconds, rate=16000, seed=0):
        rng = np.random.default_rng(seed)
        times = np.arange(round(seconds * rate)) / rate
        sweep = np.sin(2 * np.pi * (rng.uniform(200, 400) + 20 * times) * times)
        return (0.3 * sweep + 0.02 * rng.standard_normal(len(times))).astype(np.float32)

    return make


@pytest.fixture
def encode(tmp_path):
    """Write samples [N] or [channels, N] with one of FFmpeg's encoders."""

    def write(name, codec, samples, rate=16000, layout="mono", bit_rate=None, **muxer_options):
        path = tmp_path / name
        frame = av.AudioFrame.from_ndarray(
            np.atleast_2d(samples).T.reshape(1, -1), format="flt", layout=layout
        )
        frame.sample_rate, frame.pts = rate, 0
        with av.open(path, "w", container_options=muxer_options) as container:
            stream = container.add_stream(codec, rate, layout=layout)
            if bit_rate:
                stream.bit_rate = bit_rate
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return path

    return write


@pytest.fixture
def mux(tmp_path):
    """Write mono tracks at 48 kHz, and a video of `video_seconds`, with chosen timestamps.

    A track is a dict of `codec` and `samples`, and perhaps `language`, `title`, `disposition` and
    `stamp`, which maps the time of each packet to its timestamp. All clocks begin at `start`.
    """

    def write(name, *tracks, video_seconds=0, start=0, **muxer_options):
        with av.open(tmp_path / name, "w", container_options=muxer_options) as container:
            streams = [container.add_stream(each["codec"], 48000, layout="mono") for each in tracks]
            for stream, track in zip(streams, tracks, strict=True):
                stream.metadata.update({k: track[k] for k in ("language", "title") if k in track})
                stream.disposition = av.stream.Disposition(track.get("disposition", 0))
            timed = []
            if video_seconds:
                codec = {"flv": "flv", "mpg": "mpeg2video", "ts": "mpeg2video"}
                video = container.add_stream(codec.get(name.split(".")[-1], "mpeg4"), 25)
                video.codec_context.width = video.codec_context.height = 16
                picture = av.VideoFrame(16, 16, "yuv420p")
                for picture.pts in range(round(video_seconds * 25)):
                    timed += [(packet, float) for packet in video.encode(picture)]
                timed += [(packet, float) for packet in video.encode(None)]
            for stream, track in zip(streams, tracks, strict=True):
                if len(track["samples"]):
                    frame = av.AudioFrame.from_ndarray(track["samples"][None], "flt", "mono")
                    frame.sample_rate, frame.pts = 48000, 0
                    packets = [*stream.encode(frame), *stream.encode(None)]
                    timed += [(packet, track.get("stamp", float)) for packet in packets]
            for packet, stamp in timed:
                time = start + stamp(float(packet.pts * packet.time_base))
                packet.pts = packet.dts = round(time / packet.time_base)
            for packet in sorted((each for each, _ in timed), key=lambda p: p.pts * p.time_base):
                container.mux(packet)
        return tmp_path / name

    return write


@pytest.fixture
def burst():
    """Make noise at `rate` that every codec keeps, and that is the same sound at every rate."""

    def make(seconds, rate=48000, seed=0):
        noise = np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * 4000))
        return soxr.resample(noise.astype(np.float32), 4000, rate)

    return make


@pytest.fixture
def start_of(burst):
    """Find when samples at 16 kHz start the burst of a `seed`, by its part from `at` seconds."""

    def find(samples, seed=0, at=0.1):
        part = burst(at + 0.3, 16000, seed)[round(at * 16000) :]
        scores = signal.correlate(samples, part, "valid")
        assert np.corrcoef(samples[scores.argmax() :][: len(part)], part)[0, 1] > 0.7
        return scores.argmax() / 16000 - at

    return find
