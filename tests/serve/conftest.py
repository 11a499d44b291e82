"""One tiny random model, compiled once, behind real servers on the loopback address."""

import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import jax
import numpy as np
import openai
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import sonant
from sonant import models
from sonant.records import to_json
from sonant.serve import Settings
from sonant.serve.server import Server
from sonant.store import StoredModel, save_model
from sonant.synthesis.loading import load_voice
from sonant.text import Normalizer, Vocabulary

CLIP = Path(__file__).parents[2] / "examples" / "demo-corpus" / "audio" / "test-000.opus"
# Only a test that has already failed waits this long.
PATIENCE_SECONDS = 60


class Client:
    """The calls that the tests make of the server at `url`."""

    def __init__(self, url):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self.http = httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, verify=False)

    def official(self, api_key="unused"):
        """OpenAI's own client, which checks every response against its types."""
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=api_key,
            max_retries=0,
            _strict_response_validation=True,
        )

    def upload(self, content, name="clip.wav", headers=None, **fields):
        content = content.read_bytes() if isinstance(content, Path) else content
        files = {"file": (name, content)}
        return self.http.post("/v1/audio/transcriptions", files=files, data=fields, headers=headers)

    def upload_request(self, path):
        """The bytes of a whole request, to be sent at the test's own pace."""
        files = {"file": (path.name, path.read_bytes())}
        request = self.http.build_request("POST", "/v1/audio/transcriptions", files=files)
        head = b"".join(b"%b: %b\r\n" % pair for pair in request.headers.raw)
        return b"POST /v1/audio/transcriptions HTTP/1.1\r\n" + head + b"\r\n" + request.read()

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)

    def connect(self, query="", path="/v1/stream", **options):
        return connect(f"ws://127.0.0.1:{self.port}{path}?{query}", **options)

    def stream(self, messages, query="", **options):
        """Send some messages and the end. Returns what came after "ready", and the close code."""
        with self.connect(query, max_queue=None, **options) as live:
            try:
                for message in [*messages, '{"type": "end"}']:
                    live.send(message)
            except ConnectionClosed:
                pass
            return self.rest(live)

    @staticmethod
    def rest(live):
        events = []
        try:
            while True:
                events.append(json.loads(live.recv(PATIENCE_SECONDS)))
        except ConnectionClosed as closed:
            return [each for each in events if each["type"] != "ready"], closed.rcvd.code

    def wait_for(self, **wanted):
        """Until /health says so."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not wanted.items() <= (health := self.http.get("/health").json()).items():
            assert time.monotonic() < deadline, health
            time.sleep(0.02)


class Gate:
    """Holds the thread that calls it until it is opened."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()
        self.open = self._opened.set

    def __call__(self):
        self._reached.set()
        assert self._opened.wait(PATIENCE_SECONDS)

    def wait_until_reached(self):
        assert self._reached.wait(PATIENCE_SECONDS)


@pytest.fixture(scope="session")
def served_model(randomized, tmp_path_factory):
    shape = {"num_layers": 1, "size": 16, "hidden_size": 16, "subsampling_channels": 2}
    config = models.StreamingConformerConfig(**shape, num_heads=2, kernel_size=3, lag_frames=2)
    network = randomized(lambda: models.StreamingNetwork(config, 4, key=jax.random.key(0)))
    # Without biases and with whole gains, what it writes follows the audio.
    network = jax.tree.map_with_path(
        lambda at, x: 0 * x if "bias" in str(at) else 1 + x if "scale" in str(at) else x, network
    )
    folder = tmp_path_factory.mktemp("served")
    # The first token is among its favourites, so as a space it gives many words.
    vocabulary = Vocabulary((" ", "a", "<blank>", "b"), blank=2)
    save_model(StoredModel(network, vocabulary, Normalizer()), folder, "")
    return sonant.load(folder)


@pytest.fixture(scope="session")
def served_voice(small_voice):
    return load_voice(small_voice)


@pytest.fixture(scope="session")
def pcm():
    return (sonant.read_audio(CLIP, 16_000) * 2**15).astype("<i2")


@pytest.fixture(scope="session")
def write_wav(pcm, tmp_path_factory):
    """The clip, repeated or cut to a length."""

    def write(seconds):
        path = tmp_path_factory.mktemp("audio") / "speech.wav"
        soundfile.write(path, np.resize(pcm, round(seconds * 16_000)), 16_000)
        return path

    return write


@pytest.fixture(scope="session")
def wav(write_wav, pcm):
    return write_wav(len(pcm) / 16_000)


@pytest.fixture(scope="session")
def streamed_alone(served_model):
    """The events that the Python API gives, as JSON values."""

    def stream(samples, sample_rate=16_000, **options):
        live = served_model.stream(sample_rate=sample_rate, **options)
        events = [json.loads(to_json(each)) for each in live.push(samples) + live.finish()]
        assert any(event["type"] == "final" and event["words"] for event in events)
        return events

    return stream


@pytest.fixture(scope="session")
def running(served_model):
    @contextmanager
    def run(voice=None, model=served_model, **settings):
        with Server(Settings(port=0, **settings)) as server:
            server.open(model, voice)
            client = Client(server.url)
            with client.http:
                yield client

    return run


@pytest.fixture(scope="module")
def client(running):
    """Of a server with the default settings."""
    with running() as client:
        yield client


@pytest.fixture
def start(running):
    """Start a server with other settings, for one test."""
    with ExitStack() as stack:
        yield lambda voice=None, **settings: stack.enter_context(running(voice, **settings))


@pytest.fixture
def client_of():
    return Client


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()
