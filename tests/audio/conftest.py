import av
import numpy as np
import pytest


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

    def write(name, codec, samples, rate=16000, layout="mono", **muxer_options):
        path = tmp_path / name
        frame = av.AudioFrame.from_ndarray(
            np.atleast_2d(samples).T.reshape(1, -1), format="flt", layout=layout
        )
        frame.sample_rate, frame.pts = rate, 0
        with av.open(path, "w", container_options=muxer_options) as container:
            stream = container.add_stream(codec, rate, layout=layout)
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return path

    return write
